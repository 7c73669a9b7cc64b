"""Model + levels → attention mass per level → flow loss. Knows no Trainer and no Lean.

Shapes: B rows, T tokens a row, H heads, D channels a head, C marks a key, N selected queries.
"""
