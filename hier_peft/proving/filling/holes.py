"""`HoleLean`: walk through a file, search each `sorry` where it stands, and check what is to replace it."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hier_peft.data.prompts.examples import ProofContext
from hier_peft.lean import sketches
from hier_peft.lean.client import Lean
from hier_peft.lean.results import Failure, ProofState, require_passed
from hier_peft.lean.source import Command, Source
from hier_peft.lean.theorems import FileTheorem, Theorem
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.toolchain.modules import Module
from hier_peft.lean.worker import Reply, RequestError

_EARLIER_PROOF_BYTES = 2000
_BY = re.compile(r"\A:=(?:\s*by\b)?")


@dataclass(frozen=True)
class HoleGoal(FileTheorem):
    """What a hole has to prove, as a theorem for a search. `visit` numbers it among its command's."""

    start: int = 0
    visit: int = 0
    text: str = ""
    owner: str = ""
    """The name by which other proofs cite its declaration. An `example` has none."""


Hole = sketches.Hole[HoleGoal]


@dataclass(frozen=True)
class Filling:
    """A command's text with proofs in it. Each of `parts` says where one stands, and in place of which hole."""

    text: str
    parts: list[dict[str, Any]]
    trusts_compiler: bool = False


class HoleLean(Lean):
    """It stands at one command at a time, after all earlier ones as they were filled. A crash loses none of that."""

    def __init__(self, toolchain: Toolchain, path: Path, text: str, module: Module, **limits: Any) -> None:
        super().__init__(toolchain, **limits)
        self.path, self.data, self._module = path, text.encode(), module
        self.position = 0
        """The number of the command at which it stands."""
        self.fillings: dict[int, Filling] = {}
        self._source_now: Source | None = None
        self._errors: list[list[tuple[int, str]]] = []
        """Those of each command that has been elaborated, before it was filled."""
        self._filled: tuple[int, Reply] | None = None
        self._filled_shapes: dict[int, int] = {}
        self._has_visits = False

    def walk(self) -> Iterator[Command]:
        """From the top, with nothing filled. May raise `RequestError`, if a command is beyond the limits.

        What an earlier walk has elaborated before its first filling is not elaborated again.
        """
        if self._source_now and self.fillings:
            self._go_back(self._source_now, min(self.fillings))
        self.position, self.fillings, self._filled, self._has_visits = 0, {}, None, False
        self._arrive(self._here())
        while not (command := self.command).is_end:
            yield command
            source = self._here()
            self.position += 1
            if self._filled:
                self._go_back(source, self.position)
                source.replace_last(*self._filled)
            self._arrive(source)

    @property
    def command(self) -> Command:
        return self._here().commands[self.position]

    @property
    def errors(self) -> list[tuple[int, str]]:
        """Of the command at which it stands, before that is filled."""
        return [] if self.command.is_end else self._errors[self.position]

    def text_of(self, position: int) -> str:
        """Of a command that the last walk has passed."""
        command = self._here().commands[position]
        return self.data[command.start : command.stop].decode()

    def holes(self) -> list[Hole]:
        reply, command = self._visit(), self.command
        lines, line, counted = {}, command.line, command.start
        for start in (found["range"][0] for found in reply["holes"]):
            line, counted = line + self.data.count(b"\n", counted, start), start
            lines[start] = line
        keyword, file = command.declaration and command.declaration.keyword, str(self.path.absolute())

        def goal_for(start: int, visit: int, text: str, owner: str) -> HoleGoal:
            name = owner if keyword == "mutual" else command.name_in(self.path.name)
            return HoleGoal(name, file, lines[start], (), start, visit, text, "" if keyword == "example" else owner)

        holes = sketches.holes_in(reply, goal_for)
        for hole in holes:
            hole.line = lines[hole.start]
        return holes

    def context_of(self, hole: Hole) -> ProofContext:
        command = self.command
        value = command.declaration.value_start if command.declaration else None
        value = value if value is not None and value < hole.start else hole.start
        start = max(value, hole.start - _EARLIER_PROOF_BYTES)
        earlier = self.data[start : hole.start].decode(errors="ignore")
        earlier = _BY.sub("", earlier) if start == value else earlier.partition("\n")[2]
        earlier = textwrap.dedent(earlier.rstrip()).strip()
        declaration, header = self.data[command.start : value].decode() + ":= by", self._here().short_header(command)
        return ProofContext(command.name_in(self.path.name), header, declaration, (earlier,) if earlier else ())

    def fill(self, filling: Filling) -> dict[int, list[str]] | Failure:
        """Check the command with proofs in it, to go on from if it passes.

        Returns the numbers of the parts that rest on a hole, each with the declarations that have those holes.
        """
        source = self._here()
        try:
            filled = self._request_fill(source, self.position, filling)
        except RequestError as error:
            return error.as_failure()
        if self._filled:
            source.worker.free(self._filled[0])
        self._filled, self.fillings[self.position] = filled, filling
        return dict(filled[1]["resting"])

    def misread_line(self, text: str) -> int | None:
        """After a walk: the line of the first command that `text`, the file with the fillings in it, does not have
        exactly as it was checked.
        """
        source = self._here()
        places = [command.place for command in source.commands]
        before, after = (
            source.worker.request("shapes", self.load_timeout, places=places, text=version)[1]["shapes"]
            for version in (self.data.decode(), text)
        )
        for position, command in enumerate(source.commands):
            if after[position] != (self._filled_shapes if position in self.fillings else before)[position]:
                return command.line
        return None

    def unload(self) -> None:
        super().unload()
        if self._source_now:
            self._source_now.close()
        self._source_now = None

    def locate(self, theorem: Theorem) -> tuple[Source, Command]:
        return self._here(), self.command

    def _pose(self, theorem: Theorem, block: int) -> ProofState:
        if not isinstance(theorem, HoleGoal):
            return super()._pose(theorem, block)
        self._here()
        if not self._has_visits:
            self._visit()
        return self._new_state((theorem, block, ()), "hole", self.load_timeout, {"visit": theorem.visit})

    def _visit(self) -> Reply:
        reply = self._here().request("holes", self.command)
        self._has_visits = True
        return reply

    def _here(self) -> Source:
        worker = self.worker()
        if self._source_now is None or self._source_now.worker is not worker:
            source = self.open_text(self.data.decode(), str(self.path), self._module, is_trusted=True)
            self._errors = []
            for position in range(self.position):
                self._errors.append(source.elaborate_last()["errors"])
                if filling := self.fillings.get(position):
                    source.replace_last(*self._request_fill(source, position, filling))
            self._arrive(source)
            if filling := self.fillings.get(self.position):
                self._filled = self._request_fill(source, self.position, filling)
            self._source_now = source
        return self._source_now

    def _arrive(self, source: Source) -> None:
        self._filled, self._has_visits = None, False
        if self.position == len(self._errors) and not source.commands[-1].is_end:
            self._errors.append(source.elaborate_last()["errors"])

    def _go_back(self, source: Source, position: int) -> None:
        """Forget the elaboration of this command and of all after it."""
        source.drop_commands(position + 1)
        del self._errors[position:]

    def _request_fill(self, source: Source, position: int, filling: Filling) -> tuple[int, Reply]:
        command, following = source.commands[position : position + 2]
        # With the next command in sight, a proof that would swallow some of it shows.
        tail = source.text(command.stop, len(self.data) if following.is_end else following.stop)
        fields = {"place": command.place, "next": following.place, "text": filling.text + tail, "parts": filling.parts}
        place, reply = source.worker.request(
            "fill", self.load_timeout, trusts_compiler=filling.trusts_compiler, **fields
        )
        require_passed(reply)
        self._filled_shapes[position] = reply["shape"]
        return place, reply
