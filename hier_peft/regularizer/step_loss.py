"""Add λ · flow to each batch's loss, so that a step's update is the same however its examples are split."""

from dataclasses import dataclass, field
from typing import Any

import torch

from hier_peft.attention.flow import Flow
from hier_peft.regularizer.meters import Totals


@dataclass
class StepLoss:
    """Of one optimizer step."""

    examples: float | None = None
    """In all its batches on all ranks. None outside a step."""
    totals: Totals = field(default_factory=Totals)
    """Of this rank's batches so far."""

    def add(self, trainer: Any, lm_loss: torch.Tensor, flow: Flow, weight: float, num_items: Any) -> torch.Tensor:
        flow_share, divisor = flow.mean, 1
        if self.examples is not None:
            # The step's flow is the mean over all its examples. Ranks average their gradients, so each scales up.
            ranks, examples = trainer.accelerator.num_processes, max(self.examples, 1)
            flow_share = flow.total * (ranks / examples)
            if _divides_by_accumulation(trainer, num_items):
                divisor = trainer.current_gradient_accumulation_steps
            self.totals += Totals(
                lm_loss=lm_loss.detach().float().mean() / (divisor * ranks),
                flow_loss=flow_share.detach() / ranks,
                exposure=flow.exposure / examples,
                examples=flow.examples,
                limited_examples=flow.limited_examples,
            )
        return lm_loss + (weight * divisor * flow_share).to(lm_loss.device) if weight else lm_loss


def _divides_by_accumulation(trainer: Any, num_items: Any) -> bool:
    """Whether `training_step` divides what `compute_loss` returns by the number of batches in the step."""
    is_scaled = getattr(trainer, "loss_is_scaled_for_ga", None)
    if is_scaled is None:
        counts_tokens = trainer.model_accepts_loss_kwargs and num_items is not None
        is_scaled = counts_tokens or trainer.compute_loss_func is not None
    return not is_scaled
