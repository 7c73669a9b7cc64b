"""Automation: Lean's own tactics, given what the goal mentions and the lemmas that fit it."""
