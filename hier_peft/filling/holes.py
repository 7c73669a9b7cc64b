"""`HoleLean`: walk through a file, search each `sorry` where it stands, and check what is to replace it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hier_peft.lean.client import Lean
from hier_peft.lean.results import Failure, ProofState, Proved
from hier_peft.lean.source import Command, Source
from hier_peft.lean.theorems import FileTheorem, Theorem
from hier_peft.lean.worker import Reply, RequestError
from hier_peft.toolchain.finding import Toolchain


@dataclass(frozen=True)
class HoleGoal(FileTheorem):
    """What a hole has to prove, as a theorem for a search. `visit` numbers it among its command's."""

    start: int = 0
    visit: int = 0
    text: str = ""


@dataclass
class Hole:
    """`start` and `stop` count bytes. Under `<;>` or `all_goals` one hole has several goals."""

    start: int
    stop: int
    line: int
    is_term: bool
    is_aligned: bool
    """Whether further lines in its column would be further tactics."""
    goals: list[HoleGoal] = field(default_factory=list)
    is_data: bool = False
    has_other_goals: bool = False


@dataclass(frozen=True)
class Filling:
    """A command's text with proofs in it. Each of `parts` says where one stands, and in place of which hole."""

    text: str
    parts: list[dict[str, Any]]


class HoleLean(Lean):
    """It stands at one command at a time, after all earlier ones as they were filled. A crash loses none of that."""

    def __init__(self, toolchain: Toolchain, path: Path, text: str, **limits: Any) -> None:
        super().__init__(toolchain, **limits)
        self.path, self.data = path, text.encode()
        self.position = 0
        """The number of the command at which it stands."""
        self.fillings: dict[int, Filling] = {}
        self.errors: list[tuple[int, str]] = []
        """Of that command, before it is filled."""
        self.check_in_place: Callable[[Sequence[str]], Failure | None] | None = None
        """If set, it judges each proof that a search finds. Otherwise that waits for `fill`."""
        self._module = toolchain.module_of(path)
        self._source_now: Source | None = None
        self._filled: tuple[int, Reply] | None = None
        self._filled_shapes: dict[int, int] = {}
        self._has_visits = False

    def walk(self) -> Iterator[Command]:
        """From the top, with nothing filled. May raise `RequestError`, if a command is beyond the limits."""
        if self._source_now:
            self._source_now.close()
        self.position, self.fillings, self._source_now = 0, {}, None
        while not (command := self.command).is_end:
            yield command
            source = self._here()
            if self._filled:
                source.replace_last(*self._filled)
            self.position += 1
            self._arrive(source)

    @property
    def command(self) -> Command:
        return self._here().commands[self.position]

    @property
    def header(self) -> str:
        return self._here().short_header(self.command)

    def holes(self) -> list[Hole]:
        reply, command = self._visit(), self.command
        name, holes, line, counted = command.name_in(self.path.name), {}, command.line, command.start
        for found in reply["holes"]:
            start, stop = found["range"]
            line, counted = line + self.data.count(b"\n", counted, start), start
            holes[start] = Hole(start, stop, line, found["isTerm"], found["isAligned"])
        for number, visit in enumerate(reply["visits"]):
            if (hole := holes.get(visit["start"])) is None:
                continue
            hole.has_other_goals |= visit["has_other_goals"]
            hole.is_data |= visit["goals"] is None
            if visit["goals"] and all(goal.text != visit["goals"][0] for goal in hole.goals):
                hole.goals.append(
                    HoleGoal(name, str(self.path.absolute()), hole.line, (), hole.start, number, visit["goals"][0])
                )
        return list(holes.values())

    def fill(self, filling: Filling) -> list[int] | Failure:
        """Check the command with proofs in it, to go on from if it passes. Returns the parts that rest on a hole."""
        source = self._here()
        try:
            filled = self._request_fill(source, self.position, filling)
        except RequestError as error:
            return error.as_failure()
        if self._filled:
            source.worker.free(self._filled[0])
        self._filled, self.fillings[self.position] = filled, filling
        return filled[1]["resting"]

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

    def check(self, theorem: Theorem, proof: str | Sequence[str], timeout: float | None = None) -> Proved | Failure:
        tactics = (proof,) if isinstance(proof, str) else tuple(proof)
        return (self.check_in_place and self.check_in_place(tactics)) or Proved(tactics, "", "")

    def locate(self, theorem: Theorem) -> tuple[Source, Command]:
        return self._here(), self.command

    def _pose(self, theorem: Theorem, block: int) -> ProofState:
        assert isinstance(theorem, HoleGoal)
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
            source = self.open_text(self.data.decode(), str(self.path), *self._module, is_trusted=True)
            for position in range(self.position):
                source.elaborate_last()
                if filling := self.fillings.get(position):
                    source.replace_last(*self._request_fill(source, position, filling))
            self._arrive(source)
            if filling := self.fillings.get(self.position):
                self._filled = self._request_fill(source, self.position, filling)
            self._source_now = source
        return self._source_now

    def _arrive(self, source: Source) -> None:
        self._filled, self._has_visits = None, False
        self.errors = [] if source.commands[-1].is_end else source.elaborate_last()["errors"]

    def _request_fill(self, source: Source, position: int, filling: Filling) -> tuple[int, Reply]:
        command, following = source.commands[position : position + 2]
        # With the next command in sight, a proof that would swallow some of it shows.
        tail = source.text(command.stop, len(self.data) if following.is_end else following.stop)
        fields = {"place": command.place, "next": following.place, "text": filling.text + tail, "parts": filling.parts}
        place, reply = source.worker.request("fill", self.load_timeout, **fields)
        self._filled_shapes[position] = reply["shape"]
        return place, reply
