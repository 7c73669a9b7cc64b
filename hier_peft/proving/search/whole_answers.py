"""Answers to a whole goal. Each is a draft, and one that cannot be mended is sent back with Lean's reason."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from hier_peft.common.lean_text.syntax import HOLE_WORD, mask
from hier_peft.lean import Failure, ProofState
from hier_peft.lean.client import tidied
from hier_peft.lean.drafts import DraftGoal, DraftRun
from hier_peft.lean.results import Closed, FailureKind
from hier_peft.lean.worker import RequestError
from hier_peft.proving.search.budget import TimeBudget
from hier_peft.proving.search.drafts.cuts import inner_cuts
from hier_peft.proving.search.drafts.mender import Mender
from hier_peft.proving.search.result import Ending
from hier_peft.proving.search.state import Outcome, Search
from hier_peft.proving.search.trials import Trials
from hier_peft.proving.tactics.automation.source import AUTOMATION
from hier_peft.proving.tactics.request import Candidate

SearchOfPart = Callable[[DraftGoal, float], Search]
_SECONDS_TO_MEND, _SECONDS_FOR_A_HOLE, _SECONDS_FOR_A_LATE_ANSWER = 15.0, 30.0, 30.0


def answer_and_repair(trials: Trials, root: ProofState, search_part: SearchOfPart) -> Closed | Ending:
    """It ends when the source has no more to say."""
    failures: tuple[tuple[str, str], ...] = ()
    for position in itertools.count():
        if not (answers := trials.ask(root, trials.search.settings.samples, position, failures=failures)):
            break
        trials.search.result.expansions += 1
        # One that has been paid for is worth checking, unless the time limit is to measure the model.
        is_late = trials.search.plan.is_to_help and trials.search.budget.extend_if_used_up(_SECONDS_FOR_A_LATE_ANSWER)
        for answer, _ in trials.ranked(answers):
            if isinstance(outcome := _try(trials, root, answer, search_part), Closed):
                return outcome
            said = outcome.message if isinstance(outcome, Failure) else f"unsolved goals\n{outcome.text}"
            failures += ((answer.text, said),)
            trials.search.result.reasons[answer.source] = said
        if is_late:
            return Ending.TIME
    return Ending.BUDGET


def _try(trials: Trials, state: ProofState, answer: Candidate, search_part: SearchOfPart) -> Outcome:
    if answer.opening and isinstance(opened := trials.apply(state, Candidate(answer.opening, 0.0)), ProofState):
        state = opened
    text = trials.lean.tactics_in(state, answer.code.pieces[-1]) if answer.code else answer.text
    answer = replace(answer, text=text, code=None)
    outcome = None if HOLE_WORD.search(mask(text)) else trials.apply(state, answer)
    # Mending adds steps of its own, so a search that is to measure the model alone has none.
    if outcome is not None and (isinstance(outcome, Closed) or not trials.search.plan.has_automation):
        return outcome
    with trials.search.timed("lean_seconds"):
        completed = _completed(trials, state, answer, search_part)
    if isinstance(completed, Failure):
        return completed if outcome is None else outcome
    return trials.apply(state, completed)


def _completed(trials: Trials, state: ProofState, answer: Candidate, search_part: SearchOfPart) -> Candidate | Failure:
    """The answer with its wrong steps mended, and a proof for each `sorry`."""
    search, sources = trials.search, [answer.source]

    def proof_of(goal: DraftGoal, seconds: float) -> Sequence[str]:
        part = search_part(goal, min(seconds, _SECONDS_FOR_A_HOLE))
        sources.extend(part.result.sources)
        return part.trace.written if part.result.proof else []

    with Mender(trials.lean, proof_of, search.settings.tactic_timeout, avoided=search.avoided) as mender:
        try:
            draft = mender.read(DraftRun(state, tidied(answer.text)), timeout=search.budget.left())
        except RequestError as error:
            return error.as_failure()
        if isinstance(draft, Failure):
            return draft
        if not draft.works:
            failure = Failure(FailureKind.ERROR, draft.fault.message)
            if search.plan.has_automation:
                budget = TimeBudget(min(search.budget.left() / 2, _SECONDS_TO_MEND), search.clock)
                with budget.stage(1.0):
                    draft = mender.mend(draft, budget, inner_cuts)
            if not draft.works:
                return failure
            sources.append(AUTOMATION)
        if isinstance(text := mender.with_holes_filled(draft, search.budget), Failure):
            return text
    return replace(answer, text=text, source="+".join(dict.fromkeys(sources)))
