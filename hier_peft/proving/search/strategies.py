"""The ways to look for one theorem's proof. None of them knows a model, a file or another theorem."""

import heapq
import itertools
import math

from hier_peft.lean import Failure, ProofState
from hier_peft.lean.results import Closed
from hier_peft.proving.search.result import Ending
from hier_peft.proving.search.trials import Trials
from hier_peft.proving.tactics.request import Candidate

# Tries at one state are independent, so drawing several at once changes only how often the prompt is read.
DRAWS_AT_ONCE = 8


def best_first(trials: Trials, root: ProofState) -> Closed | Ending:
    arrival, settings = itertools.count(), trials.search.settings
    queue = [(0.0, next(arrival), root)]
    lowest_cost = {root.goals: 0.0}
    expanded: set[tuple[str, ...]] = set()
    while queue:
        cost, _, state = heapq.heappop(queue)
        if state.goals in expanded:
            continue
        if len(expanded) == settings.expansions:
            return Ending.BUDGET
        expanded.add(state.goals)
        candidates = trials.ask(state, settings.samples, len(expanded))
        trials.search.result.expansions += 1
        for candidate, tactic_cost in trials.ranked(candidates):
            outcome = trials.apply(state, candidate)
            if isinstance(outcome, Closed):
                return outcome
            if isinstance(outcome, Failure):
                continue
            total = cost + tactic_cost
            if outcome.goals in expanded or lowest_cost.get(outcome.goals, math.inf) <= total:
                trials.search.reject("repeated")
            else:
                lowest_cost[outcome.goals] = total
                heapq.heappush(queue, (total, next(arrival), outcome))
    return Ending.EXHAUSTED


def single_pass(trials: Trials, state: ProofState) -> Closed | Ending:
    visited, expansions = {state.goals}, trials.search.settings.expansions
    drawn: list[Candidate] = []
    for tries in range(expansions):
        if not drawn:
            drawn = list(trials.ask(state, min(DRAWS_AT_ONCE, expansions - tries), tries))
            if not drawn:
                return Ending.EXHAUSTED
        trials.search.result.expansions += 1
        outcome = trials.apply(state, drawn.pop(0))
        if isinstance(outcome, Closed):
            return outcome
        if isinstance(outcome, Failure):
            continue
        if outcome.goals in visited:
            trials.search.reject("repeated")
        else:
            visited.add(outcome.goals)
            state, drawn = outcome, []
    return Ending.BUDGET


def whole_proof(trials: Trials, root: ProofState) -> Closed | Ending:
    with trials.search.timed("lean_seconds"):
        posed = trials.lean.statement(trials.search.theorem)
    statement, samples = trials.search.informal + posed.statement, trials.search.settings.samples
    trials.search.result.expansions += 1
    candidates = trials.ask(root, samples, 0, posed.header + statement)
    if not candidates and posed.header:  # in a long file, all that precedes the theorem does not fit
        candidates = trials.ask(root, samples, 0, statement)
    for proof, _ in trials.ranked(candidates):
        if isinstance(outcome := trials.apply(root, proof), Closed):
            return outcome
    return Ending.BUDGET
