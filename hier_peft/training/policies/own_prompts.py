"""The prompt that a row brings along. A layout gives either a statement or a prompt, and GRPO needs both."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from hier_peft.common.user_files.report import BadRow
from hier_peft.data.layouts import Fields, Layout
from hier_peft.data.prompts.chat import chat_prompt, turn
from hier_peft.data.prompts.examples import Example
from hier_peft.data.prompts.formats import PromptFormat
from hier_peft.data.prompts.tokenizer import encode, start_ids, with_start
from hier_peft.data.row_examples import as_whole_proof, examples_of

Prompt = str | list[dict[str, str]]
"""As TRL takes it."""
_OF_STEPS = ("steps", "transitions", "problems", "proof_trees", "state")
_STAND_IN = "stand-in answer"


@dataclass(frozen=True, slots=True)
class PromptedTheorem(Example):
    own_prompt: Example | None = None
    """A finished prompt or a chat, with no target."""
    column: str = ""
    """That of the prompt."""


def with_own_prompts(row: Fields, layout: Layout) -> Iterator[Example | BadRow]:
    """As `examples_of`. A statement in a column of its own wins over that in the prompt's last fence."""
    if layout.main_role in _OF_STEPS:  # A prompt beside a step asks for that step.
        yield from examples_of(row, layout)
        return
    role = _role_of_prompt(row, layout)
    prompt = _prompt_in(row, role) if role else None
    if layout.main_role != "full_proof" and row.value("statement"):
        examples = examples_of(row, Layout(layout.column_of, "statement"))
    elif layout.main_role != "full_proof" and prompt:
        examples = iter([as_whole_proof(prompt) or prompt])
    else:
        examples = examples_of(row, layout)
    for example in examples:
        if role and prompt and prompt.kind != "step" and isinstance(example, Example):
            known = {field.name: getattr(example, field.name) for field in fields(Example)}
            yield PromptedTheorem(**known, own_prompt=prompt, column=row.column_of[role])
        else:
            yield example


def _role_of_prompt(row: Fields, layout: Layout) -> str | None:
    roles = ["prompt"]
    if layout.main_role == "messages":
        roles.insert(0, "messages")
    elif layout.main_role in ("prompt", "instruction", "chosen"):
        roles += ["instruction", "chosen"]
    return next((role for role in roles if row.value(role)), None)


def _prompt_in(row: Fields, role: str) -> Example:
    """It is read as fine-tuning reads it, with its system turn and its history. That needs some answer."""
    values, column = dict(row.row), row.column_of[role]
    if role == "prompt" and str(values[column]).startswith('[{"'):  # A table's cell holds a list as JSON.
        values[column] = row.items(role)
    if role == "messages" and _ends_in_question(row.items(role)):
        values[column] = [*row.items(role), turn("assistant", _STAND_IN)]
    answered = Fields(values | {_STAND_IN: _STAND_IN}, {**row.column_of, "completion": _STAND_IN})
    example = next(examples_of(answered, Layout({}, role)))
    assert isinstance(example, Example)
    return replace(example, target=None, reasoning=(), rejected=None)


def _ends_in_question(messages: list[Any]) -> bool:
    last = messages[-1] if messages else None
    return isinstance(last, Mapping) and last.get("role") == "user"


def for_trl(prompt: Example, prompt_format: PromptFormat, tokenizer: Any) -> tuple[Prompt, list[int]]:
    """With the tokens that TRL makes of it. As in fine-tuning, text is the user's turn if the format is a chat."""
    is_templated = any(token in prompt.text for token in tokenizer.all_special_tokens)
    if prompt.messages or (prompt_format.is_chat and not is_templated):
        messages = [turn(*said) for said in prompt.messages or [("user", prompt.text)]]
        return messages, encode(tokenizer, [chat_prompt(tokenizer, messages)])[0]
    start = start_ids(tokenizer)
    text = prompt.text.removeprefix(tokenizer.decode(start))  # TRL would add a second one.
    return text, with_start(encode(tokenizer, [text])[0], start)
