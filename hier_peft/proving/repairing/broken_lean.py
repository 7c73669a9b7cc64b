"""`BrokenLean`: walk through a file, pause at the proofs of a command with errors, and check what is to replace it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hier_peft.lean.drafts import Fault
from hier_peft.lean.excerpts import column_of, past_comment
from hier_peft.lean.results import ProofState
from hier_peft.lean.source import Command, Source
from hier_peft.lean.syntax_tree import Node
from hier_peft.lean.theorems import FileTheorem, Theorem
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.toolchain.modules import Module
from hier_peft.lean.worker import Reply, RequestError
from hier_peft.proving.filling.walk import Replacement, WalkingLean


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

    def __init__(self, toolchain: Toolchain, path: Path, text: str, module: Module, **limits: Any) -> None:
        super().__init__(toolchain, path, text, module, **limits)
        self._runaways: dict[str, str] = {}
        """By their texts, the declarations that go over Lean's limit of time or memory, each with the cause."""

    @property
    def is_runaway(self) -> bool:
        """If so, Lean has gone on from `with_sorry` in place of the command."""
        return self.text_of(self.position) in self._runaways

    def with_sorry(self, command: Command) -> str:
        """Empty unless it is one declaration with a value."""
        value = command.declaration and command.declaration.value_start
        return f"{self.data[command.start : value].decode()}:= sorry" if value else ""

    @property
    def offset(self) -> int:
        """From a byte of the command's text to that of the file."""
        return self.command.start - column_of(self.data, self.command.start)

    @property
    def text(self) -> str:
        """With a comment that ends its last line, which a change to that line must not take for another step's."""
        command = self.command
        stop = past_comment(self.data, command.stop)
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
        self._states.keep((goal, 0, ()), self._here().worker, handle)
        return ProofState(goal, (), tuple(reply["goals"])), list(map(Fault.read, reply["faults"]))

    def faults_with(self, stand_in: StandIn) -> list[Fault]:
        return list(map(Fault.read, self.replace(stand_in)["faults"]))

    def _reach_command(self) -> None:
        command = self.command
        for is_fresh in (False, True):
            faults = len(self.machine_faults)
            try:
                return super()._reach_command()
            except RequestError as error:
                if error.kind not in ("memory", "timeout") or self.process.is_late() or not self.with_sorry(command):
                    raise
                if is_fresh or len(self.machine_faults) == faults:  # Else earlier searches may have taken the memory.
                    self._runaways[self.data[command.start : command.stop].decode()] = str(error)
        return super()._reach_command()

    def _elaborate(self, source: Source, position: int) -> Reply:
        command = source.commands[-1]
        if (cause := self._runaways.get(source.text(command.start, command.stop))) is None:
            return source.elaborate_last()
        fault = {"range": [command.start, command.stop], "message": cause}
        return source.pass_last(self.with_sorry(command)) | {"errors": [(command.line, cause)], "faults": [fault]}

    def _pose(self, theorem: Theorem, block: int) -> ProofState:
        if isinstance(theorem, BrokenGoal):
            return self.pose_proof(theorem.text, theorem.after)[0]
        return super()._pose(theorem, block)
