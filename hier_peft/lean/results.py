"""What Lean answers. All are plain values: they stay valid after a restart, and in any other `Lean`."""

from collections.abc import Mapping
from dataclasses import InitVar, dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from hier_peft.common.errors import HierPeftError
from hier_peft.lean.theorems import Theorem

MAX_STATE_CHARS = 100_000


class Remark(NamedTuple):
    """A warning or a suggestion, with the bytes of the tactic that it is about."""

    is_warning: bool
    text: str
    range: tuple[int, int]


@dataclass(frozen=True)
class ProofState:
    """The open goals of `theorem` after `tactics`. `block` is 0 unless this is a `by` block nested in its proof."""

    theorem: Theorem = field(repr=False)
    tactics: tuple[str, ...]
    goals: tuple[str, ...]
    block: int = 0
    remarks: tuple[Remark, ...] = field(default=(), compare=False, repr=False)
    """What Lean said of the last tactic."""

    @property
    def text(self) -> str:
        """The goals as Lean prints them, and as `hier-peft extract` records them."""
        return join_goals(self.goals)


def join_goals(goals: tuple[str, ...] | list[str]) -> str:
    return "\n\n".join(goals)


@dataclass(frozen=True)
class Closed:
    """Tactics that leave no goal. For a part of a larger proof, no more is known until the whole is checked."""

    tactics: tuple[str, ...]


@dataclass(frozen=True)
class Proved(Closed):
    """A proof that passed the final check. `source` is a whole file for stock `lean`, ending in `declaration`."""

    declaration: str
    source: str = field(repr=False)
    reply: InitVar[Mapping[str, Any]]

    def __post_init__(self, reply: Mapping[str, Any]) -> None:
        require_passed(reply)


def require_passed(reply: Mapping[str, Any]) -> None:
    """Nothing is called proved but on the word of the function `gate` of our Lean program."""
    if reply.get("gate") != "passed":
        raise ValueError("Only a reply of Lean's gate makes a proof.")


class FailureKind(StrEnum):
    SYNTAX = "syntax"
    ERROR = "error"
    REFUSED = "refused"
    UNSOUND = "unsound"
    TIMEOUT = "timeout"
    MEMORY = "memory"
    CRASH = "crash"
    TOO_LARGE = "too_large"
    OTHER_STATEMENT = "other_statement"
    CUT = "cut"
    """The reply reached its limit of tokens, and what there is of it is no proof."""


@dataclass(frozen=True)
class Site:
    """A stretch of `code`, counted as in Lean's messages, and the goals that are open there."""

    code: str
    line: int
    column: int
    end_line: int
    end_column: int
    goals: tuple[str, ...]


@dataclass(frozen=True)
class Failure:
    """A tactic or a proof that did not work. Every state is still usable. In an `if`, it is false."""

    kind: FailureKind
    message: str
    site: Site | None = field(default=None, compare=False, repr=False)
    """For a final check: where its first error is, or else its first `sorry`."""

    def __bool__(self) -> bool:
        return False


CUT = Failure(FailureKind.CUT, "the reply was cut at its limit of tokens")


class TheoremError(HierPeftError):
    """One theorem cannot be posed, as when its statement does not elaborate. Others may be fine."""


class NotATheoremError(TheoremError):
    """The declaration's type is not a proposition."""


class RestsOnSorryError(TheoremError):
    """The statement is about a definition with a `sorry`, so no proof of it can pass the axiom check."""
