"""`HoleLean`: walk through a file, search each `sorry` where it stands, and check what is to replace it."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hier_peft.common.files import digest
from hier_peft.data.prompts.examples import ProofContext
from hier_peft.lean import drafts
from hier_peft.lean.results import Failure, ProofState, require_passed
from hier_peft.lean.source import Source
from hier_peft.lean.theorems import FileTheorem, Theorem
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.toolchain.modules import Module
from hier_peft.lean.worker import Reply, RequestError
from hier_peft.proving.filling.walk import Replacement, WalkingLean


@dataclass(frozen=True)
class HoleGoal(FileTheorem):
    """What a hole has to prove, as a theorem for a search. `visit` numbers it among its command's."""

    start: int = 0
    visit: int = 0
    text: str = ""
    owner: str = ""
    """The name by which other proofs cite its declaration. An `example` has none."""
    identity: str = field(default="", compare=False)
    """It tells the hole from others with the same goal, and stays when the text around it changes."""


Hole = drafts.Hole[HoleGoal]


@dataclass(frozen=True)
class Filling(Replacement):
    """A command's text with proofs in it. Each of `parts` says where one stands, and in place of which hole."""

    op = "fill"
    parts: list[dict[str, Any]]
    trusts_compiler: bool = False


class HoleLean(WalkingLean):
    def __init__(self, toolchain: Toolchain, path: Path, text: str, module: Module, **limits: Any) -> None:
        super().__init__(toolchain, path, text, module, **limits)
        self._filled_shapes: dict[int, int] = {}
        self._has_visits = False

    def holes(self) -> list[Hole]:
        reply, command = self._visit(), self.command
        lines, line, counted = {}, command.line, command.start
        for start in (found["range"][0] for found in reply["holes"]):
            line, counted = line + self.data.count(b"\n", counted, start), start
            lines[start] = line
        keyword, file = command.declaration and command.declaration.keyword, str(self.path.absolute())
        opening, counts = self.text_of(self.position).partition(":=")[0], Counter[str]()
        twins = self.data.count(opening.encode(), 0, command.start)

        def goal_for(start: int, visit: int, text: str, owner: str) -> HoleGoal:
            name = owner if keyword == "mutual" else command.name_in(self.path.name)
            identity = digest(opening, twins, counts[text])
            counts[text] += 1
            return HoleGoal(
                name, file, lines[start], (), start, visit, text, "" if keyword == "example" else owner, identity
            )

        holes = drafts.holes_in(reply, goal_for)
        for hole in holes:
            hole.line = lines[hole.start]
        return holes

    def context_of(self, hole: Hole) -> ProofContext:
        return self.context_at(hole.start - self.command.start)

    def fill(self, filling: Replacement) -> dict[int, list[str]] | Failure:
        """Check the command with proofs in it, to go on from if it passes.

        Returns the numbers of the parts that rest on a hole, each with the declarations that have those holes.
        """
        try:
            reply = self.replace(filling)
        except RequestError as error:
            return error.as_failure()
        require_passed(reply)
        self._filled_shapes[self.position] = reply["shape"]
        return dict(reply["resting"])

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
            if after[position] != (self._filled_shapes if position in self.replacements else before)[position]:
                return command.line
        return None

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

    def _arrive(self, source: Source) -> None:
        super()._arrive(source)
        self._has_visits = False
