"""Tactics that reduce a goal to others, by the form of its conclusion or by a lemma."""

import re
from collections.abc import Iterator

from hier_peft.lean.facts import Fit
from hier_peft.proving.tactics.automation.goal import KnownGoal, Move, given

_COST_BY_KIND = {"hypothesis": 0.8, "rule": 0.9, "own": 1.2, "library": 1.8}
_LAST_BLANKS = re.compile(r"(?: _)+$")


def introduction(goal: KnownGoal) -> Iterator[Move]:
    if binders := goal.facts.binders:
        yield Move(0.0 if goal.facts.is_general else 0.6, f"intro {' '.join(binders)}")


def by_conclusion(goal: KnownGoal) -> Iterator[Move]:
    facts = goal.facts
    if facts.binders:
        return
    if facts.head == "Eq":
        yield from (
            Move(0.6, f"funext point{goal.count_earlier('funext') or ''}"),
            Move(1.6, "ext"),
            Move(1.8, "congr 1"),
        )
    elif facts.head == "Or":
        yield from (Move(1.2, "left"), Move(1.2, "right"))
    elif facts.head == "Exists":
        for rank, witness in enumerate(_witnesses(goal)):
            yield Move(1.2 + 0.15 * rank, f"refine ⟨{witness}, ?_⟩")
        yield Move(1.4, "apply Exists.intro")
    else:
        yield Move(0.6 if facts.head in ("And", "Iff") else 1.4, "constructor")


def _witnesses(goal: KnownGoal) -> list[str]:
    terms = list(goal.facts.witnesses)
    numbers = [one.name for one in goal.facts.splittable if one.type in ("Nat", "Int") and one.name in terms][::-1]
    literals = [term for term in terms if term.isdecimal() and term not in ("0", "1")]
    derived = [f"{number} + 1" for number in numbers[:2]] + [f"{number} - 1" for number in numbers[:2]]
    derived += [f"{number} / {literal}" for number in numbers[:2] for literal in literals[:1]]
    derived += [f"{larger} - {smaller}" for larger in numbers[:2] for smaller in numbers[:2] if larger != smaller]
    return list(dict.fromkeys([*terms[:8], *derived, "0", "1", "[]", "default"]))


def unfoldings(goal: KnownGoal) -> Iterator[Move]:
    """They leave more of the goal as it is than `simp_all` does, and work where `simp` would unfold for ever."""
    repeats = 0.8 * goal.count_earlier(r"^(?:unfold|rw)\b")
    if goal.direct:
        yield Move(1.4, given("simp only", goal.direct) + " at *")
    for name in goal.endless[:2]:
        yield Move(1.4 + repeats, f"rw [{name}]")
    for rank, name in enumerate([*goal.endless, *goal.direct][:3]):
        yield Move(1.6 + 0.3 * rank + repeats, f"unfold {name}")
        yield Move(2.2 + 0.3 * rank + repeats, f"unfold {name} at *")
    yield Move(0.3 if goal.earlier and "is_index" in goal.earlier[-1] else 1.4, "subst_vars")


def by_lemmas(goal: KnownGoal) -> Iterator[Move]:
    for kind, cost in _COST_BY_KIND.items():
        fits = [] if kind == "rule" and goal.facts.head == "Or" else [fit for fit in goal.fits if fit.kind == kind]
        applying = [(fit, fit.application) for fit in fits if fit.application and fit.application.goals]
        for rank, (fit, one) in enumerate(applying[:8]):
            doubt = _doubt(fit, rank) + 0.2 * (one.goals - 1) + (1.0 if one.guesses else 0.0)
            yield Move(cost + doubt, f"apply {_LAST_BLANKS.sub('', one.term)}")
        for rank, fit in enumerate([fit for fit in fits if fit.rewrites][:5]):
            yield Move(cost + 0.4 + _doubt(fit, rank), f"rw [{fit.name}]")
        for rank, fit in enumerate([fit for fit in fits if fit.rewrites_back][:4]):
            yield Move(cost + 0.8 + _doubt(fit, rank), f"rw [← {fit.name}]")
        for rank, fit in enumerate([fit for fit in fits if fit.consequence][:4]):
            yield Move(cost + 0.6 + _doubt(fit, rank) + goal.count_earlier("have :="), f"have := {fit.consequence}")


def _doubt(fit: Fit, rank: int) -> float:
    return 0.15 * rank + (0.0 if fit.kind == "rule" else 0.3 * min(fit.foreign, 4))
