"""State → candidate tactics: from a local model, a server or a fixed list."""
