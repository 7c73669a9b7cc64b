"""What became of each command that has an error."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from hier_peft.lean.questions import Counterexample


class RepairStatus(StrEnum):
    MENDED = "mended"
    OPEN = "open"
    FALSE = "false"
    NOT_A_PROOF = "not_a_proof"


class LeanError(NamedTuple):
    """Lines count from 1 and columns from 0, as in Lean, in the file before the repair."""

    line: int
    column: int
    message: str


@dataclass
class Broken:
    """A command with errors."""

    file: str
    line: int
    declaration: str
    errors: list[LeanError]
    status: RepairStatus = RepairStatus.NOT_A_PROOF
    reason: str | None = None
    """Why it is left."""
    changes: list[str] = field(default_factory=list)
    """What was done, in words. In a proof that is left, these mend the errors before `step`, and are not written."""
    old: str = ""
    new: str | None = None
    """The command's text, before and with the `changes`."""
    step: str | None = None
    goal: str | None = None
    step_error: str | None = None
    """In a proof that is left: the step that still fails, what it has to prove, and what Lean says of it."""
    counterexample: Counterexample | None = None
    rests_on: list[str] = field(default_factory=list)
    """The declarations with a `sorry` or a broken proof that the mended proof needs."""
    seconds: float = 0.0
    """What it took of its time limit."""

    @property
    def is_mended(self) -> bool:
        return self.status == RepairStatus.MENDED

    def leave(self, reason: str) -> None:
        self.status, self.reason, self.rests_on = RepairStatus.OPEN, reason, []
