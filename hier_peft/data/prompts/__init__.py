"""A step or a statement → the text and the tokens that a model sees."""
