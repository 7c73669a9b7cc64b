"""Judging answers that were written elsewhere: `check`, and the reward for training."""
