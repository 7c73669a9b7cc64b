"""What the regularizer learns of the data from the batches that pass it."""

from collections.abc import Mapping
from typing import Any

from hier_peft.attention.batch import find_examples
from hier_peft.common.config import DEEPSEEK, DEEPSEEK_BARE, DEEPSEEK_STEPS, HierarchyConfig, is_narrowed
from hier_peft.common.levels import AUTO, PROVERS
from hier_peft.data.prompts.formats import deepseek_layout_of
from hier_peft.taggers.guess import narrowed, prover_of
from hier_peft.taggers.tokens import TokenTagger


class SeenData:
    """`named` has the user's settings, and names its tagger."""

    def __init__(self, named: HierarchyConfig) -> None:
        self.example_text = ""
        """One training example, from which to tell what kind of data this is."""
        self.start_token: bool | None = None
        """Whether examples begin with the tokenizer's start token. None where that is no question."""
        self._named = named
        self._layouts: set[str | None] = set()
        self._provers: set[str | None] = set()

    @property
    def tagger(self) -> str:
        """Under "auto", the one that all the examples have chosen, if there is one."""
        return narrowed(str(self._named.tagger), self._provers) if self._provers else str(self._named.tagger)

    def config_to_save(self, config: HierarchyConfig) -> HierarchyConfig:
        """With what the data has shown in place of what was left to it."""
        # Of several of DeepSeek-Prover's layouts, the one that shows the model most.
        layouts = (name for name in (DEEPSEEK_STEPS, DEEPSEEK, DEEPSEEK_BARE) if name in self._layouts)
        config = config.updated(tagger=self.tagger, prompt_format=next(layouts, config.prompt_format))
        return config if self.start_token is None else config.updated(start_token=self.start_token)

    def look_at(self, batch: Mapping[str, Any], tokenizer: Any) -> None:
        if tokenizer is None or batch.get("input_ids") is None or (self.example_text and not self._may_see_more()):
            return
        token_ids = batch["input_ids"].cpu().numpy()
        examples = [token_ids[row, positions].tolist() for row, positions in find_examples(batch, tokenizer)]
        if not self.example_text:
            self._look_at_starts([example[0] for example in examples], tokenizer)
        for text in map(TokenTagger(tokenizer).text, examples):
            self.example_text = self.example_text or text
            if not self._may_see_more():
                return
            self._provers.add(prover_of(text))
            if self._named.prompt_format == DEEPSEEK:
                self._layouts.add(deepseek_layout_of(text))

    def _look_at_starts(self, first_tokens: list[int], tokenizer: Any) -> None:
        if (start := getattr(tokenizer, "bos_token_id", None)) is None:
            return
        is_seen = start in first_tokens
        # A chat template writes its own, which says nothing of what the tokenizer should do.
        if tokenizer.encode("a")[:1] == [start] or (is_seen and not tokenizer.chat_template):
            self.start_token = is_seen
        elif not is_seen and self._named.start_token:  # An earlier round had one.
            self.start_token = False

    def resume(self, saved: HierarchyConfig) -> None:
        if is_narrowed(self._named.prompt_format, saved.prompt_format):
            self._layouts.add(saved.prompt_format)
        self._provers.update(name for name in PROVERS if saved.tagger in (name, AUTO))

    def _may_see_more(self) -> bool:
        seeks_layout = self._named.prompt_format == DEEPSEEK and DEEPSEEK_STEPS not in self._layouts
        return seeks_layout or self._named.tagger == AUTO
