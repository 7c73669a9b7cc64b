"""The search with automation: it runs one tactic at a time, the cheapest of all goals first.

A tactic's cost adds to that of its goal. Each goal that a step leaves starts at the step's cost, however dear the ones
before it were, and a goal that is closed is never worked on again. So an induction with many easy arms is cheap.
"""

import heapq
import itertools
import math
import re
from dataclasses import dataclass
from typing import NamedTuple

from hier_peft.lean import Failure, ProofState
from hier_peft.lean.results import Closed
from hier_peft.proving.search.result import Ending
from hier_peft.proving.search.trials import Trials
from hier_peft.proving.tactics.request import Candidate, Stage

_COST_OF_A_STEP = 0.6
_MOST_COST = {Stage.QUICK: 2.9, Stage.LEMMAS: 4.0}
_TAG = re.compile(r"\Acase .*\n")
_METAVARIABLE = re.compile(r"(?<![\w\]])\?[\w.]")


@dataclass(eq=False)
class _Goal:
    cost: float
    above: tuple["_Goal", ...] = ()
    """Those that it is a part of, from the first goal on."""
    steps: tuple[str, ...] = ()
    """The tactics that were run on those."""
    is_closed: bool = False

    @property
    def is_needed(self) -> bool:
        return not any(goal.is_closed for goal in (*self.above, self))


class _Node(NamedTuple):
    state: ProofState
    goals: tuple[_Goal, ...]
    """One for each of the state's."""


def goal_by_goal(trials: Trials, root: ProofState) -> Closed | Ending:
    search, arrival = trials.search, itertools.count()
    most_cost, expansions, ending = _MOST_COST.get(trials.stage, math.inf), 0, Ending.EXHAUSTED
    # With no candidate, the node's candidates are yet to be asked for.
    queue: list[tuple[float, int, _Node, Candidate | None]] = [(0.0, next(arrival), _Node(root, (_Goal(0.0),)), None)]
    seen = {_untagged(root)}
    while queue:
        cost, _, node, candidate = heapq.heappop(queue)
        if cost > most_cost:
            return Ending.BUDGET
        if not (goal := node.goals[0]).is_needed:
            continue
        if candidate is None and expansions == search.settings.expansions:
            ending = Ending.BUDGET
        elif candidate is None:
            candidates = trials.ask(node.state, search.settings.samples, expansions, steps=goal.steps)
            expansions, search.result.expansions = expansions + 1, search.result.expansions + 1
            for one in candidates:
                heapq.heappush(queue, (goal.cost - one.log_probability, next(arrival), node, one))
        elif isinstance(outcome := trials.apply(node.state, candidate), Closed):
            return outcome
        elif isinstance(outcome, Failure):
            continue
        elif _untagged(outcome) in seen:
            search.reject("repeated")
        else:
            seen.add(_untagged(outcome))
            after = _after(node, outcome, cost)
            heapq.heappush(queue, (after.goals[0].cost, next(arrival), after, None))
    return ending


def _untagged(state: ProofState) -> tuple[str, ...]:
    return tuple(_TAG.sub("", goal) for goal in state.goals)


def _after(node: _Node, state: ProofState, cost: float) -> _Node:
    goal, count = node.goals[0], len(state.goals) - len(node.goals) + 1
    if count > 0:
        growth = math.log(len(state.goals[0]) / len(node.state.goals[0]))
        cost += _COST_OF_A_STEP + 0.5 * min(max(growth, -0.6), 1.0)
        parts = (_Goal(cost, (*goal.above, goal), (*goal.steps, state.tactics[-1])) for _ in range(count))
        return _Node(state, (*parts, *node.goals[1:]))
    left = node.goals[1 - count :]
    # Another proof of a goal with a metavariable might give that a value with which the next goal is true.
    if not _METAVARIABLE.search(node.state.goals[0]):
        for one in (*goal.above, goal):
            one.is_closed = one not in left[0].above
    return _Node(state, left)
