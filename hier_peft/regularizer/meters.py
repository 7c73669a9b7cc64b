"""Sums over batches, ranks and steps of what the regularizer logs."""

from dataclasses import dataclass, field
from typing import Any

import torch

from hier_peft.attention.flow import Flow


def sum_over_ranks(accelerator: Any, *values: float | torch.Tensor) -> list[float]:
    """Every rank must call this at the same point, and all get the same numbers."""
    if accelerator.num_processes == 1:
        return [float(value) for value in values]
    own = torch.stack([torch.as_tensor(value).to(accelerator.device, torch.float32) for value in values])
    return accelerator.gather(own[None]).cpu().double().sum(0).tolist()


@dataclass
class Totals:
    """Sums over optimizer steps. The losses and the exposure are each step's mean."""

    lm_loss: Any = 0.0
    """The trainer's own loss, whichever that is."""
    flow_loss: Any = 0.0
    exposure: float = 0.0
    examples: float = 0
    limited_examples: float = 0
    steps: float = 0

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    def over_ranks(self, accelerator: Any) -> "Totals":
        return Totals(*sum_over_ranks(accelerator, *vars(self).values()))

    def report(self, loss_key: str, prefix: str = "") -> dict[str, float]:
        return {
            f"{prefix}{loss_key}": self.lm_loss / self.steps,
            f"{prefix}flow_loss": self.flow_loss / self.steps,
            f"{prefix}limited_example_share": self.limited_examples / max(self.examples, 1),
        }


@dataclass
class EvaluationMeter:
    """The mean flow over an evaluation set's examples, whatever the batch size and the number of ranks."""

    batch_size: int
    sequences_a_row: int | None
    flows: list[torch.Tensor] = field(default_factory=list)
    examples: int = 0

    def add(self, flow: Flow, accelerator: Any) -> None:
        flows, progress = flow.per_example.view(self.sequences_a_row or 1, -1), accelerator.gradient_state
        count = flows.shape[1]
        # To keep the ranks in step, accelerate fills the last batches with rows that it has already served.
        has_repeats = accelerator.num_processes > 1 and progress.end_of_dataloader and progress.remainder > 0
        if has_repeats and self.sequences_a_row:
            fresh = max(progress.remainder - accelerator.process_index * self.batch_size, 0)
            if count == self.batch_size or not fresh:
                count = min(count, fresh)
            elif len(flow.examples_in_row) == self.batch_size:
                count = sum(flow.examples_in_row[:fresh])
        self.flows.append(flows[:, :count].sum())
        self.examples += count * len(flows)

    def report(self, accelerator: Any, prefix: str) -> dict[str, float]:
        total, examples = sum_over_ranks(accelerator, sum(self.flows), self.examples)
        return {f"{prefix}_flow_loss": total / examples} if examples else {}
