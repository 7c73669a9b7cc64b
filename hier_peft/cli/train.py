"""`hier-peft train`: the scripts of `recipes/`, for those who have the package and not the repository."""

import runpy
import sys
from typing import Annotated

import typer

from hier_peft.training.recipes import RECIPES, get_recipe

SETTINGS = {"allow_extra_args": True, "allow_interspersed_args": False}


def command(context: typer.Context, recipe: Annotated[str, typer.Argument(help=f"{', '.join(RECIPES)}.")]) -> None:
    """Run a training recipe. Its flags follow its name: hier-peft train lora --help lists them."""
    sys.argv = [get_recipe(recipe).script, *context.args]
    runpy.run_path(sys.argv[0], run_name="__main__")
