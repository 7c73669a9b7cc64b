"""For verl: a reward manager that tells `compute_score` what verl's own keep from it."""

from typing import Any

import numpy
from verl import DataProto
from verl.experimental.reward_loop.reward_manager.naive import NaiveRewardManager

from hier_peft.data.prompts.chat import END_OF_THINK
from hier_peft.proving.checking.columns import reaches_limit
from hier_peft.proving.checking.rows import CUT_REASON

_LAST_TOKENS = 16


class LeanRewardManager(NaiveRewardManager):
    """It adds to `extra_info` whether the reply was cut at its limit, and how the prompt ends."""

    async def run_single(self, data: DataProto) -> dict[str, Any]:
        data = data[-1:]  # Of a rollout with several sequences, verl scores the last.
        tensors = data.batch[0]
        is_real = tensors["attention_mask"].bool().split([len(tensors["prompts"]), len(tensors["responses"])])
        prompt, reply = tensors["prompts"][is_real[0]].tolist(), tensors["responses"][is_real[1]].tolist()
        is_cut = reaches_limit(reply, self.config.actor_rollout_ref.rollout.response_length, self.tokenizer)
        # The closing tag may be a special token, which `compute_score` never sees.
        has_reasoned = END_OF_THINK in self.tokenizer.decode(reply)
        extra_info = dict(data[0].non_tensor_batch.get("extra_info") or {}) | {
            "finish_reason": CUT_REASON if is_cut else "stop",
            "prompt": "" if has_reasoned else self.tokenizer.decode(prompt[-_LAST_TOKENS:]),
        }
        data.non_tensor_batch["extra_info"] = numpy.array([extra_info], dtype=object)
        return await super().run_single(data)
