"""The Trainer callback, the code that the recipes share, and saving and sharing."""
