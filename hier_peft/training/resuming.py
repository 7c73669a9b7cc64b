"""Which checkpoint a run goes on from, and whether it is still the run that wrote it."""

from pathlib import Path
from typing import Any

from transformers import TrainingArguments

from hier_peft.common.config import CONFIG_NAME, HierarchyConfig
from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import changes
from hier_peft.models.checkpoint import has_optimizer_state
from hier_peft.training.arguments import RecipeArguments
from hier_peft.training.corpus import DATA_RULES
from hier_peft.training.output_folder import OutputFolder, read_run_record, steps_done
from hier_peft.training.recipes import Recipe

# Resuming takes these from the optimizer's and the adapter's files, whatever the flags say.
_OPTIMIZER_SETTINGS = ("learning_rate", "optim", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon")
_ADAPTER_SETTINGS = ("lora_r", "lora_alpha", "lora_target_modules")
# These can change, but then it is another run.
_TRL_SETTINGS = ("beta", "loss_type", "num_generations", "num_iterations", "temperature", "max_completion_length")
_WAYS_OUT = "--overwrite_output_dir to start again, or another --output_dir"


def settings_kept_on_resuming(recipe: Recipe, args: TrainingArguments, options: RecipeArguments) -> dict[str, Any]:
    adapter = {name: getattr(options, name) for name in _ADAPTER_SETTINGS if recipe.trains_adapter}
    method = {name: getattr(args, name) for name in _TRL_SETTINGS if recipe.trl_method and hasattr(args, name)}
    return {name: getattr(args, name) for name in _OPTIMIZER_SETTINGS} | adapter | method


def find_checkpoint(folder: OutputFolder, named: str | None, overwrites: bool, steps: int) -> Path | None:
    """`named` is the value of --resume_from_checkpoint, and `steps` the step at which the run is to end."""
    if overwrites:
        if named:
            raise HierPeftError("--overwrite_output_dir deletes checkpoints; leave it out to resume from one.")
        return None
    checkpoint = _checkpoint_meant(folder, named)
    if named and not (checkpoint and steps_done(checkpoint) is not None):
        raise HierPeftError(f"--resume_from_checkpoint: {checkpoint or folder.path} has no whole checkpoint.")
    if checkpoint and folder.holds_result:
        is_own = checkpoint.resolve().parent == folder.path.resolve()
        if not is_own or steps < (steps_done(folder.path) or 0):
            raise HierPeftError(
                f"{folder.path} holds a finished run, which resuming {checkpoint} up to step {steps:,} would "
                "replace and not extend. Choose another --output_dir."
            )
    return checkpoint


def resumed_run(folder: OutputFolder, named: str | None, overwrites: bool) -> tuple[HierarchyConfig | None, int]:
    """The settings and the data rules of the checkpoint that will be resumed, which the data is needed in."""
    checkpoint = None if overwrites else _checkpoint_meant(folder, named)
    identity = recorded_identity(checkpoint) if checkpoint else {}
    has_settings = checkpoint and (checkpoint / CONFIG_NAME).is_file()
    settings = HierarchyConfig.from_pretrained(checkpoint) if checkpoint and has_settings else None
    return settings, identity.get("data rules", 1) if identity else DATA_RULES


def resumed_identity(folder: OutputFolder, named: str | None, overwrites: bool) -> dict[str, Any]:
    """What the run that will be resumed began with. It is empty for a new run."""
    checkpoint = None if overwrites else _checkpoint_meant(folder, named)
    return recorded_identity(checkpoint) if checkpoint else {}


def _checkpoint_meant(folder: OutputFolder, named: str | None) -> Path | None:
    return Path(named) if named and named.lower() != "true" else folder.last_checkpoint()


def recorded_identity(checkpoint: Path) -> dict[str, Any]:
    return read_run_record(checkpoint.resolve().parent).get("identity", {})


def refuse_changes(checkpoint: Path, hierarchy: HierarchyConfig, identity: dict[str, Any], allows_some: bool) -> None:
    recorded = recorded_identity(checkpoint)
    kept = {name: value for name, value in identity.items() if name in _OPTIMIZER_SETTINGS + _ADAPTER_SETTINGS}
    if ignored := changes(recorded, kept):
        raise HierPeftError(
            f"{checkpoint} would be resumed, but {'; '.join(ignored)}, and a resumed run cannot change that. "
            f"Pass the earlier value, {_WAYS_OUT}."
        )
    if allows_some:
        return
    if (checkpoint / CONFIG_NAME).is_file():
        differences = hierarchy.differences(HierarchyConfig.from_pretrained(checkpoint))
    else:
        differences = ["it was trained without the flow loss"]
    if identity["shortened examples"] and "shortened examples" not in recorded:
        recorded.pop("training tokens", None)  # That release shortened in another way.
    if differences := differences + changes(recorded, identity):
        raise HierPeftError(
            f"{checkpoint} would be resumed, but {'; '.join(differences)}. Pass --allow_changed_settings to resume "
            f"all the same, {_WAYS_OUT}."
        )


def refuse_lost_optimizer(checkpoint: Path, under_deepspeed: bool) -> None:
    if has_optimizer_state(checkpoint, under_deepspeed):
        return
    way_on = "--deepspeed none --allow_changed_settings" if under_deepspeed else "--allow_changed_settings"
    raise HierPeftError(
        f"{checkpoint} would be resumed, but has no optimizer state that this run can use: it was saved with "
        f"--save_only_model, or {'without' if under_deepspeed else 'under'} DeepSpeed. Pass {way_on} to go on from "
        f"its weights with a new optimizer and schedule, {_WAYS_OUT}."
    )
