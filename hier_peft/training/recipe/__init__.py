"""What the scripts in `recipes/` share."""

from hier_peft.training.recipe.run import Run, run_recipe

__all__ = ["Run", "run_recipe"]
