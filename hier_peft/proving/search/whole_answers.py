"""Answers to a whole goal: each that Lean rejects is sent back with the reason, and each `sorry` in one is searched."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from hier_peft.common.lean_text.proofs import one_for_all
from hier_peft.common.lean_text.syntax import HOLE_WORD, mask
from hier_peft.lean import Failure, ProofState
from hier_peft.lean.results import Closed, FailureKind
from hier_peft.lean.sketches import SketchGoal, with_proofs
from hier_peft.proving.search.result import Ending, Result
from hier_peft.proving.search.trials import Outcome, Trials
from hier_peft.proving.tactics.generator import Candidate


def answer_and_repair(trials: Trials, root: ProofState, search_part: Callable[[SketchGoal], Result]) -> Closed | Ending:
    """It ends when the source has no more to say."""
    failures: tuple[tuple[str, str], ...] = ()
    for position in itertools.count():
        if not (answers := trials.ask(root, trials.settings.samples, position, failures=failures)):
            break
        trials.result.expansions += 1
        for answer, _ in trials.ranked(answers):
            if isinstance(outcome := _try(trials, root, answer, search_part), Closed):
                return outcome
            said = outcome.message if isinstance(outcome, Failure) else f"unsolved goals\n{outcome.text}"
            failures += ((answer.text, said),)
            trials.result.reasons[answer.source] = said
    return Ending.BUDGET


def _try(trials: Trials, state: ProofState, answer: Candidate, search_part: Callable[[SketchGoal], Result]) -> Outcome:
    if answer.opening and isinstance(opened := trials.apply(state, Candidate(answer.opening, 0.0)), ProofState):
        state = opened
    text = trials.lean.tactics_in(state, answer.code.pieces[-1]) if answer.code else answer.text
    answer = replace(answer, text=text, code=None)
    if not HOLE_WORD.search(mask(text)):
        return trials.apply(state, answer)
    with trials.timed("lean_seconds"):
        sketch = trials.lean.sketch(state, text, min(trials.time_left(), trials.lean.check_timeout))
    if isinstance(sketch, Failure):
        return sketch
    text, holes = sketch
    proofs, sources = [], [answer.source]
    for hole in holes:
        results = []
        for goal in hole.goals:
            results.append(search_part(goal))
            if not results[-1].proof:
                return Failure(
                    FailureKind.ERROR, f"automation cannot prove this `sorry`:\n{trials.lean.pose(goal).text}"
                )
        sources += [source for result in results for source in result.sources]
        proofs += [(hole, one_for_all([result.written for result in results]))] if results else []
    return trials.apply(state, replace(answer, text=with_proofs(text, proofs), source="+".join(dict.fromkeys(sources))))
