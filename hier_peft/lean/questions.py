"""What Lean can tell of a state's first goal, beside its text."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from hier_peft.common.lean_text.goals import first_goal
from hier_peft.common.settings import checked
from hier_peft.lean.client import Lean
from hier_peft.lean.facts import Fit, Fits
from hier_peft.lean.index.outline import Lemma
from hier_peft.lean.results import Failure, FailureKind, ProofState, require_passed
from hier_peft.lean.worker import RequestError

_SECONDS_FOR_FITS = 2.0
_SECONDS_TO_REFUTE = 1.5
"""Lean stops by itself long before, unless the kernel is lost in one evaluation."""


@dataclass(frozen=True)
class Counterexample:
    """The gate has accepted a proof that `goal` fails when its variables have these `values`."""

    goal: str
    values: dict[str, str]


def index_theorems(lean: Lean, state: ProofState) -> None:
    """For `fits_of`. It takes seconds, once a process."""
    with contextlib.suppress(RequestError):
        lean.ask("shelve", state, lean.load_timeout)


def fits_of(lean: Lean, state: ProofState, hints: Sequence[str] = ()) -> tuple[Fit, ...]:
    """The hypotheses, rules and lemmas that may be of use, each kind with the most relevant first."""
    with contextlib.suppress(RequestError):
        return checked("Lean's reply", Fits, lean.ask("fits", state, _SECONDS_FOR_FITS, hints=hints)).fits
    return ()


def likely_lemmas(lean: Lean, state: ProofState, mentions: Sequence[str]) -> list[Lemma]:
    """With their statements. `mentions` are the constants of the goal."""
    with contextlib.suppress(RequestError):
        return [Lemma(0, **one) for one in lean.ask("lemmas", state, lean.load_timeout, mentions=mentions)["lemmas"]]
    return []


def stamp_of(lean: Lean, state: ProofState) -> str:
    """Of what its file has for the goal. While that stays the same, so would the outcome of a search."""
    with contextlib.suppress(RequestError):
        return str(lean.ask("stamp", state, lean.check_timeout)["stamp"])
    return ""


def cited_holes(lean: Lean, state: ProofState) -> list[str] | Failure:
    """The declarations with a `sorry` on which the tactics that lead to a state rest, and its theorem does not."""
    try:
        return list(lean.ask("cited_holes", state, lean.check_timeout)["names"])
    except RequestError as error:
        return error.as_failure()


def resting_on(unwanted: Collection[str]) -> Failure:
    """Of a proof that cites these declarations, which have a `sorry`."""
    return Failure(FailureKind.UNSOUND, f"the proof rests on `{min(unwanted)}`, which has no proof")


def stated_holes(lean: Lean, state: ProofState) -> list[str]:
    """The declarations with a `sorry` on which the goal itself rests."""
    with contextlib.suppress(RequestError):
        return list(lean.ask("stated_holes", state, lean.check_timeout)["names"])
    return []


def names_like(lean: Lean, state: ProofState, missing: str, count: int) -> list[str]:
    """Those of the constants whose names are most like one that Lean does not know."""
    with contextlib.suppress(RequestError):
        return list(lean.ask("names_like", state, lean.check_timeout, text=missing, count=count)["names"])
    return []


def counterexample_to(lean: Lean, state: ProofState) -> Counterexample | None:
    try:
        reply = lean.ask("refute", state, _SECONDS_TO_REFUTE)
    except RequestError:
        return None
    require_passed(reply)
    values: dict[str, str] = {}
    for name, value in reply["values"]:
        while name in values:  # A bound variable may have a local's name.
            name += "'"
        values[name] = value
    return Counterexample(first_goal(state.text), values)


def yields_to_bv_decide(lean: Lean, state: ProofState, timeout: float) -> bool:
    """A search refuses that tactic, since it runs a solver and its proofs trust the compiler."""
    with contextlib.suppress(RequestError):
        return not lean.ask("bv_decide", state, timeout)["goals"]
    return False
