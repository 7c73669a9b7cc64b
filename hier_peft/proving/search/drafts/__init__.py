"""Mending a draft, which is a proof with wrong parts: a broken proof of a file, or a chat model's answer."""
