"""`BrokenLean`: walk through a file, pause at the proofs of a command with errors, and check what is to replace it."""

import re
from dataclasses import dataclass, field

from hier_peft.lean.drafts import Fault
from hier_peft.lean.excerpts import column_of
from hier_peft.lean.results import ProofState
from hier_peft.lean.syntax_tree import Node
from hier_peft.lean.theorems import FileTheorem, Theorem
from hier_peft.proving.filling.walk import Replacement, WalkingLean

_COMMENT = re.compile(rb" *--.*")


@dataclass(frozen=True)
class BrokenGoal(FileTheorem):
    """What the proof that follows the byte `after` of a command's `text` has to prove."""

    text: str = field(default="", repr=False)
    after: int = 0


@dataclass(frozen=True)
class Mend(Replacement):
    """The proofs after the bytes `news` stand in place of those after `olds` in the `old` text."""

    op = "mend"
    old: str
    olds: list[int]
    news: list[int]
    trusts_compiler: bool


@dataclass(frozen=True)
class StandIn(Replacement):
    """What later commands see of one that is left broken. It is neither checked nor written."""

    op = "stand_in"


class BrokenLean(WalkingLean):
    """A command's text starts with spaces up to its column, since Lean's syntax depends on columns."""

    @property
    def offset(self) -> int:
        """From a byte of the command's text to that of the file."""
        return self.command.start - column_of(self.data, self.command.start)

    @property
    def text(self) -> str:
        """With a comment that ends its last line, which a change to that line must not take for another step's."""
        command = self.command
        comment = _COMMENT.match(self.data, command.stop)
        stop = comment.end() if comment else command.stop
        return " " * (command.start - self.offset) + self.data[command.start : stop].decode()

    @property
    def faults(self) -> list[Fault]:
        """The command's errors, in its text."""
        faults = map(Fault.read, self._elaborated[self.position]["faults"])
        return [Fault(start - self.offset, stop - self.offset, message) for start, stop, message in faults]

    @property
    def declared(self) -> set[str]:
        """The constants of a command with errors, as it is written or as its stand-in has them."""
        replies = (self._elaborated[self.position], self._replaced[1] if self._replaced else {})
        return {name for reply in replies for name in reply.get("declared", ())}

    def tree_of(self, text: str) -> Node:
        """Raises `RequestError`, as do the next two."""
        _, reply = self._here().worker.request("tree", self.load_timeout, place=self.command.place, text=text)
        return Node.read(reply["tree"], text.encode())

    def pose_proof(self, text: str, after: int) -> tuple[ProofState, list[Fault]]:
        """With the errors that the command has without that proof."""
        goal = BrokenGoal(self.command.name_in(self.path.name), str(self.path), self.command.line, (), text, after)
        handle, reply = self._here().worker.request(
            "pose_broken", self.load_timeout, place=self.command.place, text=text, after=after
        )
        self._keep((goal, 0, ()), handle)
        return ProofState(goal, (), tuple(reply["goals"])), list(map(Fault.read, reply["faults"]))

    def faults_with(self, stand_in: StandIn) -> list[Fault]:
        return list(map(Fault.read, self.replace(stand_in)["faults"]))

    def _pose(self, theorem: Theorem, block: int) -> ProofState:
        if isinstance(theorem, BrokenGoal):
            return self.pose_proof(theorem.text, theorem.after)[0]
        return super()._pose(theorem, block)
