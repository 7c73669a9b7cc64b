"""A conversation as a tokenizer's chat template writes it."""

from typing import Any

from hier_peft.common.errors import HierPeftError
from hier_peft.data.prompts.examples import REASONING_KEYS

THINK, END_OF_THINK = "<think>", "</think>"


def turn(role: str, content: str, reasoning: str = "") -> dict[str, str]:
    message = {"role": role, "content": content}
    if reasoning:
        message |= dict.fromkeys(REASONING_KEYS, reasoning)
    return message


def opens_reasoning(prompt: object) -> bool:
    """Whether the prompt is text that has begun the model's reasoning for it, as some chat templates do."""
    return isinstance(prompt, str) and prompt.rstrip().endswith(THINK)


def _render_chat(tokenizer: Any, messages: list[dict[str, str]], add_generation_prompt: bool) -> str:
    from jinja2 import TemplateError

    if not tokenizer.chat_template:
        raise HierPeftError(
            f"The tokenizer of {tokenizer.name_or_path or 'this model'} has no chat template, which chat rows and the "
            "prompt format 'chat' need. Choose an instruction-tuned model, or set tokenizer.chat_template."
        )
    try:
        return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=add_generation_prompt)
    except TemplateError as error:
        roles = [message["role"] for message in messages]
        raise HierPeftError(f"The chat template refuses a conversation with the roles {roles}: {error}") from error


def chat_prompt(tokenizer: Any, messages: list[dict[str, str]]) -> str:
    return _render_chat(tokenizer, messages, add_generation_prompt=True)


def chat_completion(tokenizer: Any, messages: list[dict[str, str]], answer: str, reasoning: str = "") -> str:
    """The answer as the template writes it, with the token that ends the turn.

    Reasoning that the template would drop, from `reasoning` or from the answer itself, is kept in `<think>`.
    """
    prompt = chat_prompt(tokenizer, messages)
    whole = _render_chat(tokenizer, [*messages, turn("assistant", answer, reasoning)], add_generation_prompt=False)
    thought, _, said = answer.rpartition(END_OF_THINK)
    is_thinking = opens_reasoning(prompt)
    if whole.startswith(prompt):
        written = whole[len(prompt) :].rstrip()
        is_whole = all(part.strip() in written for part in (reasoning, thought.replace(THINK, "")))
        if is_whole and not (is_thinking and written.lstrip().startswith(THINK)):
            return written
    # Templates of reasoning models open a `<think>` in the prompt that a finished turn does not have.
    _, found, ending = whole.rpartition(said.strip() or END_OF_THINK)
    text = f"{THINK}\n{reasoning.strip()}\n{END_OF_THINK}\n\n{answer}" if reasoning else answer
    if is_thinking and text.lstrip().startswith(THINK):
        text = text.lstrip().removeprefix(THINK).lstrip("\n")
    if is_thinking and END_OF_THINK not in text:  # To the reward, an answer inside the reasoning is none.
        text = f"{END_OF_THINK}\n\n{text}"
    return text + (ending.rstrip() if found else "")
