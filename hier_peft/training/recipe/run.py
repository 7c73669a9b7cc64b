"""A released import path, which copies of the recipes use."""

from hier_peft.training.recipes import run_recipe
from hier_peft.training.run import Run

__all__ = ["Run", "run_recipe"]
