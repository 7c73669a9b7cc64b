"""Refuse, before training, a model on which the flow loss would be wrong or idle."""

from typing import Any

import numpy as np
import torch
from torch import nn

from hier_peft.attention.batch import ExampleTokens
from hier_peft.attention.layers import (
    PROBE_SHAPE,
    AttentionLayer,
    count_virtual_tokens,
    input_device,
    measuring,
    model_name,
    run_probe,
)
from hier_peft.attention.request import MassRequest
from hier_peft.common.errors import HierPeftError


def check_depth(model: nn.Module, layers: list[AttentionLayer], num_layers: int) -> None:
    if not layers:
        raise HierPeftError(
            f"{model_name(model)} has no attention between tokens that the flow loss could act on. Use a "
            'transformer decoder; if this is one with a kernel of its own, load it with attn_implementation="eager".'
        )
    if num_layers > len(layers):
        fix = f"num_layers={len(layers)} or fewer" if len(layers) > 1 else 'num_layers=1 with schedule="uniform"'
        raise HierPeftError(
            f"num_layers={num_layers}, but {model_name(model)} has only {len(layers)} layers with attention. Use {fix}."
        )


def check_causal(model: nn.Module, layers: list[AttentionLayer]) -> None:
    with torch.no_grad():
        masses = _mass_on_later_tokens(model, layers)
    if any((mass > 1e-6).any() for mass in masses):
        raise HierPeftError(
            f"In {model_name(model)} tokens attend to later tokens, and the flow loss is defined for causal "
            "attention. Use a decoder; BERT and its kin become one with is_decoder=True."
        )


def check_trainable(model: nn.Module, layers: list[AttentionLayer]) -> None:
    with torch.enable_grad():
        pending: list[Any] = [mass.grad_fn for mass in _mass_on_later_tokens(model, layers)]
    # `requires_grad` would not do: checkpointing sets it on the embeddings of a frozen model.
    seen: set[Any] = {None}
    while pending:
        if (node := pending.pop()) not in seen:
            if isinstance(getattr(node, "variable", None), nn.Parameter):
                return
            seen.add(node)
            pending.extend(source for source, _ in node.next_functions)
    raise HierPeftError(
        f"No trainable parameter of {model_name(model)} can move the attention of the first {len(layers)} layers, "
        "which are the regularized ones. Train their query and key projections: with LoRA, use "
        'target_modules="all-linear" and no layers_to_transform, and load a saved adapter with is_trainable=True.'
    )


def _mass_on_later_tokens(model: nn.Module, layers: list[AttentionLayer]) -> list[torch.Tensor]:
    """For each attention of these layers, the mass from the first half of the probe to the second."""
    rows, length = PROBE_SHAPE
    is_late = np.broadcast_to(np.arange(length) > length // 2, PROBE_SHAPE).copy()
    examples = [ExampleTokens(row, np.arange(length)) for row in range(rows)]
    device, virtual_tokens = input_device(model), count_virtual_tokens(model)
    request = MassRequest(
        is_late[..., None], ~is_late, examples, device, virtual_tokens, may_crop=False, may_widen=False
    )
    with measuring(layers, request) as seen:
        run_probe(model)
    return [mass for masses in seen.values() for mass in masses]
