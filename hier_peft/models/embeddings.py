"""An adapter's embeddings: they may have another size than its base's, and be tied to the output layer."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch.distributed.tensor import DTensor

from hier_peft.common.errors import HierPeftError, import_extra
from hier_peft.common.files import write_whole
from hier_peft.common.hub import find_file
from hier_peft.models.adapter_folder import ADAPTER_WEIGHTS, adapter_subfolder

# Below an embedding layer's name: the weights that have a row or a column for each token, and which of the two.
_TOKEN_AXIS = {
    "weight": 0,
    "base_layer.weight": 0,
    "token_adapter.base_layer.weight": 0,
    "lora_B.weight": 0,
    "lora_embedding_A": 1,
}


def saved_vocabulary_size(weights: Path, base: Any) -> int | None:
    """For how many tokens an adapter's file has weights, if it has any. `base` may be wrapped in that adapter."""
    layers = _ends(base)
    with safe_open(weights, "pt") as file:
        for key in file.keys():  # noqa: SIM118
            for layer in layers:
                if (axis := _TOKEN_AXIS.get(f".{key}".partition(f".{layer}.")[2])) is not None:
                    return file.get_slice(key).get_shape()[axis]
    return None


def _ends(model: Any) -> dict[str, Any]:
    """The input embeddings and the output layer, by name."""
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    return {name: module for name, module in model.named_modules() if any(module is end for end in ends)}


def resized_embeddings(model: Any, gather: bool) -> dict[str, torch.Tensor]:
    """Both ends of an adapter's base by name, if it was resized. To `gather` sharded ones, every rank must call it."""
    if not isinstance(model, PeftModel) or not _was_resized(model.config):
        return {}
    return {
        f"{name}.{key}": _gathered(value) if gather else value
        for name, end in _ends(model).items()
        for key, value in end.named_parameters()
        if key in ("weight", "bias", "base_layer.weight", "base_layer.bias")
    }


def _gathered(weight: Any) -> torch.Tensor:
    if hasattr(weight, "ds_id"):
        with import_extra("deepspeed", "Saving a sharded model").zero.GatheredParameters(weight):
            return weight.detach().to("cpu", copy=True)
    return weight.full_tensor() if isinstance(weight, DTensor) else weight


def save_resized_embeddings(weights: Path, embeddings: dict[str, torch.Tensor]) -> None:
    """Add what PEFT leaves out of a resized model's adapter: offline both ends, and the one that LoRA is not on.

    The new rows began at random, so without them the adapter would never give its logits again.
    """
    if not embeddings or not weights.is_file():
        return
    with safe_open(weights, "pt") as file:
        saved, metadata = set(file.keys()), file.metadata()
    missing = {key: value for key, value in embeddings.items() if key not in saved}
    if any(
        isinstance(value, DTensor) or value.ndim < 1 + key.endswith("weight") or not value.numel()
        for key, value in missing.items()
    ):
        raise HierPeftError(
            f"{weights} would lack the resized embeddings, which are sharded. Save with trainer.save_model(), or name "
            "them in LoraConfig(modules_to_save=…)."
        )
    if missing:
        tensors = load_file(weights) | {key: value.detach().to("cpu", copy=True) for key, value in missing.items()}
        write_whole(weights, save(tensors, metadata))


def load_resized_embeddings(folder: Path, model: Any) -> None:
    """From the adapter in `folder`, into a model that DeepSpeed has prepared. Every rank must call it."""
    frozen = {key: value for key, value in resized_embeddings(model, gather=False).items() if not value.requires_grad}
    if not frozen:
        return
    zero = import_extra("deepspeed", "Resuming a sharded model").zero
    with safe_open(folder / adapter_subfolder(str(folder)) / ADAPTER_WEIGHTS, "pt") as file:
        for key, weight in frozen.items():
            with zero.GatheredParameters(weight, modifier_rank=0):
                weight.copy_(file.get_tensor(key))


def _was_resized(config: Any) -> bool:
    with suppress(HierPeftError):
        if config.name_or_path and (path := find_file(config.name_or_path, "config.json", local_files_only=True)):
            stored, size = json.loads(path.read_bytes()), config.get_text_config().vocab_size
            return (stored.get("text_config") or stored).get("vocab_size") not in (None, size)
    return False


def fit_vocabulary(base: Any, weights: Path | None) -> None:
    """Resize the base as it was for training. That may shrink it, since many have spare rows."""
    size = saved_vocabulary_size(weights, base) if weights else None
    if size is not None and size != base.get_input_embeddings().num_embeddings:
        base.resize_token_embeddings(size, mean_resizing=False)


def merged(adapted: Any) -> Any:
    """The plain model that gives a PEFT model's logits. Tied embeddings stay tied only if both ends change alike."""
    base, seen = adapted.get_base_model(), set()
    for module in base.modules():
        if (weight := dict(module.named_parameters(recurse=False)).get("weight")) is not None:
            if id(weight) in seen:  # What is merged into one of two layers must not reach the other.
                module.weight = torch.nn.Parameter(weight.detach().clone(), weight.requires_grad)
            seen.add(id(weight))
    tied = [config for config in (base.config, base.config.get_text_config()) if _is_tied(config)]
    for config in tied:
        config.tie_word_embeddings = False
    model = adapted.merge_and_unload(safe_merge=True)
    embeddings, head = model.get_input_embeddings(), model.get_output_embeddings()
    stay_tied = bool(tied) and torch.equal(embeddings.weight, head.weight.to(embeddings.weight.device))
    if stay_tied:
        head.weight = embeddings.weight
    for config in tied:
        config.tie_word_embeddings = stay_tied
    return model


def _is_tied(config: Any) -> bool:
    return getattr(config, "tie_word_embeddings", False)
