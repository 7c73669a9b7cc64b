"""Examples to token ids, within a length. A target is never cut: the state gives way, or the example is left out."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from hier_peft.data.examples import Example
from hier_peft.data.prompts import PromptFormat, chat_completion, chat_prompt
from hier_peft.data.report import TOO_LONG, Report
from hier_peft.data.tokenizer import encode, encode_continuations, start_ids, with_start
from hier_peft.errors import HierPeftError

_BATCH_CHARACTERS = 400_000
_FIRST_CONCLUSION = re.compile(r"^(?P<indent> {0,8})(?:⊢|====|goal \()", re.MULTILINE)  # Lean, Coq, Isabelle


class Encoded(NamedTuple):
    prompt_ids: list[int]
    target_ids: list[int]
    example: Example


class Encoder:
    def __init__(self, tokenizer: Any, prompt_format: PromptFormat, max_length: int, report: Report) -> None:
        if max_length < 2:
            raise HierPeftError(f"max_length must leave room for a prompt and a target, but is {max_length}.")
        self.tokenizer, self.format, self.max_length, self.report = tokenizer, prompt_format, max_length, report

    def batches(self, examples: Iterable[Example]) -> Iterator[list[Encoded]]:
        """Batches of bounded size, in order. An example with no target gets no target ids."""
        batch: list[Example] = []
        characters = 0
        for example in examples:
            batch.append(example)
            characters += 100 + len(example.text) + len(example.target or "")
            characters += sum(len(content) for _, content in example.messages)
            if characters > _BATCH_CHARACTERS:
                yield self._encode(batch)
                batch, characters = [], 0
        if batch:
            yield self._encode(batch)

    def _encode(self, examples: list[Example]) -> list[Encoded]:
        prompts, completions = zip(*map(self._texts, examples), strict=True)
        all_prompt_ids = encode(self.tokenizer, list(prompts))
        all_target_ids = encode_continuations(self.tokenizer, list(completions))
        start, end_id = start_ids(self.tokenizer), self.tokenizer.eos_token_id
        encoded = []
        for example, prompt_ids, target_ids in zip(examples, all_prompt_ids, all_target_ids, strict=True):
            if "chat" not in (self.format.name, example.kind):  # a chat template writes its own start token
                prompt_ids = with_start(prompt_ids, start)
            if example.target is not None and target_ids[-1:] != [end_id]:
                target_ids.append(end_id)
            room = self.max_length - len(target_ids)
            if len(prompt_ids) > room:
                prompt_ids = self._shortened(example.text, len(prompt_ids), room) if example.kind == "step" else []
                if not prompt_ids:
                    self.report.examples -= 1
                    self.report.leave_out(TOO_LONG)
                    continue
                self.report.truncated += 1
            encoded.append(Encoded(prompt_ids, target_ids, example))
        return encoded

    def _texts(self, example: Example) -> tuple[str, str]:
        text, target, tokenizer = example.text, example.target, self.tokenizer
        if example.kind in ("step", "proof"):
            completion = "" if target is None else self.format.completion(text, target, tokenizer)
            return self.format.prompt(text, tokenizer), completion
        if example.kind == "prompt" and self.format.name != "chat":
            self.report.note("the rows hold finished prompts, which are used as they are, in no prompt format")
            return text, target or ""
        messages = [{"role": role, "content": content} for role, content in example.messages or [("user", text)]]
        if example.kind == "chat":
            self.report.note("the rows hold conversations, which go through the chat template and no prompt format")
        if any(message["role"] == "assistant" for message in messages):
            self.report.note("in a conversation with several answers, only the last is the target")
        return chat_prompt(tokenizer, messages), chat_completion(tokenizer, messages, target or "")

    def _shortened(self, state: str, length: int, room: int) -> list[int]:
        """The ids of a prompt that fits `room`, or none if nothing of the state would."""
        frame = len(self.format.prompt_ids("", self.tokenizer))
        while room > frame and length > frame:
            state = _shorten(state, min(len(state) - 1, len(state) * (room - frame) // (length - frame)))
            if not state:
                break
            ids = self.format.prompt_ids(state, self.tokenizer)
            if (length := len(ids)) <= room:
                return ids
        return []


def _shorten(state: str, characters: int) -> str:
    """Later goals go first, since a tactic works on the first; then the earliest locals, each whole."""
    goal = _FIRST_CONCLUSION.search(state)
    if goal is None:
        return state[len(state) - characters :]
    if (first_goal_end := state.find("\n\n", goal.start())) >= 0:
        return state[: max(first_goal_end, state.rfind("\n\n", 0, characters + 2))]
    entry = re.compile(rf"\n{goal['indent']}(?=\S)").search(state, len(state) - characters - 1, goal.end())
    return state[entry.end() :] if entry else state[goal.end("indent") :][:characters]
