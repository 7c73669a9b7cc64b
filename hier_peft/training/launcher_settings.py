"""Make what `accelerate launch` and a DeepSpeed file say part of a recipe's settings, so that the three agree.

They count as the user's choices. A flag or the recipe's YAML file wins over accelerate's variables.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from hier_peft.common.errors import HierPeftError
from hier_peft.training.arguments import CHECKPOINTING, SETTINGS, LayeredSettings

_ACCELERATE, _FILE = "accelerate launch", "the DeepSpeed config"
_GATHERS = "stage3_gather_16bit_weights_on_model_save"
_OTHER_HALF = {"bf16": "fp16", "fp16": "bf16"}


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("true", "1")


def take_launcher_settings(settings: LayeredSettings) -> None:
    if is_on("ACCELERATE_USE_CPU"):
        settings.take("use_cpu", True, _ACCELERATE)
    if is_on("ACCELERATE_USE_FSDP") and is_on("FSDP_ACTIVATION_CHECKPOINTING"):
        settings.adapt(CHECKPOINTING, False, "FSDP does its own")
    if is_on("ACCELERATE_USE_DEEPSPEED"):
        _take_accelerates_deepspeed(settings)
    if config := _read_deepspeed_config(settings.values.get("deepspeed")):
        _take_fixed_values(settings, config)
        settings.values["deepspeed"] = json.dumps(config)
    _take_accelerates_options(settings)


def note_unused_precision(settings: LayeredSettings) -> None:
    """Call it once the precision is fitted to the machine."""
    asked = os.environ.get("ACCELERATE_MIXED_PRECISION")
    used = next((name for name in _OTHER_HALF if settings.values.get(name)), "no")
    if asked == "no" != used and used not in settings.given:
        settings.notes.append(
            f"The recipe's {used} stays, since {_ACCELERATE} says mixed_precision 'no' even when nothing was chosen. "
            f"--{used} false turns it off."
        )
    elif asked not in (None, used) and (asked, used) != ("fp8", "no"):
        settings.notes.append(f"Not used: mixed_precision {asked} of {_ACCELERATE}. The run's is {used}.")


def _take_accelerates_options(settings: LayeredSettings) -> None:
    half = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    if half in _OTHER_HALF and half not in settings.given and not settings.has_chosen(_OTHER_HALF[half]):
        settings.take(half, True, _ACCELERATE)
    with suppress(KeyError, ValueError):  # It may be "auto".
        settings.take("max_grad_norm", float(os.environ["ACCELERATE_GRADIENT_CLIPPING"]), _ACCELERATE)
    steps = os.environ.get("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "")
    if not steps.isdigit():
        return
    # `accelerate config` writes 1 unless told otherwise, and that must not shrink a recipe's batch.
    if settings.values.get("total_batch_size") and (steps == "1" or "total_batch_size" in settings.given):
        settings.notes.append(
            f"Not used: gradient_accumulation_steps {steps} of {_ACCELERATE}, since total_batch_size sets it."
        )
    else:
        settings.take("gradient_accumulation_steps", int(steps), _ACCELERATE)


def _take_accelerates_deepspeed(settings: LayeredSettings) -> None:
    ours = settings.values.get("deepspeed", "none")
    if ours != "none" and "deepspeed" in settings.given:
        settings.notes.append(f"Not used: the DeepSpeed config of {_ACCELERATE}, since --deepspeed names one.")
        return
    if (theirs := os.environ.get("ACCELERATE_DEEPSPEED_CONFIG_FILE", "none")) != "none":
        shown = theirs
    else:
        stage = int(os.environ.get("ACCELERATE_DEEPSPEED_ZERO_STAGE", 3 if ours == "zero3" else 2))
        theirs, shown = json.dumps(_config_from_options(stage)), f"ZeRO stage {stage}"
    settings.changes.append(f"deepspeed: {ours} → {shown} (from {_ACCELERATE})")
    settings.values["deepspeed"] = theirs
    settings.given.add("deepspeed")


def _config_from_options(stage: int) -> dict[str, Any]:
    config = json.loads((SETTINGS / "zero3.json").read_bytes())
    zero = {key: value for key, value in config["zero_optimization"].items() if stage == 3 or "stage3" not in key}
    for part in ("optimizer", "param"):
        prefix = f"ACCELERATE_DEEPSPEED_OFFLOAD_{part.upper()}"
        if (device := os.environ.get(f"{prefix}_DEVICE", "none")) != "none":
            zero[f"offload_{part}"] = {"device": device, "nvme_path": os.environ.get(f"{prefix}_NVME_PATH")}
    return config | {"zero_optimization": zero | {"stage": stage}}


def _read_deepspeed_config(source: str | None) -> dict[str, Any] | None:
    """Of a file or of JSON text. Anything else is ours, or for transformers to read or refuse."""
    if not source or source in ("none", "zero3") or not (source.startswith("{") or os.path.isfile(source)):  # noqa: PTH113
        return None
    try:
        config = json.loads(source if source.startswith("{") else Path(source).read_bytes())
    except (OSError, ValueError) as error:
        raise HierPeftError(f"The DeepSpeed config {source} cannot be read as JSON: {error}") from error
    sections = ("zero_optimization", *_OTHER_HALF)
    if not isinstance(config, dict) or not all(isinstance(config.get(name, {}), dict) for name in sections):
        raise HierPeftError(f"The DeepSpeed config {source} must be a JSON object, as must its {', '.join(sections)}.")
    return config


def _take_fixed_values(settings: LayeredSettings, config: dict[str, Any]) -> None:
    """transformers refuses a value that is neither "auto" nor its own. Where a flag differs too, it still will."""
    for half in _OTHER_HALF:
        enabled = config.get(half, {}).get("enabled")
        if enabled is True and half not in settings.given:
            settings.take(half, True, _FILE)
        elif enabled is False:
            settings.adapt(half, False, f"from {_FILE}")
    # accelerate would put 1 for it, whatever the Trainer accumulates.
    config.setdefault("gradient_accumulation_steps", "auto")
    names = {
        "train_micro_batch_size_per_gpu": "per_device_train_batch_size",
        "gradient_accumulation_steps": "gradient_accumulation_steps",
        "train_batch_size": "total_batch_size",
        "gradient_clipping": "max_grad_norm",
    }
    for key, name in names.items():
        rival = {"gradient_accumulation_steps": "total_batch_size", "total_batch_size": "gradient_accumulation_steps"}
        if isinstance(config.get(key), int | float) and not settings.given & {name, rival.get(name)}:
            settings.take(name, config[key], _FILE)
    zero = config.get("zero_optimization", {})
    stage = os.environ.get("ACCELERATE_DEEPSPEED_ZERO_STAGE") if zero.get("stage") == "auto" else zero.get("stage")
    if stage in (3, "3") and zero.get(_GATHERS) is not True:
        settings.changes.append(f"{_GATHERS}: {zero.get(_GATHERS, False)} → True (the result must be whole weights)")
        zero[_GATHERS] = True
