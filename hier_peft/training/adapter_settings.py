"""The settings of an adapter or a prover that a recipe is given as its model, and trains further."""

from typing import Any

from hier_peft.common.config import HierarchyConfig
from hier_peft.common.errors import HierPeftError
from hier_peft.models.saved import SavedModel
from hier_peft.training.arguments import LayeredSettings

_LORA_SETTINGS = {"lora_r": "r", "lora_alpha": "lora_alpha", "lora_target_modules": "target_modules"}
_HIERARCHY_SETTINGS = ("weight", "num_layers", "schedule", "tagger", "merge_levels")


def take_adapters_settings(
    settings: LayeredSettings, adapter: SavedModel, trained_with: HierarchyConfig | None, keeps_adapter: bool
) -> None:
    """What it was trained with replaces the recipe's defaults. Its shape cannot be changed."""
    saved: dict[str, Any] = {}
    if trained_with:
        stored = trained_with.to_dict()
        saved = {f"hierarchy_{name}": stored[name] or None for name in _HIERARCHY_SETTINGS}
        saved |= {"hierarchy_weight": str(stored["weight"]), "prompt_format": stored["prompt_format"]}
    if keeps_adapter:
        saved["lora_dropout"] = getattr(adapter.peft_config, "lora_dropout", None)
        for name, key in _LORA_SETTINGS.items():
            own = getattr(adapter.peft_config, key, None)
            if settings.has_chosen(name) and not _is_same(settings.values[name], own):
                raise HierPeftError(
                    f"{adapter.name} is an adapter with {key} = {own}, which --{name} cannot change. Leave "
                    "that out, or merge the adapter with `hier-peft merge` and train a new one on the result."
                )
            saved[name] = own if name != "lora_target_modules" else None
    for name, value in saved.items():
        if value is not None and name not in settings.from_presets:
            settings.adapt(name, value, f"as the {'adapter' if adapter.is_adapter else 'model'} was trained")


def _is_same(chosen: Any, own: Any) -> bool:
    if isinstance(chosen, list):  # A saved adapter lists the layers that `all-linear` came to.
        return chosen in (["all-linear"], [own]) or set(chosen) == set(own or ())
    return bool(chosen == own)
