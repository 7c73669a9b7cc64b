"""From a model's weights as `save_pretrained` wrote them, back to the model's own names and layout.

It writes them as the model was published: Pythia's `lm_head` as `embed_out`, and a layer's fused experts one by one.
transformers knows the way back, but takes it only while it builds a new model.
"""

import copy
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, dot_natural_key, rename_source_key


def as_in_model(saved: dict[str, torch.Tensor], model: Any) -> dict[str, torch.Tensor]:
    """A tensor that has no place in the model keeps its saved name."""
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
