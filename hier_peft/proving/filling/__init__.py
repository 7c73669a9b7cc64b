"""The `sorry`s of Lean files → proofs, written where they stand."""
