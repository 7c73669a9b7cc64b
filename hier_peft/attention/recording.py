"""The flow of one batch: gathered layer by layer in the forward pass, and kept right under checkpointing.

A checkpointed layer runs again in the backward pass. The non-reentrant kind only needs it to repeat the same
operations. The reentrant kind builds no graph the first time, so a loss gathered on the side would have no gradient.
There `_Relay` notes the gradient that reaches the flow (loss scale and all), and `_Inject` feeds it to the flow of
the second run.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from hier_peft.attention.batch import ExampleTokens
from hier_peft.attention.layers import AttentionLayer
from hier_peft.attention.request import MassRequest
from hier_peft.common.errors import HierPeftError
from hier_peft.common.levels import Level

# Mark c < GOAL is on the keys above level c: those that are limited for a query of level c. The last mark is on the
# first example of each row, and shows whether the examples packed after it can see it.
FIRST_EXAMPLE = int(Level.GOAL)


class Recording:
    def __init__(
        self,
        levels: np.ndarray,
        examples: list[ExampleTokens],
        alphas: dict[AttentionLayer, float],
        device: torch.device,
        virtual_tokens: int,
        with_grad: bool,
    ) -> None:
        self.with_grad = with_grad
        self._alphas, self._device = alphas, device
        self._per_query: dict[AttentionLayer, list[torch.Tensor]] = {layer: [] for layer in alphas}
        self._without_graph: Counter[AttentionLayer] = Counter()
        self._injected: Counter[AttentionLayer] = Counter()
        self._gradient: torch.Tensor | None = None

        marks = levels[..., None] > np.arange(FIRST_EXAMPLE + 1)
        is_limited = np.zeros(levels.shape, dtype=bool)
        token_weights = np.zeros(levels.shape)
        self.exposure = 0.0
        owners = np.zeros(levels.shape, dtype=np.int64)
        examples_in_row, limited_examples = [0] * len(levels), 0
        for index, (row, positions) in enumerate(examples):
            owners[row, positions] = index
            own = levels[row, positions]
            is_limited[row, positions] = limited = np.maximum.accumulate(own) > own
            token_weights[row, positions] = 1 / len(positions)
            marks[row, positions, FIRST_EXAMPLE] = not examples_in_row[row]
            examples_in_row[row] += 1
            if limited.any():
                limited_examples += 1
                limited_keys = marks[row, positions, :FIRST_EXAMPLE].cumsum(0)[limited, own[limited]]
                self.exposure += float((limited_keys / (np.flatnonzero(limited) + 1)).sum()) / len(positions)
        self.examples_in_row, self.limited_examples = examples_in_row, limited_examples

        self.request: MassRequest | None = None
        self.tests_packing = False
        if limited_examples:
            self.request = MassRequest(marks, is_limited, examples, device, virtual_tokens, may_widen=with_grad)
            is_later_example = ~marks[is_limited][:, FIRST_EXAMPLE]
            self.tests_packing = bool(is_later_example.any())
            self._is_later_example = torch.from_numpy(is_later_example).to(device)
            weights = np.eye(FIRST_EXAMPLE + 1)[levels[is_limited]] * token_weights[is_limited][:, None]
            self._weights = torch.from_numpy(weights).to(device, torch.float32)
            self._owners = torch.from_numpy(owners[is_limited]).to(device)

    def skips_no_grad(self, layer: AttentionLayer) -> bool:
        """Whether a pass without gradients is a side pass. Where only the flow is wanted, the first is the model's."""
        return self.with_grad or bool(self._per_query[layer])

    def receive(self, layer: AttentionLayer, mass: torch.Tensor, output: torch.Tensor) -> torch.Tensor:
        """Take one attention's [N, H, C] mass in the forward pass."""
        if self.with_grad and not torch.is_grad_enabled():
            self._without_graph[layer] += 1
        self._per_query[layer].append(_mean_over_heads(mass))
        return output

    def receive_again(self, layer: AttentionLayer, mass: torch.Tensor, output: torch.Tensor) -> torch.Tensor:
        """Take it when checkpointing runs the layer again."""
        per_query = _mean_over_heads(mass)
        if not self._without_graph[layer] or self._gradient is None:
            return output
        self._injected[layer] += 1
        gradient = self._weights * self._gradient[self._owners, None] * self._share(layer)
        return _Inject.apply(output, per_query, gradient.to(per_query))

    def finish(self, on_backward: Callable[["Recording | None"], None]) -> torch.Tensor:
        """Each example's flow. `on_backward` is told when a backward pass comes to this batch, and when it ends."""
        flows = torch.zeros(sum(self.examples_in_row), device=self._device)
        if self.request is not None:
            if silent := [layer for layer, seen in self._per_query.items() if not seen]:
                raise HierPeftError(
                    f"{len(silent)} of the {len(self._alphas)} regularized layers ({type(silent[0].module).__name__}) "
                    "computed no attention that could be measured for this batch. Run the model's forward pass "
                    "inside the block, with gradients on when training, and turn layer dropping off."
                )
            per_query = sum(
                mass.to(self._device) * self._share(layer) for layer, seen in self._per_query.items() for mass in seen
            )
            limited_mass = (per_query * self._weights).sum(-1)
            flows = flows.to(limited_mass.dtype).index_add(0, self._owners, limited_mass)
            # From here on only the number of calls is needed, and the graph must not hold on to itself.
            self._per_query = {layer: [mass.detach() for mass in seen] for layer, seen in self._per_query.items()}

        def start_backward(gradient: torch.Tensor) -> None:
            self._gradient = gradient
            self._injected.clear()
            on_backward(self)
            torch.autograd.Variable._execution_engine.queue_callback(end_backward)

        def end_backward() -> None:
            self._gradient = None
            on_backward(None)
            if self._without_graph - self._injected:
                raise HierPeftError(
                    "Reentrant checkpointing left the regularized layers out of the backward pass, so the flow loss "
                    "has no gradient. Call model.enable_input_require_grads(), or checkpoint with use_reentrant=False."
                )

        # The anchor gives the result a gradient function even when no layer built a graph.
        return _Relay.apply(flows, torch.empty(0, requires_grad=True), start_backward) if self.with_grad else flows

    def refuse_leaks(self) -> None:
        """Raise if packed examples attended to each other. This waits for the device."""
        for seen in self._per_query.values():
            if (seen[0].to(self._device)[self._is_later_example, FIRST_EXAMPLE] > 1e-6).any():
                raise HierPeftError(
                    "The examples packed into one row attend to each other, so they cannot be counted one by one. "
                    "Pass use_cache=False, or, if the model ignores position_ids, pad the examples instead."
                )

    def _share(self, layer: AttentionLayer) -> float:
        return self._alphas[layer] / len(self._per_query[layer])


def _mean_over_heads(mass: torch.Tensor) -> torch.Tensor:
    return mass.to(torch.promote_types(mass.dtype, torch.float32)).mean(1)


class _Relay(torch.autograd.Function):
    """The identity, which reports its gradient. Being newer than the model's graph, it is run before it."""

    @staticmethod
    def forward(ctx: Any, flows: torch.Tensor, anchor: torch.Tensor, report: Callable) -> torch.Tensor:
        ctx.report = report
        return flows.clone()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        ctx.report(gradient)
        return gradient, None, None


class _Inject(torch.autograd.Function):
    """The identity on `output`, whose backward pass also sends `gradient` into `mass`."""

    @staticmethod
    def forward(ctx: Any, output: torch.Tensor, mass: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        ctx.gradient = gradient
        return output.clone()

    @staticmethod
    def backward(ctx: Any, output_gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        return output_gradient, ctx.gradient, None
