"""`WalkingLean`: go through a file command by command, and put other texts in place of some."""

import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from hier_peft.data.prompts.examples import ProofContext
from hier_peft.lean.client import Lean
from hier_peft.lean.index.outline import outline_of
from hier_peft.lean.index.scope import Searchable
from hier_peft.lean.source import Command, Source
from hier_peft.lean.steps import record_last
from hier_peft.lean.theorems import Theorem
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.toolchain.modules import Module
from hier_peft.lean.worker import Reply, RequestError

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
        self._outlines: dict[int, Searchable] = {}
        """By their numbers, of the commands whose steps have been read."""
        self.stops_after: int | None = None
        """A line. A walk ends before the first command that starts below it."""
        self.seconds_loading = 0.0

    def change_text(self, text: str) -> None:
        """The commands above the first that differs stay elaborated."""
        if (data := text.encode()) == self.data:
            return
        self._rewind()
        self.data, source = data, self._source_now
        is_kept = False
        with suppress(RequestError):
            is_kept = bool(source and source.worker is self.worker() and source.change_text(text, len(data) + 1))
        if source and is_kept:
            self._go_back(source, len(source.commands) - 1)
        else:
            self.unload()

    def walk(self) -> Iterator[Command]:
        """From the top, with nothing replaced. May raise `RequestError`, if a command is beyond the limits.

        What an earlier walk has elaborated before its first replacement is not elaborated again.
        """
        self._rewind()
        while not (command := self.command).is_end and command.line <= (self.stops_after or command.line):
            self._reach_command()
            yield command
            source = self._here()
            self.position += 1
            if self._replaced:
                self._go_back(source, self.position)
                source.replace_last(*self._replaced)
            self._replaced = None

    @property
    def command(self) -> Command:
        return self._here().commands[self.position]

    @property
    def errors(self) -> list[tuple[int, str]]:
        """Of the command at which it stands, before that is replaced."""
        return [] if self.command.is_end else self._elaborated[self.position]["errors"]

    @property
    def last_line(self) -> int:
        """Of the command at which it stands."""
        command = self.command
        return command.line + self.data.count(b"\n", command.start, command.stop)

    def steps_above(self, seconds: float) -> tuple[Searchable, bool]:
        """Of the commands before this one. For so long, more are read, the nearest first. Returns whether all were."""
        source, end = self._here(), self.clock() + seconds
        declarations = [position for position in range(self.position) if source.commands[position].declaration]
        for position in reversed(declarations):
            if position not in self._outlines and (left := end - self.clock()) > 0:
                again = source.at(source.commands[position])
                again.timeout = min(left, again.timeout)
                with suppress(RequestError):
                    self._outlines[position] = Searchable.of(outline_of(again, record_last(again, with_outline=True)))
                    again.drop_commands(1)
        read = [self._outlines[position] for position in declarations if position in self._outlines]
        return Searchable.joined(read), len(read) == len(declarations)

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
        self._source_now, self._outlines = None, {}

    def locate(self, theorem: Theorem) -> tuple[Source, Command]:
        return self._here(), self.command

    def _reach_command(self) -> None:
        self._arrive(self._here())

    def _rewind(self) -> None:
        if source := self._source_now:
            if self._replaced:
                source.worker.free(self._replaced[0])
            if passed := [position for position in self.replacements if position < self.position]:
                self._go_back(source, min(passed))
        self.position, self.replacements, self._replaced = 0, {}, None
        self.release_all()

    def _here(self) -> Source:
        worker = self.worker()
        if self._source_now is None or self._source_now.worker is not worker:
            start, self._elaborated, self._replaced = self.clock(), [], None
            source = self.open_text(self.data.decode(), str(self.path), self.module, is_trusted=True)
            self.seconds_loading = self.clock() - start
            try:
                self._catch_up(source)
            except RequestError:
                source.close()
                raise
            self._source_now = source
        return self._source_now

    def _catch_up(self, source: Source) -> None:
        """In a new process."""
        for position in range(self.position):
            self._elaborated.append(self._elaborate(source, position))
            if replacement := self.replacements.get(position):
                source.replace_last(*self._request_replacement(source, position, replacement))
        self._arrive(source)
        if replacement := self.replacements.get(self.position):
            self._replaced = self._request_replacement(source, self.position, replacement)

    def _arrive(self, source: Source) -> None:
        if self.position == len(self._elaborated) and not source.commands[-1].is_end:
            start = self.clock()
            self._elaborated.append(self._elaborate(source, self.position))
            self.seconds_loading += self.clock() - start

    def _elaborate(self, source: Source, position: int) -> Reply:
        return source.elaborate_last()

    def _go_back(self, source: Source, position: int) -> None:
        """Forget the elaboration of this command and of all after it."""
        source.drop_commands(position + 1)
        del self._elaborated[position:], source.errors[source.commands[position].earlier_errors :]
        self._outlines = {number: outline for number, outline in self._outlines.items() if number < position}

    def _request_replacement(self, source: Source, position: int, replacement: Replacement) -> tuple[int, Reply]:
        command, following = source.commands[position : position + 2]
        # With the next command in sight, a proof that would swallow some of it shows.
        tail = source.text(command.stop, len(self.data) if following.is_end else following.stop)
        fields = vars(replacement) | {"place": command.place, "next": following.place, "text": replacement.text + tail}
        return source.worker.request(replacement.op, self.load_timeout, **fields)
