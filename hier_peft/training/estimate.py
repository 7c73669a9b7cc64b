"""What `--dry_run` says a run will take. The model is built without weights."""

from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from hier_peft.errors import HierPeftError
from hier_peft.training.hardware import GIB, Hardware


def estimate_memory(
    config: Any,
    lora: LoraConfig | None,
    weight_bytes: float,
    shards: int,
    batch_tokens: int,
    activation_bytes: int,
    checkpointing: bool,
    hardware: Hardware,
    trust_remote_code: bool,
) -> list[str]:
    with torch.device("meta"):
        model: Any = AutoModelForCausalLM.from_config(config, trust_remote_code=trust_remote_code)
        try:
            model = model if lora is None else get_peft_model(model, lora)
        except ValueError as error:
            raise HierPeftError(f"--lora_target_modules: {error}") from error
    total = sum(parameter.numel() for parameter in model.parameters())
    trainable = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    # A trained parameter has an fp32 value, a gradient and Adam's two moments.
    state = ((total - trainable) * weight_bytes + trainable * 16) / shards

    text = config.get_text_config()
    # A layer keeps about 20 hidden vectors a token for the backward pass, and a checkpointed one keeps its input.
    vectors = text.num_hidden_layers + 20 if checkpointing else text.num_hidden_layers * 20
    activations = batch_tokens * vectors * text.hidden_size * activation_bytes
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


def long_batch_tokens(lengths: np.ndarray, batch_size: int) -> int:
    """The real tokens of the longest among a thousand random batches."""
    return int(np.random.RandomState(0).choice(lengths, (1000, batch_size)).sum(1).max())
