"""A run of `recipes/grpo.py`: TRL's `GRPOTrainer` on statements, with Lean as the reward."""

import math
from typing import Any

from transformers import AutoConfig
from trl import GRPOConfig, GRPOTrainer

from hier_peft.common.config import saved_config
from hier_peft.common.errors import HierPeftError
from hier_peft.data.prompts.formats import TEMPLATES
from hier_peft.data.prompts.published import PUBLISHED, published_format
from hier_peft.models.saved import loading
from hier_peft.models.seen import SeenTheorems
from hier_peft.proving.checking.reward import LeanReward
from hier_peft.training.arguments import RewardArguments
from hier_peft.training.corpus import Corpus, load_corpus
from hier_peft.training.policies.statements import StatementReader
from hier_peft.training.run import Run
from hier_peft.training.trainer import RecipeTrainer

PROMPT_RULES = 2
"""A run records how its prompts were chosen, and resumes so. Under 1, neither a row nor the model's name has a say."""


class SamplingTrainer(RecipeTrainer, GRPOTrainer):
    pass


class GrpoRun(Run):
    def lean_reward(self) -> LeanReward:
        options = self._reward_options
        limits: dict[str, Any] = {"timeout": options.lean_timeout, "memory_limit": options.memory_limit}
        return LeanReward(options.workers, options.project, trust_remote_code=self.options.trust_remote_code, **limits)

    @property
    def _reward_options(self) -> RewardArguments:
        return self._settings.build(RewardArguments)

    def _fit_defaults(self, began_with: dict[str, Any]) -> None:
        """A published prover gets its budget of tokens, and one that chats gets its own words too."""
        settings, saved = self._settings, saved_config(self._saved.name)
        self._prompt_rules = began_with.get("prompt rules", 1) if began_with else PROMPT_RULES
        by_name = published_format(self._saved.name) or published_format(self._saved.base)
        has_own_format = self._prompt_rules == 1 or (saved and saved.prompt_format)
        # The others were trained on our default format too, whose proof state the flow loss needs.
        if by_name and PUBLISHED[by_name].is_chat and not has_own_format:
            settings.adapt("prompt_format", by_name, "as this prover was published")
        settings.values.setdefault("max_completion_length", GRPOConfig.max_completion_length)
        prompt_format = settings.current("prompt_format")
        prover = prompt_format if prompt_format in PUBLISHED else by_name
        if began_with:
            self._keep_default("max_completion_length", began_with)
        elif prover and settings.is_default("max_completion_length"):
            self._take_budget_of(prover)

    def _take_budget_of(self, prover: str) -> None:
        with loading(f"The configuration of {self._saved.base}"):
            config = AutoConfig.from_pretrained(self._saved.base, **self._base_options).get_text_config()
        budget = PUBLISHED[prover].max_new_tokens
        room = (getattr(config, "max_position_embeddings", None) or math.inf) - self.options.max_length
        if budget <= room:
            self._settings.change("max_completion_length", budget, f"the budget of {prover}")
        elif room > self._settings.current("max_completion_length"):
            reason = f"the budget of {prover} is {budget:,}, but the model has no more room after --max_length"
            self._settings.change("max_completion_length", room, reason)

    def _identify(self, data_rules: int) -> dict[str, Any]:
        return super()._identify(data_rules) | {"prompt rules": self._prompt_rules}

    def _load_corpus(self, seen: SeenTheorems, data_rules: int) -> Corpus:
        if (name := self.options.prompt_format) in TEMPLATES:
            raise HierPeftError(
                f"The prompt format {name!r} asks for one tactic, and Lean rewards whole proofs. Use --prompt_format "
                "deepseek-prover-steps, deepseek-prover or chat, or train this model with the recipe dpo."
            )
        self.lean_reward()  # Its settings are checked now.
        takes_own_prompts = self._prompt_rules > 1 and not self._reward_options.ignore_own_prompts
        reader = StatementReader(self._reward_options, self.options.trust_remote_code, takes_own_prompts)
        corpus = load_corpus(self.options, self.tokenizer, self.args.seed, seen, data_rules, prepare=reader.prepare)
        if len(corpus.train) < (needed := self.args.generation_batch_size // self.args.num_generations):
            raise HierPeftError(
                f"One round of sampling takes {needed:,} statements, and there are {len(corpus.train):,}. Give more, "
                "or a smaller batch."
            )
        return corpus

    @property
    def _steps_an_epoch(self) -> float:
        args = self.args
        rounds = len(self.corpus.train) // (args.generation_batch_size // args.num_generations)
        return rounds * args.num_iterations * args.steps_per_generation / args.gradient_accumulation_steps

    def _new_trainer(self, model: Any, *rewards: Any) -> Any:
        return SamplingTrainer(model, list(rewards), self.args, **self._trainer_data)

    def _describe_evaluation(self, metrics: dict[str, float]) -> str:
        return f"reward {metrics['eval_reward']:.3g}"
