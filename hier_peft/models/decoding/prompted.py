"""A model with its tokenizer: which tokens it reads for a question, and where its answer ends."""

from functools import partial
from typing import Any

from hier_peft.attention.layers import count_virtual_tokens
from hier_peft.common.errors import HierPeftError
from hier_peft.common.lean_text.statements import is_statement
from hier_peft.common.terminal import warn
from hier_peft.data.prompts.encoding import shortened_prompt
from hier_peft.data.prompts.examples import ProofContext
from hier_peft.data.prompts.formats import PromptFormat
from hier_peft.data.prompts.questions import Question
from hier_peft.data.prompts.tokenizer import decode_continuation
from hier_peft.models.decoding.continuations import Rows, Tree, fits_tree
from hier_peft.models.decoding.decoders import StopRule, Tokens

# In a tree each token is scored against all candidates' keys. For long texts that outweighs sharing the prompt.
MAX_TREE_DEPTH = 512


class PromptedModel:
    def __init__(self, model: Any, tokenizer: Any, prompt_format: PromptFormat) -> None:
        self.model, self.tokenizer, self.format = model, tokenizer, prompt_format
        self.max_length: int | None = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self._fits_tree = fits_tree(model)
        more_ends = getattr(model.generation_config, "eos_token_id", None)
        self._end_ids = {tokenizer.eos_token_id, *(more_ends if isinstance(more_ends, list) else [more_ends])}

    def layout(self, max_new_tokens: int) -> type[Tree | Rows]:
        return Tree if self._fits_tree and max_new_tokens <= MAX_TREE_DEPTH else Rows

    def prompt_ids(self, text: str, context: ProofContext | None, max_new_tokens: int, reserved: int = 0) -> list[int]:
        """A prompt that leaves room for the answer and `reserved` more tokens. It is empty if none can."""
        ids = self.format.at(context).prompt_ids(text, self.tokenizer)
        if self.max_length is None:
            return ids
        if len(ids) <= (room := self.max_length - count_virtual_tokens(self.model) - max_new_tokens - reserved):
            return ids
        if room < 2:
            raise HierPeftError(
                f"max_new_tokens is {max_new_tokens}, which leaves a prompt no room in the model's "
                f"{self.max_length} tokens. Lower it."
            )
        if is_statement(text):
            return []
        warn("States too long for the model are shortened, as in training.")
        return shortened_prompt(self.format, self.tokenizer, text, context, room)

    def ending(self, question: Question, max_new_tokens: int) -> StopRule:
        is_past_end = partial(self._is_past_end, question) if question.ends_early else None
        return StopRule(max_new_tokens, self._has_ended, is_past_end)

    def text_of(self, answer: Tokens) -> str:
        return decode_continuation(self.tokenizer, answer[:-1] if answer[-1] in self._end_ids else answer)

    def is_cut(self, max_new_tokens: int, answer: Tokens) -> bool:
        return len(answer) >= max_new_tokens and not self._has_ended(answer)

    def _has_ended(self, tokens: Tokens) -> bool:
        # No token is shorter than a byte.
        return tokens[-1] in self._end_ids or any(
            stop in self.tokenizer.decode(list(tokens[-len(stop.encode()) - 1 :]), clean_up_tokenization_spaces=False)
            for stop in self.format.stop_strings
        )

    def _is_past_end(self, question: Question, tokens: Tokens) -> bool:
        return question.is_answered(self.text_of(tokens))
