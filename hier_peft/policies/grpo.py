"""A run of `recipes/grpo.py`: TRL's `GRPOTrainer` on statements, with Lean as the reward."""

from functools import partial
from typing import Any

from trl import GRPOTrainer

from hier_peft.checking.reward import LeanReward
from hier_peft.errors import HierPeftError
from hier_peft.policies.statements import prepare_statements
from hier_peft.prompts.formats import TEMPLATES
from hier_peft.seen import SeenTheorems
from hier_peft.training.arguments import RewardArguments
from hier_peft.training.corpus import Corpus, load_corpus
from hier_peft.training.run import Run
from hier_peft.training.trainer import RecipeTrainer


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

    def _load_corpus(self, seen: SeenTheorems, data_rules: int) -> Corpus:
        if (name := self.options.prompt_format) in TEMPLATES:
            raise HierPeftError(
                f"The prompt format {name!r} asks for one tactic, and Lean rewards whole proofs. Use --prompt_format "
                "deepseek-prover-steps, deepseek-prover or chat, or train this model with the recipe dpo."
            )
        self.lean_reward()  # Its settings are checked now.
        prepare = partial(prepare_statements, self._reward_options, self.options.trust_remote_code)
        corpus = load_corpus(self.options, self.tokenizer, self.args.seed, seen, data_rules, prepare=prepare)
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
