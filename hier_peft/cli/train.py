"""`hier-peft train`: the scripts of `recipes/`, for those who have the package and not the repository."""

import runpy
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

SETTINGS = {"context_settings": {"allow_extra_args": True, "allow_interspersed_args": False}}


class Recipe(StrEnum):
    lora = "lora"
    qlora = "qlora"
    pythia_full = "pythia_full"


def script_of(recipe: Recipe) -> str:
    """A wheel has the scripts inside the package, and a checkout beside it."""
    package = Path(__file__).parent.parent
    folder = package / "recipes" if (package / "recipes").is_dir() else package.parent / "recipes"
    return str(folder / f"{recipe}.py")


def command(context: typer.Context, recipe: Annotated[Recipe, typer.Argument(help="The recipe to run.")]) -> None:
    """Run a training recipe. Its flags follow its name: hier-peft train lora --help lists them."""
    sys.argv = [script_of(recipe), *context.args]
    runpy.run_path(sys.argv[0], run_name="__main__")
