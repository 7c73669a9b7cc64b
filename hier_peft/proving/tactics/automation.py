"""Automation: Lean's own tactics, given the goal's definitions, the nearest lemmas and the variables to split on."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from hier_peft.common.lean_text.goals import WORD, Goal, first_goal
from hier_peft.common.lean_text.proofs import outside_brackets
from hier_peft.lean.facts import Facts
from hier_peft.lean.index.outline import Lemma
from hier_peft.proving.tactics.request import Candidate, Request, Stage
from hier_peft.proving.tactics.source import TacticSource

AUTOMATION = "automation"
_MAX_DEFINITIONS, _MAX_VARIABLES, _NEAREST_LEMMAS, _MAX_REWRITES = 8, 3, 3, 8
# Nearly all that succeed do so at once, so one that runs long must not starve the rest.
_SHARE_OF_TIMEOUT, _SHARE_OF_A_SEARCH = 0.07, 0.3
_SPLITS = re.compile(r"\b(?:fun_)?induction\b")


class Automation(TacticSource):
    """It offers all that suits the goal, cheapest first. The time limit is its budget, and not the count."""

    needs_project = is_instant = ignores_count = True
    stages = (Stage.QUICK, Stage.LEMMAS, Stage.LEAN_SEARCHES, Stage.DEEP)

    def generate(self, request: Request) -> list[Candidate]:
        plan, stage = _Plan(request), request.situation.stage
        if stage == Stage.LEAN_SEARCHES:
            tactics = [*plan.searches()]
        elif stage == Stage.QUICK:
            tactics = [*plan.closers(), *plan.inductions(1)]
        else:
            tactics = [*plan.closers(), *plan.with_lemmas(), *plan.inductions(_MAX_VARIABLES), *plan.steps()]
            # A `grind` that fails takes a hundred times as long as a `simp`, so they are last and few.
            grinds = list(dict.fromkeys(tactic for tactic in tactics if "grind" in tactic))
            tactics = [tactic for tactic in tactics if "grind" not in tactic] + grinds[: 2 if plan.earlier else None]
        fitting = (tactic for tactic in dict.fromkeys(tactics) if tactic.startswith(request.prefix))
        share = _SHARE_OF_A_SEARCH if stage == Stage.LEAN_SEARCHES else _SHARE_OF_TIMEOUT
        return [
            Candidate(tactic, -math.log(rank), source=AUTOMATION, share_of_timeout=share)
            for rank, tactic in enumerate(fitting, 2)
        ]

    def describe(self) -> dict[str, Any]:
        return {"kind": AUTOMATION}


def _given(tactic: str, *names: Iterable[str]) -> str:
    listed = ", ".join(dict.fromkeys(name for group in names for name in group))
    return f"{tactic} [{listed}]" if listed else tactic


def _may_rewrite(lemma: Lemma, words: set[str]) -> bool:
    """Whether the goal has each function on the lemma's left side. Its short names are taken for variables."""
    stated = Goal.of_signature(lemma.signature)
    left = stated.conclusion[: next(outside_brackets(stated.conclusion, " [=↔] "), None)]
    functions = {word for word in WORD.findall(left) if word[0].isalpha() and len(word) > 2} - stated.names
    return bool(functions) and functions <= words


class _Plan:
    def __init__(self, request: Request) -> None:
        situation = request.situation
        self.facts, self.goal, self.earlier = situation.facts or Facts(), Goal.read(request.text), situation.steps
        definitions = self.facts.definitions
        self.own = [one.name for one in definitions if one.is_own][:_MAX_DEFINITIONS]
        self.direct = [one.name for one in definitions if one.is_own and one.is_direct][:_MAX_DEFINITIONS]
        self.library = [one.name for one in definitions if not one.is_own][:_MAX_DEFINITIONS]
        lemmas, words = situation.offer.lemmas if situation.offer else [], set(WORD.findall(first_goal(request.text)))
        self.nearest = [lemma.name for lemma in lemmas[:_NEAREST_LEMMAS]]
        self.rewrites = [lemma.name for lemma in lemmas if _may_rewrite(lemma, words)][:_MAX_REWRITES]
        self.simp, self.grind = _given("simp_all", self.own), _given("grind", self.direct)

    def closers(self) -> Iterator[str]:
        yield from ("rfl", "simp", "omega", "simp_all", _given("simp", self.direct), _given("simp_all", self.direct))
        yield from (self.simp, "decide")
        if self.facts.binders:
            yield f"intro {' '.join(self.facts.binders)}"
        yield from ("grind", self.grind, _given("grind", self.own), *self.facts.tactics)

    def with_lemmas(self) -> Iterator[str]:
        yield from (_given("simp_all", self.rewrites), _given("simp_all", self.direct, self.rewrites))
        yield from (f"simp [{lemma}]" for lemma in self.rewrites)
        yield from (f"apply {lemma}" for lemma in self.nearest)
        yield from (f"simp [{name}]" for name in self.direct[:3])
        yield from (_given("simp_all", self.nearest), _given("simp_all", self.own, self.library))
        if self.nearest:
            yield _given("grind +lax", self.nearest, self.rewrites)
            yield _given("grind +lax", self.direct, self.nearest)

    def inductions(self, count: int) -> Iterator[str]:
        """On so many variables and functions. One induction a proof, and near its start."""
        if any(map(_SPLITS.search, self.earlier)) or len(self.earlier) > 2:
            return
        recursive = [
            one for one in self.facts.splittable if one.is_recursive and (one.is_proof or one.is_in_conclusion)
        ]
        recursive.sort(key=lambda one: dict(self.goal.locals).get(one.name) in ("Nat", "ℕ"))
        functions = [one.name for one in self.facts.definitions if one.is_recursive and one.is_direct and one.is_own]
        openings = [
            f"induction {one.name} generalizing {' '.join(one.others)}" if one.others else f"induction {one.name}"
            for one in recursive[:count]
        ]
        for opening in [*openings, *(f"fun_induction {name}" for name in functions[:count])]:
            yield from (f"{opening} <;> {self.simp}", f"{opening} <;> {_given('grind', self.own)}")
            if self.nearest:
                yield f"{opening} <;> {_given('simp_all', self.rewrites)}"
                yield f"{opening} <;> {_given('simp_all', self.own, self.nearest)}"
                yield f"{opening} <;> {_given('grind +lax', self.own, self.nearest)}"
            if count > 1:
                yield opening

    def steps(self) -> Iterator[str]:
        words = WORD.findall(self.goal.conclusion)
        if "if" in words or "match" in words:
            yield from (f"split <;> {self.simp}", "split")
        if "=" in words and not self.facts.binders:
            yield from (f"ext <;> {self.simp}", "ext", "congr 1", f"ext <;> {self.grind}")
        yield "constructor"
        splittable = [one for one in self.facts.splittable if one.is_proof or one.is_in_conclusion]
        for one in splittable[:_MAX_VARIABLES] if sum("cases " in step for step in self.earlier) < 2 else ():
            yield from (f"cases {one.name} <;> {self.simp}", f"cases {one.name} <;> {self.grind}")
        if sum(step.startswith("unfold") for step in self.earlier) < 2:
            yield from (f"unfold {name}" for name in self.direct[:2])

    def searches(self) -> Iterator[str]:
        """`+suggestions` takes Lean's own ranking of the lemmas of all imports."""
        yield from ("exact?", "try?", "grind? +suggestions", "simp_all? +suggestions", self.grind)
