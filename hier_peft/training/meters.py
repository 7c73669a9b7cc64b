"""Running sums of what the regularizer logs. They stay on the device until a log asks for them."""

from dataclasses import dataclass, field
from typing import Any

import torch

from hier_peft.attention import Flow


def sum_over_ranks(accelerator: Any, *values: float | torch.Tensor) -> list[float]:
    """Every rank must call this at the same point."""
    if accelerator.num_processes == 1:
        return [float(value) for value in values]
    own = torch.stack([torch.as_tensor(value).to(accelerator.device, torch.float32) for value in values])
    return accelerator.gather(own[None]).cpu().double().sum(0).tolist()


@dataclass
class TrainingMeter:
    """This rank's share of the steps since it was made. Shares add up over batches and average over ranks."""

    steps: int = 0
    examples: int = 0
    limited_examples: int = 0
    lm_loss: Any = 0.0
    flow_loss: Any = 0.0

    def add(self, lm_share: torch.Tensor, flow_share: torch.Tensor, flow: Flow) -> None:
        self.lm_loss = self.lm_loss + lm_share.detach().float().mean()
        self.flow_loss = self.flow_loss + flow_share.detach()
        self.examples += flow.examples
        self.limited_examples += flow.limited_examples

    def report(self, accelerator: Any, prefix: str = "") -> dict[str, float]:
        lm_loss, flow_loss, examples, limited_examples = sum_over_ranks(
            accelerator, self.lm_loss, self.flow_loss, self.examples, self.limited_examples
        )
        shares = max(self.steps, 1) * accelerator.num_processes
        return {
            f"{prefix}lm_loss": lm_loss / shares,
            f"{prefix}flow_loss": flow_loss / shares,
            f"{prefix}limited_example_share": limited_examples / max(examples, 1),
        }


@dataclass
class EvaluationMeter:
    """The mean flow over an evaluation set's examples, whatever the batch size and the number of ranks."""

    batch_size: int
    flows: list[torch.Tensor] = field(default_factory=list)
    examples: int = 0

    def add(self, flow: Flow, accelerator: Any) -> None:
        count = flow.examples
        progress = accelerator.gradient_state
        # To keep the ranks in step, accelerate fills the last batches with rows that it has already served.
        if accelerator.num_processes > 1 and progress.end_of_dataloader and progress.remainder > 0:
            fresh = max(progress.remainder - accelerator.process_index * self.batch_size, 0)
            if flow.examples == self.batch_size or not fresh:
                count = min(count, fresh)
            elif len(flow.examples_in_row) == self.batch_size:
                count = sum(flow.examples_in_row[:fresh])
        self.flows.append(flow.per_example[:count].sum())
        self.examples += count

    def report(self, accelerator: Any, prefix: str) -> dict[str, float]:
        total, examples = sum_over_ranks(accelerator, sum(self.flows), self.examples)
        return {f"{prefix}_flow_loss": total / examples} if examples else {}
