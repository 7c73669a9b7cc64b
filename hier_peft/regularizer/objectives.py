"""The kinds of trainer that the flow loss can join: what each one's batches hold, and what its own loss means."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from hier_peft.attention.batch import find_examples
from hier_peft.common.errors import HierPeftError

Batch = Mapping[str, Any]


class Objective:
    """Fine-tuning: a batch holds its examples as the model reads them, and the trainer's loss is the LM loss."""

    name = "LM"
    sequences_a_row: int | None = 1
    """How many a row of the data gives a batch, each kind in a block of its own. None if they are sampled."""
    fixed_scale: float | None = None
    """What `weight="auto"` measures the flow term against, where the trainer's loss is about ln 2 or 0 whatever the
    data. docs/method.md says how each was chosen."""

    @property
    def loss_key(self) -> str:
        return f"{self.name.lower()}_loss"

    def sequences(self, inputs: Batch) -> Batch:
        """What the model reads in the pass that is trained, given what `compute_loss` gets."""
        return inputs

    def count(self, trainer: Any, batches: Sequence[Any], tokenizer: Any) -> int:
        """The sequences that this rank will train on in a step that draws these batches."""
        return sum(len(find_examples(batch, tokenizer)) for batch in batches)


class _Dpo(Objective):
    name, sequences_a_row, fixed_scale = "DPO", 2, 1.0


class _Grpo(Objective):
    name, sequences_a_row, fixed_scale = "GRPO", None, 0.1

    def sequences(self, inputs: Batch) -> Batch:
        if "prompt_ids" not in inputs:
            raise HierPeftError(f"This GRPO trainer's batches are not TRL's, so it is not supported: {list(inputs)}.")
        return {
            "input_ids": torch.cat([inputs["prompt_ids"], inputs["completion_ids"]], dim=1),
            "attention_mask": torch.cat([inputs["prompt_mask"], inputs["completion_mask"]], dim=1),
        }

    def count(self, trainer: Any, batches: Sequence[Any], tokenizer: Any) -> int:
        # Each batch has the prompts for a whole round of sampling, of which one pass trains on an equal share.
        return sum(map(len, batches)) // trainer.args.steps_per_generation


FINE_TUNING = Objective()
_BY_TRAINER = {"DPOTrainer": _Dpo(), "GRPOTrainer": _Grpo()}


def objective_of(trainer: Any) -> Objective:
    from_trl = [cls for cls in type(trainer).__mro__ if cls.__module__.partition(".")[0] == "trl"]
    if not from_trl or any(cls.__name__ == "SFTTrainer" for cls in from_trl):
        return FINE_TUNING
    # TRL's experimental variants, some under the same name, filter, replay or mask the sequences.
    if from_trl[0].__name__ in _BY_TRAINER and from_trl[0].__module__.startswith("trl.trainer."):
        return _BY_TRAINER[from_trl[0].__name__]
    raise HierPeftError(
        f"{from_trl[0].__name__} of {from_trl[0].__module__} is not supported: the flow loss cannot tell which "
        "sequences it trains on. Use Trainer, TRL's SFTTrainer, DPOTrainer or GRPOTrainer, or hier_peft.FlowLoss in a "
        "loop of your own."
    )
