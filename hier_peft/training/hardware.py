"""Fit a recipe's settings to the devices that it finds, and make the Trainer's arguments of them."""

import os
from dataclasses import dataclass
from typing import Any

import torch
from accelerate.utils import patch_environment
from transformers import TrainingArguments

from hier_peft.common.errors import HierPeftError, import_extra
from hier_peft.training.arguments import SETTINGS, LayeredSettings
from hier_peft.training.launcher_settings import is_on, note_unused_precision

GIB = 2**30


@dataclass(frozen=True)
class Hardware:
    processes: int
    kind: str
    """cuda, cpu, or another of torch's device types."""
    memory: int | None = None
    """Bytes on each GPU."""
    has_bf16: bool = False

    @classmethod
    def find(cls, use_cpu: bool) -> "Hardware":
        launched = int(os.environ.get("WORLD_SIZE", 0))
        accelerator = None if use_cpu else torch.accelerator.current_accelerator(check_available=True)
        if accelerator is None or accelerator.type != "cuda":
            return cls(launched or 1, "cpu" if accelerator is None else accelerator.type)
        gpu = torch.cuda.get_device_properties(0)
        return cls(launched or torch.cuda.device_count(), "cuda", gpu.total_memory, gpu.major >= 8)


def fit_to_hardware(settings: LayeredSettings, hardware: Hardware) -> None:
    values = settings.values
    _fit_precision(settings, hardware)
    if hardware.kind != "cuda":
        settings.adapt("dataloader_pin_memory", False, "there is no CUDA GPU")
    if values.get("deepspeed") == "none":
        del values["deepspeed"]
    if values.get("deepspeed") and (values.get("fsdp") or is_on("ACCELERATE_USE_FSDP")):
        settings.adapt("deepspeed", None, "FSDP was asked for")
    if values.get("deepspeed") and hardware.processes == 1:
        settings.adapt("deepspeed", None, "one device has nothing to share the weights with")
        if (hardware.memory or 0) >= 70 * GIB:
            settings.adapt("per_device_train_batch_size", 16, "small batches would leave this GPU idle")
    if hardware.kind == "cpu" and not values.get("deepspeed"):
        # Without it, each rank would train a model of its own.
        settings.change("use_cpu", True, "there is no GPU")
    _fit_batch(settings, hardware.processes)


def _fit_precision(settings: LayeredSettings, hardware: Hardware) -> None:
    values = settings.values
    half = "bf16" if hardware.has_bf16 else "fp16"
    if hardware.kind != "cuda":
        for name in ("fp16", "bf16"):
            settings.adapt(name, False, "there is no CUDA GPU")
    elif not settings.given & {"fp16", "bf16"} and not values.get("fp16") and half not in values:
        settings.adapt(half, True, "this GPU is faster in it")
    if settings.has_chosen("bf16"):
        settings.adapt("fp16", False, "bf16 was asked for")
    if values.get("dtype", "auto") == "auto":
        is_half = hardware.kind == "cuda" and (values.get("bf16") or values.get("fp16"))
        dtype = "float32" if not is_half else "bfloat16" if values.get("bf16") else "float16"
        settings.change("dtype", dtype, "as the arithmetic" if is_half else "half precision on a GPU is not in use")
        settings.given.discard("dtype")  # To ask for auto is not to choose.
    note_unused_precision(settings)


def _fit_batch(settings: LayeredSettings, processes: int) -> None:
    values = settings.values
    total, largest = values.get("total_batch_size"), values["per_device_train_batch_size"]
    if largest < 1 or (total is not None and total < 1):
        raise HierPeftError("per_device_train_batch_size and total_batch_size must be 1 or more.")
    if total is None:
        return
    if "gradient_accumulation_steps" in settings.given:
        if "total_batch_size" in settings.given:
            raise HierPeftError("Give total_batch_size or gradient_accumulation_steps, not both: each sets the other.")
        settings.adapt("total_batch_size", None, "gradient_accumulation_steps is set")
        return
    sizes = [largest] if "per_device_train_batch_size" in settings.given else range(largest, 0, -1)
    plans = [(size, max(round(total / (size * processes)), 1)) for size in sizes]
    size, steps = min(plans, key=lambda plan: abs(plan[0] * plan[1] * processes - total))
    settings.adapt("per_device_train_batch_size", size, f"to come nearest to {total} examples a step")
    settings.adapt("gradient_accumulation_steps", steps, f"to come nearest to {total} examples a step")
    if (reached := size * steps * processes) != total:
        settings.change("total_batch_size", reached, f"the nearest with {size} a device on {processes}")


def set_up_deepspeed(values: dict[str, Any], on_cpu: bool) -> None:
    """Turn `values["deepspeed"]` into what `TrainingArguments` needs. It must precede them, and they the model."""
    if on_cpu:
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
    import_extra("deepspeed", "Training on several devices with this recipe (unless you pass --deepspeed none)")
    if values["deepspeed"] == "zero3":
        values["deepspeed"] = str(SETTINGS / "zero3.json")
    if on_cpu:
        import deepspeed
        from accelerate import PartialState

        # Its shared-memory collectives take minutes to compile, and gloo's serve as well.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        os.environ["ACCELERATE_USE_DEEPSPEED"] = "true"
        PartialState(backend="gloo")
        values["accelerator_config"] = {"use_configured_state": True}
        values["use_cpu"] = False


def build_training_arguments(
    kind: type, settings: LayeredSettings, hardware: Hardware, dry_run: bool
) -> TrainingArguments:
    """Nothing in the environment overrules them."""
    values = settings.values
    # accelerate refuses a DeepSpeed config beside its own options, which are in the settings by now.
    hidden = {"ACCELERATE_CONFIG_DS_FIELDS": ""}
    if values.get("deepspeed") and dry_run:
        import_extra("deepspeed", "Training on several devices with this recipe")
        values["deepspeed"], hidden["ACCELERATE_USE_DEEPSPEED"] = None, "false"
    elif values.get("deepspeed"):
        set_up_deepspeed(values, on_cpu=hardware.kind == "cpu")
    if token := values.pop("hub_token", None):
        os.environ["HF_TOKEN"] = token  # Trainer would pickle it into training_args.bin, and push that.
    values.setdefault("bf16", False)  # TRL would turn it on.
    with patch_environment(**hidden):
        args: TrainingArguments = settings.build(kind)
    if not (args.bf16 or args.fp16) and args.mixed_precision in ("bf16", "fp16"):
        args.mixed_precision = "no"  # It came from the launcher, and a flag has turned it off.
    if args.deepspeed and (mismatches := args.hf_deepspeed_config.mismatches):
        raise HierPeftError(
            'The DeepSpeed config (ds) and the settings (hf) disagree. Put "auto" in the config for these:\n'
            + "\n".join(mismatches)
        )
    return args
