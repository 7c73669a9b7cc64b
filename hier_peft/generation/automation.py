"""Automation: Lean's own tactics, given the goal's definitions, the nearest lemmas and the variables to split on."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from hier_peft.generation.generator import Candidate, Request
from hier_peft.generation.stages import Stage
from hier_peft.lean.facts import Facts
from hier_peft.lean_text.goals import Goal

AUTOMATION = "automation"
_MAX_DEFINITIONS, _MAX_VARIABLES, _NEAREST_LEMMAS = 8, 3, 3
# Most that succeed take milliseconds, so one that runs long must not starve the rest.
_SHARES_OF_TIMEOUT = {Stage.QUICK: 0.1, Stage.NEAR: 0.2, Stage.DEAR: 1.0, Stage.DEEP: 0.15}
_SPLITS = re.compile(r"\b(?:fun_)?induction\b")


class Automation:
    """It offers all that suits the goal, cheapest first. The time limit is its budget, and not the count."""

    uses_context = is_instant = ignores_count = True
    stages = (Stage.QUICK, Stage.NEAR, Stage.DEAR, Stage.DEEP)

    def generate(self, request: Request) -> list[Candidate]:
        plan = _Plan(request)
        if request.stage == Stage.DEAR:
            tactics = [*plan.searches()]
        else:
            tactics = [*plan.closers(), *plan.inductions(request.stage == Stage.QUICK)]
            tactics += [] if request.stage == Stage.QUICK else [*plan.with_lemmas(), *plan.steps()]
        fitting = (tactic for tactic in dict.fromkeys(tactics) if tactic.startswith(request.prefix))
        share = _SHARES_OF_TIMEOUT[request.stage]
        return [
            Candidate(tactic, -math.log(rank), source=AUTOMATION, share_of_timeout=share)
            for rank, tactic in enumerate(fitting, 2)
        ]

    def describe(self) -> dict[str, Any]:
        return {"kind": AUTOMATION}


def _given(tactic: str, *names: Iterable[str]) -> str:
    listed = ", ".join(dict.fromkeys(name for group in names for name in group))
    return f"{tactic} [{listed}]" if listed else tactic


class _Plan:
    def __init__(self, request: Request) -> None:
        self.facts, self.goal, self.earlier = request.facts or Facts(), Goal.read(request.text), request.steps
        definitions = self.facts.definitions
        self.own = [one.name for one in definitions if one.is_own][:_MAX_DEFINITIONS]
        self.direct = [one.name for one in definitions if one.is_own and one.is_direct][:_MAX_DEFINITIONS]
        self.library = [one.name for one in definitions if not one.is_own][:_MAX_DEFINITIONS]
        self.lemmas = [lemma.name for lemma in request.offer.lemmas] if request.offer else []
        self.simp, self.grind = _given("simp_all", self.own), _given("grind", self.own)

    def closers(self) -> Iterator[str]:
        yield from ("rfl", "simp", "omega", "simp_all", _given("simp", self.direct), _given("simp_all", self.direct))
        yield from (self.simp, "grind", _given("grind", self.direct), self.grind, "decide")
        if self.facts.binders:
            yield f"intro {' '.join(self.facts.binders)}"
        yield from self.facts.tactics

    def inductions(self, only_likeliest: bool) -> Iterator[str]:
        """One induction a proof, and near its start."""
        if any(map(_SPLITS.search, self.earlier)) or len(self.earlier) > 2:
            return
        recursive = [
            one for one in self.facts.splittable if one.is_recursive and (one.is_proof or one.is_in_conclusion)
        ]
        recursive.sort(key=lambda one: dict(self.goal.locals).get(one.name) in ("Nat", "ℕ"))
        functions = [one.name for one in self.facts.definitions if one.is_recursive and one.is_direct and one.is_own]
        count, nearest = 1 if only_likeliest else _MAX_VARIABLES, self.lemmas[:_NEAREST_LEMMAS]
        openings = [
            f"induction {one.name}" + f" generalizing {' '.join(one.others)}" * bool(one.others)
            for one in recursive[:count]
        ]
        for opening in [*openings, *(f"fun_induction {name}" for name in functions[:count])]:
            yield from (f"{opening} <;> {self.simp}", f"{opening} <;> {self.grind}")
            if not only_likeliest:
                yield f"{opening} <;> {_given('grind +lax', self.own, nearest)}"
                yield f"{opening} <;> {_given('simp_all', self.own, nearest)}"
                yield opening

    def with_lemmas(self) -> Iterator[str]:
        nearest = self.lemmas[:_NEAREST_LEMMAS]
        yield from (f"apply {lemma}" for lemma in nearest)
        if nearest:
            yield from (_given("simp_all", nearest), _given("simp_all", self.direct, nearest))
            yield _given("grind +lax", self.lemmas[: 3 * _NEAREST_LEMMAS])
            yield _given("grind +lax", self.own, nearest)
        if self.library:
            yield from (_given("simp_all", self.own, self.library), _given("grind +lax", self.own, self.library))

    def steps(self) -> Iterator[str]:
        words = self.goal.conclusion.split()
        if "if" in words or "match" in words or "(match" in words or "(if" in words:
            yield from (f"split <;> {self.simp}", "split")
        if "=" in words and not self.facts.binders:
            yield from (f"ext <;> {self.simp}", f"ext <;> {self.grind}")
        yield "constructor"
        splittable = [one for one in self.facts.splittable if one.is_proof or one.is_in_conclusion]
        for one in splittable[:_MAX_VARIABLES] if sum("cases " in step for step in self.earlier) < 2 else ():
            yield from (f"cases {one.name} <;> {self.simp}", f"cases {one.name} <;> {self.grind}")
        if sum(step.startswith("unfold") for step in self.earlier) < 2:
            yield from (f"unfold {name}" for name in self.direct[:2])

    def searches(self) -> Iterator[str]:
        """The last two take Lean's own ranking of the lemmas of all imports."""
        yield from ("exact?", "try?", "grind? +suggestions", "simp_all? +suggestions")
