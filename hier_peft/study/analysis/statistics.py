"""Where a model's attention goes, by layer, head and level. It takes the fused path, so memory is linear."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from hier_peft.attention.batch import ExampleTokens
from hier_peft.attention.checks import check_causal, check_depth
from hier_peft.attention.kernels import without_cudnn
from hier_peft.attention.layers import (
    AttentionLayer,
    count_virtual_tokens,
    evaluating,
    find_layers,
    input_device,
    last_logits_option,
    measuring,
)
from hier_peft.attention.request import MassRequest
from hier_peft.common.config import HierarchyConfig
from hier_peft.common.levels import Level
from hier_peft.study.analysis.findings import FLOWS
from hier_peft.study.analysis.results import Attention

LEVEL_NAMES = [level.name.lower() for level in Level]
_IS_LIMITED = np.triu(np.ones((len(Level), len(Level)), dtype=bool), 1)  # [query level, key level]


def measure_attention(
    model: nn.Module, examples: Iterable[tuple[Sequence[int], Sequence[int]]], config: HierarchyConfig
) -> Attention:
    """Statistics over examples, each a pair of token ids and levels. `config` says which layers are constrained."""
    layers = find_layers(model)
    check_depth(model, layers, config.num_layers)
    check_causal(model, layers)
    alphas = config.layer_weights()
    totals: list[Any] = [0.0] * len(layers)
    tokens, count, flow = 0, 0, 0.0
    with evaluating(model), torch.no_grad():
        for token_ids, levels in examples:
            masses = _mass_by_head(model, layers, token_ids, np.asarray(levels))
            totals = [total + mass for total, mass in zip(totals, masses, strict=True)]
            limited = [mass.mean(0)[_IS_LIMITED].sum() for mass in masses[: len(alphas)]]
            flow += float(np.dot(alphas, limited)) / len(token_ids)
            tokens, count = tokens + len(token_ids), count + 1

    by_head = [total / tokens for total in totals]
    mass = np.stack([heads.mean(0) for heads in by_head])
    groups = {"constrained": mass[: len(alphas)], "free": mass[len(alphas) :]}
    return {
        "examples": count,
        "tokens": tokens,
        "flow_loss": flow / count,
        "constrained_layers": len(alphas),
        "mass": mass.tolist(),
        "limited_by_layer": mass[:, _IS_LIMITED].sum(1).tolist(),
        "limited_by_head": [heads[:, _IS_LIMITED].sum(1).tolist() for heads in by_head],
        "shares": {name: flow_shares(group.sum(0)) if len(group) else None for name, group in groups.items()},
        "destinations": _destinations(groups["constrained"].mean(0)),
    }


def _destinations(mass: np.ndarray) -> dict[str, float]:
    """How much of all attention is limited, and how much of the other goes to each level."""
    allowed = np.where(_IS_LIMITED, 0, mass).sum(0)
    return {**dict(zip(LEVEL_NAMES, allowed.tolist(), strict=True)), "limited": float(mass[_IS_LIMITED].sum())}


def flow_shares(mass: np.ndarray) -> dict[str, dict[str, float] | None]:
    """For each level, how the mass of the pairs in which it is query or key divides. None if it is in no pair."""
    shares: dict[str, dict[str, float] | None] = {}
    for level, name in enumerate(LEVEL_NAMES):
        guided = mass[level, :level].sum() + mass[level + 1 :, level].sum()
        limited = mass[level, level + 1 :].sum() + mass[:level, level].sum()
        parts = np.array([guided, mass[level, level], limited])
        shares[name] = dict(zip(FLOWS, (parts / parts.sum()).tolist(), strict=True)) if parts.sum() else None
    return shares


def _mass_by_head(model: Any, layers: list[AttentionLayer], token_ids: Sequence[int], levels: np.ndarray) -> list[Any]:
    """For each layer, [H, query level, key level], summed over the example's tokens."""
    device, virtual_tokens = input_device(model), count_virtual_tokens(model)
    marks = levels[:, None] == np.arange(len(Level))
    everything = [ExampleTokens(0, np.arange(len(levels)))]
    request = MassRequest(marks[None], np.ones((1, len(levels)), dtype=bool), everything, device, virtual_tokens)
    inputs = torch.tensor([token_ids], device=device)
    with measuring(layers, request) as seen, without_cudnn():
        model(input_ids=inputs, attention_mask=torch.ones_like(inputs), use_cache=False, **last_logits_option(model, 1))
    return [
        np.einsum("nq,nhk->hqk", marks, torch.stack(seen[layer]).cpu().double().mean(0).numpy()) for layer in layers
    ]
