"""A run's settings, fitted to the machine, after every check that needs neither the data nor the model."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from transformers import integrations

from hier_peft.common.errors import HierPeftError, import_extra
from hier_peft.common.terminal import is_main_rank
from hier_peft.training.arguments import LayeredSettings, RecipeArguments, parse_settings, settings_from
from hier_peft.training.corpus import fit_splits
from hier_peft.training.hardware import Hardware, fit_to_hardware
from hier_peft.training.launcher_settings import take_launcher_settings
from hier_peft.training.output_folder import OutputFolder
from hier_peft.training.recipes import Recipe
from hier_peft.training.search_data import fit_searches

Flags = list[str] | Mapping[str, Any]
"""A command line, or the settings by name."""


class Preflight(NamedTuple):
    settings: LayeredSettings
    hardware: Hardware
    options: RecipeArguments
    folder: OutputFolder

    @property
    def ranks_to_start(self) -> int:
        is_idle = self.options.dry_run or not self.options.train_data
        return 1 if is_idle or "WORLD_SIZE" in os.environ else self.hardware.processes


def preflight(recipe: Recipe, flags: Flags, description: str | None = None) -> Preflight:
    if isinstance(flags, Mapping):
        settings = settings_from(recipe, dict(flags), "train()")
    else:
        settings = parse_settings(recipe, flags, description)
    take_launcher_settings(settings)
    hardware = Hardware.find(settings.values.get("use_cpu", False))
    fit_to_hardware(settings, hardware)
    fit_splits(settings)
    fit_searches(settings, recipe)
    options: RecipeArguments = settings.build(RecipeArguments)
    options.hierarchy_config()
    if settings.values.get("push_to_hub") and "checkpoint" in settings.values.get("hub_strategy", ""):
        raise HierPeftError(
            "A push holds the model alone, since a checkpoint has pickles with local paths. Use --hub_strategy "
            "every_save or end, and copy checkpoints yourself."
        )
    if not recipe.trains_adapter and (unused := sorted(name for name in settings.given if name.startswith("lora_"))):
        settings.notes.append(f"Not used: {', '.join(unused)}, since this recipe trains all weights.")
    folder = OutputFolder(Path(settings.values["output_dir"]))
    if is_main_rank():
        folder.refuse_if_busy()
    folder.refuse_others_work(options.model_name_or_path, options.overwrite_output_dir)
    if folder.holds_result and not options.overwrite_output_dir and not settings.values.get("resume_from_checkpoint"):
        raise HierPeftError(
            f"{folder.path} holds a finished run. Choose another --output_dir, or pass --overwrite_output_dir to "
            "replace it, or --resume_from_checkpoint true to extend it."
        )
    if recipe.is_quantized:
        import_extra("bitsandbytes", "QLoRA")
    _require_trackers(settings.values.get("report_to") or ())
    return Preflight(settings, hardware, options, folder)


def _require_trackers(report_to: str | Sequence[str]) -> None:
    """The Trainer would notice only after the model has been loaded."""
    for name in {report_to} if isinstance(report_to, str) else report_to:
        if name not in (*integrations.INTEGRATION_TO_CALLBACK, "all", "none"):
            raise HierPeftError(
                f"--report_to takes none or any of {', '.join(integrations.INTEGRATION_TO_CALLBACK)}, not {name!r}."
            )
        if not getattr(integrations, f"is_{name.removesuffix('_ml')}_available", lambda: True)():
            raise HierPeftError(f"--report_to {name} needs a package that is not installed. Run: pip install {name}")
