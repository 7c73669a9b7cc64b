"""The prompt format that finished prompts and chats are in, so that a search can ask as they did."""

from functools import lru_cache
from typing import Any

from hier_peft.common.config import DEEPSEEK
from hier_peft.common.levels import Level
from hier_peft.data.prompts.chat import END_OF_THINK, chat_completion, chat_prompt, turn
from hier_peft.data.prompts.examples import Example
from hier_peft.data.prompts.formats import ASK_FOR_TACTIC, TEMPLATES, PromptFormat, get_prompt_format
from hier_peft.taggers.framing import split_template
from hier_peft.taggers.registry import get_tagger

_STATE, _TACTIC = "@@state@@", "@@tactic@@"


class FormatFinder:
    """Its answers are a format's name, a template, or None if we have no format that would write the prompt."""

    def __init__(self, named: PromptFormat, tokenizer: Any) -> None:
        self._formats = [named, *map(get_prompt_format, (*TEMPLATES, DEEPSEEK))]
        self._tokenizer = tokenizer
        self._template = lru_cache(maxsize=2)(self._chat_template)

    def of_prompt(self, prompt: str) -> str | None:
        return next((known.name for known in self._formats if known.could_write(prompt)), None)

    def of_chat(self, messages: list[dict[str, str]], example: Example) -> str | None:
        *earlier, question = messages
        if question["role"] != "user" or [message["role"] for message in earlier] not in ([], ["system"]):
            return None
        if not earlier and get_prompt_format("chat").could_write(question["content"]):
            return "chat"
        state, answer = question["content"].removeprefix(ASK_FOR_TACTIC), example.target or ""
        # A template takes all of an answer for the tactic.
        if example.reasoning or END_OF_THINK in answer or "```" in answer or not _is_only_a_state(state):
            return None
        return self._template(earlier[0]["content"] if earlier else None, question["content"].removesuffix(state))

    def _chat_template(self, system: str | None, lead: str) -> str:
        messages = [*([] if system is None else [turn("system", system)]), turn("user", lead + _STATE)]
        text = chat_prompt(self._tokenizer, messages) + chat_completion(self._tokenizer, messages, _TACTIC)
        return text.replace("{", "{{").replace("}", "}}").replace(_STATE, "{state}").replace(_TACTIC, "{tactic}")


def _is_only_a_state(text: str) -> bool:
    return (
        "⊢" in text
        and text == text.strip()
        and all(span.level > Level.CONTEXT for span in get_tagger("lean").tag(text))
    )


def template_of(example_text: str) -> str | None:
    """The built-in template whose words a whole training example has; of several, the one with the most."""
    frames = {name: split_template(template)[0][:-1] for name, template in TEMPLATES.items()}
    fitting = [name for name, words in frames.items() if all(part in example_text for part in words)]
    return max(fitting, key=lambda name: len("".join(frames[name])), default=None)
