"""What `--dry_run` says a run will take. The model is built without weights."""

import numpy as np
import torch
from peft import get_peft_model

from hier_peft.common.errors import HierPeftError
from hier_peft.training.arguments import CHECKPOINTING
from hier_peft.training.half_precision import without_weights
from hier_peft.training.hardware import GIB
from hier_peft.training.run import Run


def estimate_memory(run: Run) -> list[str]:
    args, hardware = run.args, run.hardware
    model = without_weights(run.model_config, run.options.trust_remote_code)
    try:
        with torch.device("meta"):
            model = get_peft_model(model, run.lora_config()) if run.recipe.trains_adapter else model
    except ValueError as error:
        raise HierPeftError(f"--lora_target_modules: {error}") from error
    total = sum(parameter.numel() for parameter in model.parameters())
    trainable = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    weight_bytes = 0.6 if run.recipe.is_quantized else run.dtype.itemsize
    # A trained parameter has an fp32 value, a gradient and Adam's two moments.
    state = ((total - trainable) * weight_bytes + trainable * 16) / (hardware.processes if run.is_sharded else 1)

    text = run.model_config.get_text_config()
    # A layer keeps about 20 hidden vectors a token for the backward pass, and a checkpointed one keeps its input.
    vectors = text.num_hidden_layers + 20 if getattr(args, CHECKPOINTING) else text.num_hidden_layers * 20
    batches = np.random.RandomState(0).choice(run.corpus.lengths, (1000, args.per_device_train_batch_size))
    activations = int(batches.sum(1).max()) * vectors * text.hidden_size * (2 if args.fp16 or args.bf16 else 4)
    lines = [
        f"Parameters: {total:,}, of which {trainable:,} are trained.",
        f"Memory a device, roughly: {(state + activations) / GIB:.1f} GiB ({state / GIB:.1f} for weights and "
        f"optimizer, {activations / GIB:.1f} for the activations of a long batch).",
    ]
    if hardware.memory and state + activations > hardware.memory:
        lines.append(
            f"That is more than this GPU's {hardware.memory / GIB:.0f} GiB. Try --activation_checkpointing, a "
            "smaller --per_device_train_batch_size, more GPUs, or the QLoRA recipe."
        )
    return lines
