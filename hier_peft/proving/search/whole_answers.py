"""Answers to a whole goal: each that Lean rejects is sent back with the reason, and each `sorry` in one is searched."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from hier_peft.common.lean_text.syntax import HOLE_WORD, mask
from hier_peft.lean import Failure, ProofState
from hier_peft.lean.results import Closed, FailureKind
from hier_peft.lean.sketches import SketchGoal, with_proofs
from hier_peft.proving.search.result import Ending
from hier_peft.proving.search.shortening import proof_of_all
from hier_peft.proving.search.state import Outcome, Search
from hier_peft.proving.search.trials import Trials
from hier_peft.proving.tactics.request import Candidate


def answer_and_repair(trials: Trials, root: ProofState, search_part: Callable[[SketchGoal], Search]) -> Closed | Ending:
    """It ends when the source has no more to say."""
    failures: tuple[tuple[str, str], ...] = ()
    for position in itertools.count():
        if not (answers := trials.ask(root, trials.search.settings.samples, position, failures=failures)):
            break
        trials.search.result.expansions += 1
        for answer, _ in trials.ranked(answers):
            if isinstance(outcome := _try(trials, root, answer, search_part), Closed):
                return outcome
            said = outcome.message if isinstance(outcome, Failure) else f"unsolved goals\n{outcome.text}"
            failures += ((answer.text, said),)
            trials.search.result.reasons[answer.source] = said
    return Ending.BUDGET


def _try(trials: Trials, state: ProofState, answer: Candidate, search_part: Callable[[SketchGoal], Search]) -> Outcome:
    if answer.opening and isinstance(opened := trials.apply(state, Candidate(answer.opening, 0.0)), ProofState):
        state = opened
    text = trials.lean.tactics_in(state, answer.code.pieces[-1]) if answer.code else answer.text
    answer = replace(answer, text=text, code=None)
    if not HOLE_WORD.search(mask(text)):
        return trials.apply(state, answer)
    with trials.search.timed("lean_seconds"):
        sketch = trials.lean.sketch(state, text, min(trials.search.budget.left(), trials.lean.check_timeout))
    if isinstance(sketch, Failure):
        return sketch
    text, holes = sketch
    proofs, sources = [], [answer.source]
    for hole in holes:
        written = []
        for goal in hole.goals:
            if not (part := search_part(goal)).result.proof:
                unproved = trials.lean.pose(goal).text
                return Failure(FailureKind.ERROR, f"automation cannot prove this `sorry`:\n{unproved}")
            written.append(part.trace.written)
            sources += part.result.sources
        if written:
            timeout = trials.search.settings.tactic_timeout
            proofs.append((hole, proof_of_all(trials.lean, hole.goals, written, timeout)))
    return trials.apply(state, replace(answer, text=with_proofs(text, proofs), source="+".join(dict.fromkeys(sources))))
