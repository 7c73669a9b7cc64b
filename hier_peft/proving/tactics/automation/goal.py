"""A goal as automation sees it, and what automation makes of one."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from hier_peft.common.lean_text.goals import WORD
from hier_peft.lean.facts import Facts, Fit
from hier_peft.proving.tactics.request import Situation

_MAX_DEFINITIONS, _MAX_PREDICATES, _LEMMAS_BY_TEXT = 8, 4, 3
_OF_EXCEPT = {
    "Bind.bind": ("bind", "Except.bind"),
    "Pure.pure": ("pure", "Except.pure"),
    "Functor.map": ("Functor.map", "Except.map"),
}
BRIEF, LONGER, LONGEST = 0.07, 0.2, 0.5
"""Shares of the limit for a tactic. Nearly all that succeed do so at once, and one must not starve the rest."""


class Move(NamedTuple):
    """A search runs the cheapest first. A cost grows with the tactic's time, and falls with its chance of success."""

    cost: float
    tactic: str
    share_of_timeout: float = BRIEF


def given(tactic: str, *groups: Iterable[str]) -> str:
    listed = ", ".join(dict.fromkeys(name for group in groups for name in group))
    return f"{tactic} [{listed}]" if listed else tactic


class KnownGoal:
    def __init__(self, situation: Situation) -> None:
        self.facts, self.earlier = situation.facts or Facts(), situation.steps
        definitions, predicates = self.facts.definitions, self.facts.predicates
        own = [one for one in definitions if one.is_own]
        self.own = [one.name for one in own if not one.is_endless][:_MAX_DEFINITIONS]
        self.direct = [one.name for one in own if one.is_direct and not one.is_endless][:_MAX_DEFINITIONS]
        self.endless = [one.name for one in own if one.is_direct and one.is_endless]
        """Those that `simp` must not get, and that are in neither list."""
        if "Except" in self.facts.mentions:  # Lean has no `simp` lemmas for its monad.
            self.own += [name for user, names in _OF_EXCEPT.items() if user in self.facts.mentions for name in names]
        self.library = [one.name for one in definitions if not one.is_own][:_MAX_DEFINITIONS]
        self.predicates = [one.name for one in predicates][:_MAX_PREDICATES]
        self.rules = [rule for one in predicates[:_MAX_PREDICATES] for rule in one.rules]
        self.fits = situation.fits
        if not self.fits and situation.offer:  # An editor sends none.
            self.fits = tuple(Fit(one.name, "own", rewrites=True) for one in situation.offer.lemmas[:_LEMMAS_BY_TEXT])
        self.fits = tuple(sorted(self.fits, key=lambda fit: fit.foreign > 1))
        self.lemmas = [fit for fit in self.fits if fit.kind == "own"]
        self.library_lemmas = [fit for fit in self.fits if fit.kind == "library"]

    def count_earlier(self, pattern: str) -> int:
        """Of the steps that have led to this goal."""
        return sum(bool(re.search(pattern, step)) for step in self.earlier)

    @property
    def depth(self) -> int:
        return len(self.earlier) - self.count_earlier("^intro")

    def as_written(self, tactic: str) -> str:
        """After a `rename_i` if it mentions a local with no name, and with the proofs that Lean does not print."""
        tactic = tactic.replace("⋯", "(by grind)")
        words = set(WORD.findall(re.sub(r"\.[\w']+", "", tactic)))
        names = " ".join(name if name in words else "_" for name in self.facts.unnamed).lstrip("_ ")
        return f"rename_i {names}\n{tactic}" if names else tactic
