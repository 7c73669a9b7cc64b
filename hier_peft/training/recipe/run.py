"""A released import path, which copies of the recipes use."""

from hier_peft.training.run import Run, run_recipe

__all__ = ["Run", "run_recipe"]
