"""What the user names (a file, a folder, an archive, a URL, a hub name) → rows, with an account of each."""
