"""The changes to try at a draft's error, from cheap to dear. They are only proposals, of which Lean runs each."""

import difflib
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from hier_peft.common.lean_text.goals import Goal
from hier_peft.lean.client import Lean
from hier_peft.lean.facts import Fit
from hier_peft.lean.questions import names_like
from hier_peft.lean.results import ProofState
from hier_peft.lean.syntax_tree import TACTIC, Node
from hier_peft.proving.search.drafts.changes import Change, Rule, after_step, before_step, rewritten
from hier_peft.proving.search.drafts.draft import Draft
from hier_peft.proving.search.drafts.drops import drops_at_fault, without_each_item, without_tactic
from hier_peft.proving.search.drafts.memory import Memory
from hier_peft.proving.search.drafts.renames import old_names
from hier_peft.proving.search.drafts.variants import (
    ADD_TO_LIST,
    slower_variants_of,
    term_variants,
    turned_round,
    variants_of,
    with_lemmas,
)

FINISH_WITH = "finish with {}"
_BEFORE, _OPTION = "add {} before the step", "go back to Lean's earlier behaviour with {}"
_CLOSERS = ("rfl", "assumption", "omega", "simp", "simp_all", "grind")
_OPENERS = ("dsimp only", "simp only", "simp", "simp only at *", "simp at *", "intro _", "symm", "subst_vars")
_EARLIER_BEHAVIOURS = (
    "backward.isDefEq.respectTransparency.types false",
    "backward.isDefEq.respectTransparency false",
    "backward.defeqAttrib.useBackward true",
    "backward.dsimp.instances true",
    "backward.whnf.reducibleClassField false",
    "backward.grind.inferPattern true",
)
"""Lean's own switches for what its releases have changed in tactics. One that a version lacks fails at once."""
_FUNCTION = re.compile(r"(?:^|\.)(?!inst|match_|ofNat$)[a-z][^.]*$")
_SIMILAR_NAMES, _DEFINITIONS, _LEMMAS = 12, 8, 10


def earlier_behaviours(steps: Collection[Node]) -> Iterator[Change]:
    """Each from one of these steps to the end of its block."""
    for behaviour in _EARLIER_BEHAVIOURS:
        rule, opening = Rule(_OPTION, behaviour), f"set_option {behaviour} in"
        for step in steps:
            if step.role == TACTIC:
                yield before_step(rule, step, opening)
            else:
                yield Change(rule, step, step.start, step.start, f"{opening} ")


class Proposals:
    """`state` has the goals at the error, and `fits_at` the lemmas that fit such a state."""

    def __init__(
        self,
        draft: Draft,
        lean: Lean,
        state: ProofState,
        memory: Memory,
        fits_at: Callable[[ProofState], Iterable[Fit]],
    ) -> None:
        self._draft, self._lean, self._state, self._memory, self._fits_at = draft, lean, state, memory, fits_at
        self._failing, self._tactics = draft.failing, [draft.failing, *draft.earlier]
        self._old_names = list(old_names(draft))

    def at_the_error(self) -> Iterator[Change]:
        """What Lean's message calls for, what has worked elsewhere, and the other changes to the failing step."""
        plain = [*drops_at_fault(self._draft), *self._suggested_names()]
        yield from (change for change in plain if change.is_called_for)
        yield from self._remembered()
        yield from plain
        yield from self._similar_names()
        if not any(old.is_missing for old in self._old_names):
            yield from self._variants()

    def further(self) -> Iterator[Change]:
        for old in (old for old in self._old_names if old.is_missing):
            yield from old.renamed(fit.name for fit in self._lemmas)
            return  # No other change makes Lean know the name.
        yield from (one for one in (*self._in_earlier_steps(), *self._earlier_behaviours()) if one.rule in self._memory)
        yield from self._in_earlier_steps()
        yield from self._with_more(self._definitions)
        yield from self._earlier_behaviours()
        yield from self._steps_before(_OPENERS)
        yield from self._steps_before(f"simp only [{name}]" for name in self._definitions[:4])
        yield from slower_variants_of(self._failing)
        rewrites = [fit.name for fit in self._lemmas if fit.rewrites]
        yield from self._with_more(rewrites)
        yield from self._steps_before(f"rw [{name}]" for name in rewrites)
        yield from (change for tactic in self._tactics for change in without_each_item(tactic))
        yield from (change for tactic in self._draft.earlier for change in slower_variants_of(tactic))

    def _remembered(self) -> Iterator[Change]:
        memory = self._memory
        for old in self._old_names:
            yield from old.renamed([*memory.hints, *memory.arguments(old.words)])
        yield from (change for change in self._variants() if change.rule in memory)

    def _suggested_names(self) -> Iterator[Change]:
        for old in self._old_names:
            yield from old.renamed(old.suggested)

    def _similar_names(self) -> Iterator[Change]:
        for old in (old for old in self._old_names if old.is_missing):
            locals_ = sorted(Goal.read(self._state.text).names)
            yield from old.renamed(difflib.get_close_matches(old.name, locals_))
            yield from old.renamed(names_like(self._lean, self._state, old.name, _SIMILAR_NAMES))

    def _variants(self) -> Iterator[Change]:
        draft, memory = self._draft, self._memory
        yield from self._finishes(_CLOSERS[:3]) if draft.unfinished else ()
        yield from variants_of(self._failing)
        yield from turned_round(self._failing, draft.fault.start)
        yield from term_variants(draft.wrong_terms, draft.root)
        yield from self._with_more([*memory.hints, *memory.arguments(ADD_TO_LIST)])
        yield from self._steps_before(f"rw [{hint}]" for hint in memory.hints)
        yield from self._steps_before(memory.arguments(_BEFORE))
        yield from self._finishes([*_CLOSERS, *memory.arguments(FINISH_WITH)])

    def _finishes(self, closers: Iterable[str]) -> Iterator[Change]:
        """After the last step if it leaves goals, and else in place of it."""
        unfinished, failing = self._draft.unfinished, self._failing
        for closer in closers:
            rule = Rule(FINISH_WITH, closer)
            if unfinished:
                tactic = closer if len(self._state.goals) == 1 else f"all_goals {closer}"
                yield after_step(rule, unfinished.steps[-1], tactic)
            elif failing.role == TACTIC and "\n" not in failing.text:
                yield replace(rewritten(rule, failing, closer), is_guess=True)

    def _in_earlier_steps(self) -> Iterator[Change]:
        if self._draft.unfinished:
            yield from (replace(change, is_guess=True) for change in without_tactic(self._failing))
        for tactic in self._draft.earlier:
            yield from without_tactic(tactic)
            yield from variants_of(tactic)

    def _with_more(self, lemmas: list[str]) -> Iterator[Change]:
        """In the nearest tactic that takes any."""
        return iter(next(filter(None, (list(with_lemmas(tactic, lemmas)) for tactic in self._tactics)), []))

    def _steps_before(self, tactics: Iterable[str]) -> Iterator[Change]:
        if self._failing.role == TACTIC:
            yield from (before_step(Rule(_BEFORE, tactic), self._failing, tactic) for tactic in tactics)

    def _earlier_behaviours(self) -> Iterator[Change]:
        """For the whole proof, where one line may do for several errors, or else from the failing step on."""
        draft = self._draft
        return earlier_behaviours(dict.fromkeys([draft.first_step, draft.mark_before(self._failing)[0]]))

    @cached_property
    def _definitions(self) -> list[str]:
        """What the goal is about, and a simplifier may now have to be told to unfold."""
        facts = self._lean.facts(self._state)
        own = [one.name for one in facts.definitions if one.is_own and one.is_direct and not one.is_endless]
        others = [name for name in facts.mentions if _FUNCTION.search(name) and not name.endswith(tuple(own))]
        return [*[*own, *others][:_DEFINITIONS], "*"]

    @cached_property
    def _lemmas(self) -> list[Fit]:
        fits = [fit for fit in self._fits_at(self._state) if fit.kind != "rule"]
        fitting = [fit for fit in fits if fit.rewrites or fit.application or fit.rewrites_back or fit.consequence]
        own, library = ([fit for fit in fitting if (fit.kind == "library") == wanted] for wanted in (False, True))
        return [*own[:_LEMMAS], *library[: _LEMMAS // 2]]
