"""How a round of DPO has moved the probability of the chosen answers. The share of pairs ranked rightly hides that."""

from decimal import Decimal
from statistics import fmean
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from trl.trainer.utils import use_adapter

from hier_peft.attention.layers import evaluating, input_device
from hier_peft.data.prompts.examples import IGNORED_LABEL
from hier_peft.data.splitting import sample_rows

MOST_PAIRS = 200
_PARTS = {"train": "Of the pairs that were trained on", "eval": "Of the held-out pairs"}
_Answer = tuple[tuple[int, ...], int]
"""The tokens of a prompt and its answer, and how many of them are the prompt's."""


def measure_chosen(trainer: Any, pairs: Any, part: str) -> dict[str, float]:
    """The metrics for a sample of the `pairs`, which are those of `train` or `eval`. Every rank must call this.

    The model before the round is DPO's reference, which a resumed run has too.
    """
    rows = sample_rows(pairs, MOST_PAIRS, trainer.args.seed)
    # A search pairs one chosen step with each that failed, and it must not count once for each.
    answers = list(dict.fromkeys((tuple(row["input_ids"]), row["labels"].count(IGNORED_LABEL)) for row in rows))
    model = trainer.model
    with trainer.accelerator.autocast():
        after = _log_probabilities(model, answers)
        if trainer.ref_model is not None:
            before = _log_probabilities(trainer.ref_model, answers)
        else:
            with use_adapter(model, "ref" if "ref" in model.peft_config else None):
                before = _log_probabilities(model, answers)
    return {
        f"{part}_chosen_answers": len(answers),
        f"{part}_chosen_answers_fallen": sum(new < old for old, new in zip(before, after, strict=True)),
        f"{part}_chosen_logp_before": fmean(before),
        f"{part}_chosen_logp_after": fmean(after),
    }


def describe_chosen(metrics: dict[str, float]) -> list[str]:
    lines = ["The chosen answers' probability before and after the round, as a geometric mean:"]
    for part, title in _PARTS.items():
        if count := metrics.get(f"{part}_chosen_answers"):
            # That of a whole proof can be too small for a float.
            before, after = (Decimal(metrics[f"{part}_chosen_logp_{when}"]).exp() for when in ("before", "after"))
            fallen = metrics[f"{part}_chosen_answers_fallen"]
            lines.append(f"  {title}: {before:.3g} → {after:.3g}. It fell for {fallen:,} of {count:,} answers.")
    if metrics["train_chosen_logp_after"] < metrics["train_chosen_logp_before"]:
        lines.append(
            "The round has made the answers that it should teach less likely, so the model may now prove less. "
            "Compare it with the one before, and try a lower --learning_rate or more weight on the loss type sft."
        )
    return lines


def _log_probabilities(model: Any, answers: list[_Answer]) -> list[float]:
    """One at a time, which needs no padding and less memory than training did."""
    sums = []
    with evaluating(model), torch.no_grad():
        for token_ids, start in answers:
            ids = torch.tensor(token_ids, device=input_device(model))
            logits = model(input_ids=ids[None], use_cache=False).logits[0, :-1][start - len(ids) :]
            sums.append(-cross_entropy(logits.float(), ids[start:].to(logits.device), reduction="sum").item())
    return sums
