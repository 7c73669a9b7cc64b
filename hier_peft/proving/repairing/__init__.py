"""`hier-peft repair`: making the broken proofs of a project work again."""
