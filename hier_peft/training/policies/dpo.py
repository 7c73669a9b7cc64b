"""A run of `recipes/dpo.py`: TRL's `DPOTrainer` on preference pairs.

It also says how the probability of the chosen answers has moved, which the share of pairs ranked rightly hides.
"""

from dataclasses import replace
from decimal import Decimal
from statistics import fmean
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from trl import DPOTrainer
from trl.trainer.utils import use_adapter

from hier_peft.attention.layers import evaluating, input_device
from hier_peft.common.errors import HierPeftError
from hier_peft.data.layouts import parse_columns
from hier_peft.data.overlap import column_of
from hier_peft.data.preparing import REJECTED
from hier_peft.data.prompts.examples import IGNORED_LABEL
from hier_peft.data.splitting import sample_rows
from hier_peft.models.seen import SeenTheorems
from hier_peft.training.corpus import Corpus, load_corpus
from hier_peft.training.run import Run
from hier_peft.training.trainer import RecipeTrainer

MOST_PAIRS = 200
_PARTS = {"train": "Of the pairs that were trained on", "eval": "Of the held-out pairs"}
_Answer = tuple[tuple[int, ...], int]
"""The tokens of a prompt and its answer, and how many of them are the prompt's."""


class PairTrainer(RecipeTrainer, DPOTrainer):
    def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
        """Our tokens are kept. TRL encodes prompt and answer as one text, which a search never does."""

        def as_pair(row: dict[str, Any]) -> dict[str, list[int]]:
            cut = row["labels"].count(IGNORED_LABEL)
            return {"prompt_ids": row["input_ids"][:cut], "chosen_ids": row["input_ids"][cut:]}

        return dataset.map(as_pair, remove_columns="labels", keep_in_memory=True)


class DpoRun(Run):
    def train(self, trainer: RecipeTrainer) -> dict[str, float]:
        metrics = super().train(trainer)
        self.say(*_describe_chosen(metrics))
        return metrics

    def _fit_defaults(self, began_with: dict[str, Any]) -> None:
        self._keep_default("loss_type", began_with)

    def _identify(self, data_rules: int) -> dict[str, Any]:
        weights = self.args.loss_weights or [1.0] * len(self.args.loss_type)
        return super()._identify(data_rules) | {"loss_weights": weights}

    def _take_steps(self, trainer: RecipeTrainer) -> dict[str, float]:
        metrics = super()._take_steps(trainer) | _measure_chosen(trainer, self.corpus.train, "train")
        if self.corpus.eval is not None:
            metrics |= _measure_chosen(trainer, self.corpus.eval, "eval")
        return metrics

    def _load_corpus(self, seen: SeenTheorems, data_rules: int) -> Corpus:
        # Naming the column picks the pairs of rows that have another layout too.
        columns = {"chosen": "chosen"} | parse_columns(self.options.columns)
        options = replace(self.options, columns=[f"{role}={name}" for role, name in columns.items()])
        corpus = load_corpus(options, self.tokenizer, self.args.seed, seen, data_rules)
        for rows in (corpus.train, corpus.eval):
            if rows is not None and None in column_of(rows, REJECTED):
                raise HierPeftError("DPO needs prompt, chosen and rejected in every row of every source.")
        return corpus

    def _new_trainer(self, model: Any, *rewards: Any) -> Any:
        return PairTrainer(model, args=self.args, **self._trainer_data)

    def _describe_evaluation(self, metrics: dict[str, float]) -> str:
        return f"DPO loss {metrics['eval_loss']:.4g}, {metrics['eval_rewards/accuracies']:.1%} ranked rightly"


def _measure_chosen(trainer: Any, pairs: Any, part: str) -> dict[str, float]:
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


def _describe_chosen(metrics: dict[str, float]) -> list[str]:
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
