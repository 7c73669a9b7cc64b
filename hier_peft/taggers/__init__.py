"""Text to spans to token levels. Nothing here imports torch or transformers."""
