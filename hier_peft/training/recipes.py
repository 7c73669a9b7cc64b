"""The recipes, and all that shared code may know about them. Each one's steps are its script in `recipes/`."""

from dataclasses import dataclass
from pathlib import Path

from hier_peft.errors import HierPeftError


@dataclass(frozen=True)
class Recipe:
    name: str
    """Of its script. A run records it."""
    defaults: tuple[str, ...]
    """Files of `settings/`, of which a later one wins."""
    trains_adapter: bool
    """Or else all weights."""
    is_quantized: bool = False
    """Whether the base model is loaded in 4 bits."""

    @property
    def script(self) -> str:
        """A wheel has the scripts inside the package, and a checkout beside it."""
        package = Path(__file__).parent.parent
        folder = package / "recipes" if (package / "recipes").is_dir() else package.parent / "recipes"
        return str(folder / f"{self.name}.py")


LORA = Recipe("lora", ("lora.yaml",), trains_adapter=True)
QLORA = Recipe("qlora", ("lora.yaml", "qlora.yaml"), trains_adapter=True, is_quantized=True)
PYTHIA_FULL = Recipe("pythia_full", ("pythia_full.yaml",), trains_adapter=False)
RECIPES = {recipe.name: recipe for recipe in (LORA, QLORA, PYTHIA_FULL)}


def get_recipe(recipe: Recipe | str) -> Recipe:
    if isinstance(recipe, Recipe):
        return recipe
    if (name := recipe.replace("-", "_")) not in RECIPES:
        raise HierPeftError(f"There is no recipe {recipe!r}, only {', '.join(RECIPES)}.")
    return RECIPES[name]
