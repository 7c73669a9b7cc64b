"""`prove`: searches over a set of theorems, kept in a folder."""
