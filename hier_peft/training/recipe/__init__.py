"""What the scripts in `recipes/` share. They start from `run.Run`."""
