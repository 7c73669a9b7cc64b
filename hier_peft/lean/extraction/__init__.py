"""Lean proofs, in files or in rows → training steps."""
