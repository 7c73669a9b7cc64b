"""`WalkingLean`: go through a file command by command, and put other texts in place of some."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from hier_peft.data.prompts.examples import ProofContext
from hier_peft.lean.client import Lean
from hier_peft.lean.source import Command, Source
from hier_peft.lean.theorems import Theorem
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.toolchain.modules import Module
from hier_peft.lean.worker import Reply

_EARLIER_PROOF_BYTES = 2000
_BY = re.compile(r"\A:=(?:\s*by\b)?")


@dataclass(frozen=True)
class Replacement:
    """Another text for a command. Lean's request `op` checks it, and takes its fields."""

    op: ClassVar[str]
    text: str


class WalkingLean(Lean):
    """It stands at one command at a time, after all earlier ones as they were replaced. A crash loses none of that."""

    def __init__(self, toolchain: Toolchain, path: Path, text: str, module: Module, **limits: Any) -> None:
        super().__init__(toolchain, **limits)
        self.path, self.data, self.module = path, text.encode(), module
        self.position = 0
        """The number of the command at which it stands."""
        self.replacements: dict[int, Replacement] = {}
        self._source_now: Source | None = None
        self._elaborated: list[Reply] = []
        """What Lean said of each command as it is written."""
        self._replaced: tuple[int, Reply] | None = None

    def walk(self) -> Iterator[Command]:
        """From the top, with nothing replaced. May raise `RequestError`, if a command is beyond the limits.

        What an earlier walk has elaborated before its first replacement is not elaborated again.
        """
        if self._source_now and self.replacements:
            self._go_back(self._source_now, min(self.replacements))
        self.position, self.replacements, self._replaced = 0, {}, None
        self._arrive(self._here())
        while not (command := self.command).is_end:
            yield command
            source = self._here()
            self.position += 1
            if self._replaced:
                self._go_back(source, self.position)
                source.replace_last(*self._replaced)
            self._arrive(source)

    @property
    def command(self) -> Command:
        return self._here().commands[self.position]

    @property
    def errors(self) -> list[tuple[int, str]]:
        """Of the command at which it stands, before that is replaced."""
        return [] if self.command.is_end else self._elaborated[self.position]["errors"]

    def text_of(self, position: int) -> str:
        """Of a command that the last walk has passed."""
        command = self._here().commands[position]
        return self.data[command.start : command.stop].decode()

    def replace(self, replacement: Replacement) -> Reply:
        """Have Lean check it, and go on from it if Lean's reply has a `next` place. Raises `RequestError`."""
        source = self._here()
        place, reply = self._request_replacement(source, self.position, replacement)
        if "next" in reply:
            if self._replaced:
                source.worker.free(self._replaced[0])
            self._replaced, self.replacements[self.position] = (place, reply), replacement
        return reply

    def context_at(self, position: int, text: bytes | None = None) -> ProofContext:
        """Around a byte of the command at which it stands, or of another `text` for that."""
        command = self.command
        text = self.data[command.start : command.stop] if text is None else text
        value = command.declaration.value_start if command.declaration else None
        value = min(value - command.start, position) if value is not None else position
        start = max(value, position - _EARLIER_PROOF_BYTES)
        earlier = text[start:position].decode(errors="ignore")
        earlier = _BY.sub("", earlier) if start == value else earlier.partition("\n")[2]
        earlier = textwrap.dedent(earlier.rstrip()).strip()
        declaration, header = text[:value].decode() + ":= by", self._here().short_header(command)
        return ProofContext(command.name_in(self.path.name), header, declaration, (earlier,) if earlier else ())

    def unload(self) -> None:
        super().unload()
        if self._source_now:
            self._source_now.close()
        self._source_now = None

    def locate(self, theorem: Theorem) -> tuple[Source, Command]:
        return self._here(), self.command

    def _here(self) -> Source:
        worker = self.worker()
        if self._source_now is None or self._source_now.worker is not worker:
            source = self.open_text(self.data.decode(), str(self.path), self.module, is_trusted=True)
            self._elaborated = []
            for position in range(self.position):
                self._elaborated.append(source.elaborate_last())
                if replacement := self.replacements.get(position):
                    source.replace_last(*self._request_replacement(source, position, replacement))
            self._arrive(source)
            if replacement := self.replacements.get(self.position):
                self._replaced = self._request_replacement(source, self.position, replacement)
            self._source_now = source
        return self._source_now

    def _arrive(self, source: Source) -> None:
        self._replaced = None
        if self.position == len(self._elaborated) and not source.commands[-1].is_end:
            self._elaborated.append(source.elaborate_last())

    def _go_back(self, source: Source, position: int) -> None:
        """Forget the elaboration of this command and of all after it."""
        source.drop_commands(position + 1)
        del self._elaborated[position:]

    def _request_replacement(self, source: Source, position: int, replacement: Replacement) -> tuple[int, Reply]:
        command, following = source.commands[position : position + 2]
        # With the next command in sight, a proof that would swallow some of it shows.
        tail = source.text(command.stop, len(self.data) if following.is_end else following.stop)
        fields = vars(replacement) | {"place": command.place, "next": following.place, "text": replacement.text + tail}
        return source.worker.request(replacement.op, self.load_timeout, **fields)
