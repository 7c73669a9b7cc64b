"""Suggestions for an editor: the server, and the tactic that asks it."""
