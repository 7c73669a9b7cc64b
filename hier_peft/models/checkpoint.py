"""Load a Trainer's checkpoint into the model that is being trained: all of it, or with an error.

A checkpoint is whole if it gives a value to every weight that is trained, and each of its tensors has a place.
"""

import copy
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from peft import load_peft_weights, set_peft_model_state_dict
from peft.mapping import PEFT_TYPE_TO_PREFIX_MAPPING
from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, dot_natural_key, rename_source_key
from transformers.modeling_utils import load_state_dict

from hier_peft.common.errors import HierPeftError
from hier_peft.models.adapter_folder import ADAPTER_WEIGHTS
from hier_peft.models.saved import loading

_MODEL_FILES = ("model.safetensors", "pytorch_model.bin")
_ADAPTER_FILES = (ADAPTER_WEIGHTS, "adapter_model.bin")


def has_weights(checkpoint: Path) -> bool:
    return bool(_model_files(checkpoint) or _adapter_folders(checkpoint))


def has_optimizer_state(checkpoint: Path, under_deepspeed: bool) -> bool:
    """DeepSpeed keeps it in a form that only DeepSpeed reads."""
    return any(checkpoint.glob("global_step*" if under_deepspeed else "optimizer*"))


def load_checkpoint(checkpoint: Path, model: Any) -> None:
    """In place, so that ties and the optimizer's references hold. The model must not be sharded."""
    # torch counts the writes to a tensor, whichever of its names they went by and whichever library made them.
    writes_before = {weights: weights._version for weights in model.parameters()}
    with loading(str(checkpoint), " If a checkpoint is damaged, delete it and resume from the one before."):
        if files := _model_files(checkpoint):
            left_over = _load_model(files, model)
        elif hasattr(model, "peft_config") and (folders := _adapter_folders(checkpoint)):
            left_over = _load_adapters(checkpoint, folders, model)
        else:
            raise HierPeftError(
                f"{checkpoint} has no weights for this model. Several nodes need a shared output folder, or "
                "save_on_each_node."
            )
    unwritten = [name for name, weights in model.named_parameters() if weights._version == writes_before.get(weights)]
    refuse_unless_whole(checkpoint, model, unwritten, left_over)


def refuse_unless_whole(checkpoint: Path, model: Any, unwritten: Collection[str], left_over: Collection[str]) -> None:
    """`unwritten` names the model's tensors that got no value, and `left_over` the checkpoint's that got no place."""
    trained = {name for name, weights in model.named_parameters() if weights.requires_grad}
    never_saved = getattr(model, "_keys_to_ignore_on_save", None) or ()
    faults = []
    if missing := trained.intersection(unwritten).difference(never_saved):
        faults.append(f"it lacks {len(missing):,} of the weights that are trained, such as {min(missing)}")
    if left_over:
        faults.append(f"the model has no place for {len(left_over):,} of its tensors, such as {min(left_over)}")
    if not faults:
        return
    advice = "Build the model as the run that saved it did."
    if missing and hasattr(model, "peft_config"):
        advice += " Beside an adapter, a layer that is trained is saved only if modules_to_save names it."
    raise HierPeftError(f"{checkpoint} cannot be loaded whole: {', and '.join(faults)}. {advice}")


def _model_files(checkpoint: Path) -> list[Path]:
    for name in _MODEL_FILES:
        if (checkpoint / name).is_file():
            return [checkpoint / name]
        if (index := checkpoint / f"{name}.index.json").is_file():
            return sorted({checkpoint / shard for shard in json.loads(index.read_bytes())["weight_map"].values()})
    return []


def _adapter_folders(checkpoint: Path) -> list[Path]:
    folders = [checkpoint, *sorted(checkpoint.glob("*/"))]
    return [folder for folder in folders if any((folder / name).is_file() for name in _ADAPTER_FILES)]


def _load_model(files: list[Path], model: Any) -> list[str]:
    """Returns the names of the tensors that are left over."""
    # A model that was given to the Trainer compiled is saved with that prefix.
    saved = {key.removeprefix("_orig_mod."): value for file in files for key, value in load_state_dict(file).items()}
    weights = _as_in_model(saved, model)
    return model.load_state_dict(weights, strict=False).unexpected_keys + _differing_ties(weights, model)


def _differing_ties(weights: dict[str, torch.Tensor], model: Any) -> list[str]:
    """Tensors that the checkpoint keeps apart where the model has one, so that one overwrites the other."""
    first_values: dict[torch.Tensor, torch.Tensor] = {}
    differing = []
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if name not in weights:
            continue
        if parameter not in first_values:
            first_values[parameter] = weights[name]
        elif not torch.equal(first_values[parameter], weights[name]):
            differing.append(name)
    return differing


def _load_adapters(checkpoint: Path, folders: list[Path], model: Any) -> list[str]:
    """Returns the names of the tensors that are left over."""
    left_over = []
    for folder in folders:
        name = folder.name if folder != checkpoint else _name_at_top(model)
        if name not in model.peft_config:
            model.load_adapter(str(folder), name)  # The run that saved it had one more, which comes back frozen.
        outcome: Any = set_peft_model_state_dict(model, load_peft_weights(str(folder), device="cpu"), name)
        # PEFT also saves tensors that it never loads by name, such as copies of resized embeddings.
        if own_prefix := PEFT_TYPE_TO_PREFIX_MAPPING.get(model.peft_config[name].peft_type):
            left_over += [key for key in outcome.unexpected_keys if own_prefix in key]
    return left_over


def _name_at_top(model: Any) -> str:
    """Of the adapter that is not in a subfolder."""
    return "default" if "default" in model.peft_config else next(iter(model.peft_config))


def _as_in_model(saved: dict[str, torch.Tensor], model: Any) -> dict[str, torch.Tensor]:
    """The weights in the model's own names and layout. A tensor that has no place in it keeps its saved name.

    `save_pretrained` writes them as the model was published: Pythia's `lm_head` as `embed_out`, and a layer's fused
    experts one by one. transformers knows the way back, but takes it only while it builds a new model.
    """
    if not isinstance(model, PreTrainedModel):
        return saved
    # The first are those that saving reverses. Some remember what they have matched, hence the copy.
    rules = copy.deepcopy(getattr(model, "_weight_conversions", None) or get_model_conversion_mapping(model))
    renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
    converters = [rule for rule in rules if isinstance(rule, WeightConverter)]
    own = model.state_dict()

    weights: dict[str, torch.Tensor] = {}
    pieces: dict[str, Any] = {}
    for key in sorted(saved, key=dot_natural_key):  # Expert 10 must follow expert 9.
        name, pattern = rename_source_key(key, renamings, converters, model.base_model_prefix, own)
        if name not in own:
            weights[key] = saved[key]
        elif pattern is None:
            weights[name] = saved[key]
        else:
            if name not in pieces:
                pieces[name] = copy.deepcopy(next(rule for rule in converters if pattern in rule.source_patterns))
            pieces[name].add_tensor(name, key, pattern, saved[key])
    for first_name, converter in pieces.items():
        for name, value in converter.convert(first_name, model=model, config=model.config).items():
            weights[name] = value[0] if isinstance(value, list) else value
    return weights
