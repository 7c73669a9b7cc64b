"""A run of `recipes/dpo.py`: TRL's `DPOTrainer` on preference pairs."""

from dataclasses import replace
from typing import Any

from trl import DPOTrainer

from hier_peft.common.errors import HierPeftError
from hier_peft.data.layouts import parse_columns
from hier_peft.data.overlap import column_of
from hier_peft.data.preparing import REJECTED
from hier_peft.data.prompts.examples import IGNORED_LABEL
from hier_peft.models.seen import SeenTheorems
from hier_peft.training.corpus import Corpus, load_corpus
from hier_peft.training.policies.chosen_answers import describe_chosen, measure_chosen
from hier_peft.training.run import Run
from hier_peft.training.trainer import RecipeTrainer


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
        self.say(*describe_chosen(metrics))
        return metrics

    def _fit_defaults(self, began_with: dict[str, Any]) -> None:
        self._keep_default("loss_type", began_with)

    def _identify(self, data_rules: int) -> dict[str, Any]:
        weights = self.args.loss_weights or [1.0] * len(self.args.loss_type)
        return super()._identify(data_rules) | {"loss_weights": weights}

    def _take_steps(self, trainer: RecipeTrainer) -> dict[str, float]:
        metrics = super()._take_steps(trainer) | measure_chosen(trainer, self.corpus.train, "train")
        if self.corpus.eval is not None:
            metrics |= measure_chosen(trainer, self.corpus.eval, "eval")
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
