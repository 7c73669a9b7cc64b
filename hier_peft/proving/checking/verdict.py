"""Lean's verdict on one whole answer."""

import contextlib
from dataclasses import dataclass, field
from typing import NamedTuple

from hier_peft.common.errors import HierPeftError
from hier_peft.data.prompts.answers import with_first_line_aligned
from hier_peft.lean import Failure, Lean, Proved, Statement, TheoremError
from hier_peft.lean.results import CUT, FailureKind
from hier_peft.proving.search.result import UNPOSED, Ending

FAILURES = (*(kind.value for kind in FailureKind), *(ending.value for ending in UNPOSED))
"""All that a verdict's `failure` can be."""
_TRIES_ALONE = 2
_MISREAD = (FailureKind.SYNTAX, FailureKind.ERROR)


class Answer(NamedTuple):
    theorem: Statement
    code: tuple[str, ...]
    """What `code_in_answer` gives."""
    is_cut: bool = False
    """Whether it stopped at its limit of tokens, and so is no proof whatever it holds."""


@dataclass(frozen=True)
class Verdict:
    """What Lean has made of an answer. In an `if`, only one that is proved is true.

    Args:
        proved: Whether the answer proves the row's statement.
        proof: The steps of that proof.
        failure: Otherwise, the kind of failure, such as `error`, `syntax` or `other_statement`.
        message: Why it failed, in Lean's words if Lean has any.
        code: If the failure has a place: the text that Lean has read, which is the theorem with the answer's proof.
        line: Where in `code` the first error, or else the first `sorry`, begins. Lines count from 1.
        column: Its column, in characters from 0.
        end_line: The line on which it ends.
        end_column: The column after its end.
        goals: The goals that are open at that error, or at each `sorry`.

    Example:
        >>> bool(hier_peft.Verdict(failure="syntax", message="unknown tactic"))
        False
    """

    proved: bool = False
    proof: tuple[str, ...] = ()
    failure: str | None = None
    message: str | None = None
    code: str | None = field(default=None, repr=False)
    line: int | None = None
    column: int | None = None
    end_line: int | None = None
    end_column: int | None = None
    goals: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.proved

    @property
    def is_unposed(self) -> bool:
        """Whether the fault is the statement's, so that no answer could be a proof."""
        return self.failure in UNPOSED


def verdict_on(answer: Answer, lean: Lean, timeout: float) -> Verdict:
    """It counts only if `lean.machine_faults` is empty afterwards."""
    theorem = answer.theorem
    lean.machine_faults.clear()
    try:
        outcome = CUT if answer.is_cut else _check(theorem, answer.code, lean, timeout)
        if isinstance(outcome, Failure) and outcome.site is None and (lean.pid or answer.is_cut):
            lean.pose(theorem)  # The fault may be the statement's.
    except TheoremError as error:
        return Verdict(failure=Ending.of(error).value, message=str(error).removeprefix(f"{theorem.name}: "))
    finally:
        lean.release(theorem)
    if isinstance(outcome, Failure):
        return Verdict(
            failure=outcome.kind.value, message=outcome.message, **vars(outcome.site) if outcome.site else {}
        )
    return Verdict(proved=True, proof=outcome.tactics)


def verdict_in_new_process(answer: Answer, lean: Lean, timeout: float, memory_limit: int) -> Verdict:
    """For a time when no other process works. If memory runs out that was free before the answer, that is to blame."""
    for _ in range(_TRIES_ALONE):
        lean.close()
        lean.machine_faults.clear()
        with contextlib.suppress(TheoremError):
            lean.pose(answer.theorem)
        has_room = not lean.machine_faults and lean.memory_mb() < memory_limit / 2
        verdict = verdict_on(answer, lean, timeout)
        is_greedy = verdict.failure == FailureKind.MEMORY or "out of memory" in str(verdict.message)
        if not lean.machine_faults or (has_room and is_greedy):
            return verdict
    raise HierPeftError(
        f"The machine kept an answer to {answer.theorem.name} from being judged: "
        f"{lean.machine_faults[-1].rstrip('.')}. If memory was short, raise memory_limit or use fewer workers."
    )


def _check(theorem: Statement, code: tuple[str, ...], lean: Lean, timeout: float) -> Proved | Failure:
    lean.prepare(theorem, "".join(code))
    outcome = lean.check_answer(theorem, code, timeout)
    if isinstance(outcome, Failure) and outcome.kind in _MISREAD and (aligned := with_first_line_aligned(code[-1])):
        other = lean.check_answer(theorem, (*code[:-1], aligned), timeout)
        return other if isinstance(other, Proved) else max(outcome, other, key=_how_far)
    return outcome


def _how_far(failure: Failure) -> tuple[bool, int]:
    """Of two readings of an answer, the one that Lean gets further with has the error that helps."""
    return failure.kind != FailureKind.SYNTAX, failure.site.end_line if failure.site else 0
