"""Examples to token ids, within a length. A target is never cut: the state gives way, or the example is left out."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from hier_peft.common.errors import HierPeftError
from hier_peft.common.user_files.report import NESTED, TOO_LONG, Report
from hier_peft.data.prompts.chat import chat_completion, chat_prompt, turn
from hier_peft.data.prompts.examples import Example, ProofContext
from hier_peft.data.prompts.formats import PromptFormat
from hier_peft.data.prompts.recognizing import FormatFinder
from hier_peft.data.prompts.shortening import Shown, shorten
from hier_peft.data.prompts.tokenizer import encode, encode_continuations, start_ids, with_start

_BATCH_CHARACTERS = 400_000


class Encoded(NamedTuple):
    prompt_ids: list[int]
    target_ids: list[int]
    example: Example
    rejected_ids: list[int] | None = None


class Encoder:
    """`on_too_long` gets the uncut ids of each example that does not fit, and those that are kept of it, if any."""

    def __init__(
        self,
        tokenizer: Any,
        prompt_format: PromptFormat,
        max_length: int,
        report: Report,
        on_too_long: Callable[[list[int], list[int]], None] = lambda uncut, kept: None,
    ) -> None:
        if max_length < 2:
            raise HierPeftError(f"max_length must leave room for a prompt and a target, but is {max_length}.")
        self.tokenizer, self.max_length, self.report, self.on_too_long = tokenizer, max_length, report, on_too_long
        self.format = prompt_format.for_length(max_length)
        self._finder = FormatFinder(prompt_format, tokenizer)

    def batches(self, examples: Iterable[Example]) -> Iterator[list[Encoded]]:
        """Batches of bounded size, in order. An example with no target gets no target ids."""
        batch: list[tuple[Example, str, str]] = []
        characters = 0
        for example in examples:
            if self.format.fields and (reason := self._reason_to_leave_out(example)):
                self.report.drop_example(reason)
                continue
            prompt, completion = self._texts(example)
            batch.append((example, prompt, completion))
            characters += 100 + len(prompt) + len(completion)
            if characters > _BATCH_CHARACTERS:
                yield self._encode(batch)
                batch, characters = [], 0
        if batch:
            yield self._encode(batch)

    def _reason_to_leave_out(self, example: Example) -> str | None:
        """For a format that shows more than the state. Data that lacks one of its fields is refused."""
        if example.kind not in ("step", "proof"):
            return None
        context = self._context(example) or ProofContext()
        if "proof_so_far" in self.format.fields:
            if context.is_nested:
                return NESTED
            # Each step takes a token at least, and tokenizing all steps of such a proof would take quadratic time.
            if (
                example.target is not None
                and len(context.rest_of_proof) + len(context.proof_so_far or ()) > self.max_length
            ):
                return TOO_LONG
        missing = [field for field in self.format.fields if context.known(field) is None]
        if missing and self.format.needs_fields:
            role = "theorem" if missing[0] == "name" else missing[0]
            raise HierPeftError(
                f"{self.report.source}, row {self.report.rows:,}: it has no {' and no '.join(missing)}, which the "
                f"prompt format {self.format.name!r} shows. Steps from `hier-peft extract` have every field; if a "
                f"column of yours holds it, name that as in --columns {role}=COLUMN."
            )
        if missing and example.kind == "step":
            self.report.note(f"steps with no {missing[0]} get the state comment alone, and one tactic as their target")
        return None

    def _context(self, example: Example) -> ProofContext | None:
        if not self.format.fields:
            return None
        return example.context if example.context and example.kind == "step" else ProofContext(example.theorem or None)

    def _encode(self, batch: list[tuple[Example, str, str]]) -> list[Encoded]:
        examples, prompts, completions = zip(*batch, strict=True)
        all_prompt_ids = encode(self.tokenizer, list(prompts))
        all_target_ids = encode_continuations(self.tokenizer, list(completions))
        start, end_id = start_ids(self.tokenizer), self.tokenizer.eos_token_id
        encoded = []
        for example, prompt_ids, target_ids in zip(examples, all_prompt_ids, all_target_ids, strict=True):
            if "chat" not in (self.format.name, example.kind):  # a chat template writes its own start token
                prompt_ids = with_start(prompt_ids, start)
            rejected_ids = (
                example.rejected and encode_continuations(self.tokenizer, [self._texts(example.rejected)[1]])[0]
            )
            for ids in (target_ids, rejected_ids):
                if ids is not None and example.target is not None and ids[-1:] != [end_id]:
                    ids.append(end_id)
            room = self.max_length - max(len(target_ids), len(rejected_ids or ()))
            if len(prompt_ids) > room:
                uncut, prompt_ids = prompt_ids + target_ids, []
                if example.kind == "step" and room > 0:
                    prompt_ids = shortened_prompt(
                        self.format, self.tokenizer, example.text, self._context(example), room
                    )
                self.on_too_long(uncut, prompt_ids and prompt_ids + target_ids)
                if not prompt_ids:
                    self.report.drop_example(TOO_LONG)
                    continue
                self.report.truncated += 1
            encoded.append(Encoded(prompt_ids, target_ids, example, rejected_ids))
        return encoded

    def _texts(self, example: Example) -> tuple[str, str]:
        text, target, tokenizer = example.text, example.target, self.tokenizer
        if example.kind in ("step", "proof"):
            if self.format.name not in self.report.prompt_formats:
                self.report.prompt_formats.append(self.format.name)
            filled = self.format.at(self._context(example))
            return filled.prompt(text, tokenizer), "" if target is None else filled.completion(text, target, tokenizer)
        if example.kind == "prompt" and not self.format.is_chat:
            self.report.note("the rows hold finished prompts, which are used as they are, in no prompt format")
            self._saw(lambda: self._finder.of_prompt(text))
            return text, target or ""
        turns = example.messages or [("user", text)]
        *reasonings, reasoning = example.reasoning or [""] * (len(turns) + 1)
        messages = [turn(*said, thought) for said, thought in zip(turns, reasonings, strict=True)]
        if example.kind == "chat":
            self.report.note("the rows hold conversations, which go through the chat template and no prompt format")
        if any(role == "assistant" for role, _ in turns):
            self.report.note("in a conversation with several answers, only the last is the target")
        prompt = chat_prompt(tokenizer, messages)
        for role in {role for role, content in turns if role != "assistant" and content.strip() not in prompt}:
            self.report.note(f"the chat template drops or alters turns of the role {role!r:.30}")
        if any(thought.strip() not in prompt for thought in reasonings):
            self.report.note("the chat template drops the reasoning of earlier answers")
        self._saw(lambda: self._finder.of_chat(messages, example))
        return prompt, chat_completion(tokenizer, messages, target or "", reasoning)

    def _saw(self, find_format: Callable[[], str | None]) -> None:
        seen = self.report.prompt_formats
        if len(seen) < 2 and (name := find_format()) not in seen:  # Two are enough to know that there is no one.
            seen.append(name)


def shortened_prompt(
    prompt_format: PromptFormat, tokenizer: Any, state: str, context: ProofContext | None, room: int
) -> list[int]:
    """The ids of a prompt that fits `room`, or none if nothing of the state would."""

    def ids(shown: Shown) -> list[int]:
        return prompt_format.at(shown[1]).prompt_ids(shown[0], tokenizer)

    fitting = shorten(state, context if prompt_format.fields else None, lambda shown: len(ids(shown)) <= room)
    return ids(fitting) if fitting else []
