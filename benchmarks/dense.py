"""The flow loss as the formula reads, from whole attention matrices: the tests' reference and the benchmarks' baseline.

It shares no code with `hier_peft`.
"""

import torch


def dense_flow(attentions, levels, num_layers=4, schedule="linear"):
    """The mean over rows of (1/T) Σₗ αₗ Σ Aₗ[q, k] over level(k) > level(q), with heads averaged.

    `attentions` has a [B, H, queries, keys] matrix a layer. `levels` is [B, T], with -1 for padding. Queries and keys
    beyond T are virtual tokens, which come first and are never part of a limited pair.
    """
    length = levels.shape[1]
    query_levels, key_levels = levels[:, :, None], levels[:, None, :]
    is_limited = (key_levels > query_levels) & (query_levels >= 0)
    flow = 0
    for layer in range(1, num_layers + 1):
        alpha = 1 - layer / num_layers if schedule == "linear" else 1
        if alpha:
            matrix = attentions[layer - 1][:, :, -length:, -length:]
            matrix = matrix.mean(1, dtype=torch.promote_types(matrix.dtype, torch.float32))
            flow = flow + alpha * (matrix * is_limited).sum((1, 2))
    return (flow / (levels >= 0).sum(1)).mean()


def gradients(loss, model):
    """The gradient of each trainable parameter, zero where the loss does not depend on it."""
    model.zero_grad()
    loss.backward()
    return {
        name: torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.clone()
        for name, parameter in model.named_parameters()
        if parameter.requires_grad
    }


def relative_error(actual, expected):
    """‖actual − expected‖ / ‖expected‖, over a tensor or over all the tensors of a dictionary."""
    if isinstance(expected, dict):
        actual, expected = (torch.cat([side[name].flatten() for name in expected]) for side in (actual, expected))
    actual, expected = actual.detach().double(), expected.detach().double()
    return float((actual - expected).norm() / expected.norm())
