"""The recipes, and all that shared code may know about them. Each one's steps are its script in `recipes/`."""

import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hier_peft.common.errors import HierPeftError, import_extra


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
    trl_method: str | None = None
    """DPO or GRPO, for a recipe that trains with TRL's trainer of that name."""

    @property
    def takes_pairs(self) -> bool:
        return self.trl_method == "DPO"

    @property
    def trainer_arguments(self) -> Any:
        """`TrainingArguments`, or the subclass that the trainer takes."""
        if self.trl_method is None:
            return pkgutil.resolve_name("transformers:TrainingArguments")
        return getattr(import_extra("trl", f"The recipe {self.name}"), f"{self.trl_method}Config")

    @property
    def run_class(self) -> Any:
        """By name, since those of DPO and GRPO build on TRL and Lean, which the others do without."""
        own = f"policies.{self.name}:{self.name.title()}Run"
        return pkgutil.resolve_name(f"hier_peft.training.{own if self.trl_method else 'run:Run'}")

    @property
    def script(self) -> str:
        """A wheel has the scripts inside the package, and a checkout beside it."""
        package = Path(__file__).parent.parent
        folder = package / "recipes" if (package / "recipes").is_dir() else package.parent / "recipes"
        return str(folder / f"{self.name}.py")


LORA = Recipe("lora", ("lora.yaml",), trains_adapter=True)
QLORA = Recipe("qlora", ("lora.yaml", "qlora.yaml"), trains_adapter=True, is_quantized=True)
PYTHIA_FULL = Recipe("pythia_full", ("pythia_full.yaml",), trains_adapter=False)
DPO = Recipe("dpo", ("lora.yaml", "dpo.yaml"), trains_adapter=True, trl_method="DPO")
GRPO = Recipe("grpo", ("lora.yaml", "grpo.yaml"), trains_adapter=True, trl_method="GRPO")
RECIPES = {recipe.name: recipe for recipe in (LORA, QLORA, PYTHIA_FULL, DPO, GRPO)}


def get_recipe(recipe: Recipe | str) -> Recipe:
    if isinstance(recipe, Recipe):
        return recipe
    if (name := recipe.replace("-", "_")) not in RECIPES:
        raise HierPeftError(f"There is no recipe {recipe!r}, only {', '.join(RECIPES)}.")
    return RECIPES[name]
