"""The search with automation: it runs one tactic at a time, the cheapest of all goals first.

A tactic's cost adds to that of its goal. Each goal that a step leaves starts at the step's cost, however dear the ones
before it were, and a goal that is closed is never worked on again. So an induction with many easy arms is cheap.
"""

import heapq
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hier_peft.common.lean_text.goals import Goal
from hier_peft.lean import ProofState
from hier_peft.lean.results import Closed
from hier_peft.proving.search.result import Ending
from hier_peft.proving.search.state import Search
from hier_peft.proving.search.trials import Trials
from hier_peft.proving.tactics.request import Candidate, Stage

_COST_OF_A_STEP, _COST_OF_A_TIMEOUT = 0.6, 0.8
_MOST_COST = {Stage.QUICK: 2.9, Stage.LEMMAS: 4.0}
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


class _Agenda:
    """What is to be done, the cheapest first: a candidate to run at a node or, with none, a node to ask about."""

    def __init__(self) -> None:
        self._queue: list[tuple[float, int, _Node, Candidate | None]] = []
        self._arrival = itertools.count()
        self._by_shape: dict[tuple[str, ...], _Goal] = {}
        self._waiting: list[tuple[_Goal, _Node]] = []
        """Each node's first goal is like one that is being worked on. If that is closed, this one is worth its turn."""

    def __iter__(self) -> Iterator[tuple[float, _Node, Candidate | None]]:
        while self._queue:
            cost, _, node, candidate = heapq.heappop(self._queue)
            if node.goals[0].is_needed and (candidate or self._is_first_of_its_shape(node)):
                yield cost, node, candidate

    def add(self, node: _Node, candidate: Candidate | None = None, cost: float | None = None) -> None:
        heapq.heappush(self._queue, (cost or _cost_of(node, candidate), next(self._arrival), node, candidate))

    def wake(self) -> None:
        waiting, self._waiting = self._waiting, []
        for other, node in waiting:
            if other.is_needed:
                self._waiting.append((other, node))
            else:
                self.add(node)

    def _is_first_of_its_shape(self, node: _Node) -> bool:
        shape = Goal.read(node.state.goals[0]).shape
        if (other := self._by_shape.get(shape)) and other.is_needed and other is not node.goals[0]:
            self._waiting.append((other, node))
            return False
        self._by_shape[shape] = node.goals[0]
        return True


def goal_by_goal(trials: Trials, root: ProofState) -> Closed | Ending:
    search, agenda = trials.search, _Agenda()
    expansions, ending = 0, Ending.EXHAUSTED
    agenda.add(_Node(root, (_Goal(0.0),)))
    for cost, node, candidate in agenda:
        if cost > _MOST_COST.get(trials.stage, math.inf):
            return Ending.BUDGET
        if candidate is None and expansions == search.settings.expansions:
            ending = Ending.BUDGET
        elif candidate is None:
            for one in trials.ask(node.state, search.settings.samples, expansions, steps=node.goals[0].steps):
                agenda.add(node, one)
            expansions, search.result.expansions = expansions + 1, search.result.expansions + 1
        elif (fair := _cost_of(node, candidate) + _COST_OF_A_TIMEOUT * _timeouts(search, node, candidate)) > cost:
            agenda.add(node, candidate, fair)
        elif isinstance(outcome := trials.apply(node.state, candidate), Closed):
            return outcome
        elif isinstance(outcome, ProofState):
            agenda.add(_after(node, outcome, cost))
            if node.goals[0].is_closed:
                agenda.wake()
    return ending


def _cost_of(node: _Node, candidate: Candidate | None) -> float:
    return node.goals[0].cost - (candidate.log_probability if candidate else 0.0)


def _timeouts(search: Search, node: _Node, candidate: Candidate) -> int:
    """Of the same tactic at other goals. These are much alike, so it would likely run out of time here too."""
    return sum(tactic == candidate.text and path != node.state.tactics for path, tactic in search.timed_out)


def _after(node: _Node, state: ProofState, cost: float) -> _Node:
    goal, count = node.goals[0], len(state.goals) - len(node.goals) + 1
    if count > 0:
        growth = math.log(len(state.goals[0]) / len(node.state.goals[0]))
        if not state.tactics[-1].startswith("intro"):  # It loses nothing.
            cost += _COST_OF_A_STEP + 0.5 * min(max(growth, -0.6), 1.0)
        parts = (_Goal(cost, (*goal.above, goal), (*goal.steps, state.tactics[-1])) for _ in range(count))
        return _Node(state, (*parts, *node.goals[1:]))
    left = node.goals[1 - count :]
    # Another proof of a goal with a metavariable might give that a value with which the next goal is true.
    if not _METAVARIABLE.search(node.state.goals[0]):
        for one in (*goal.above, goal):
            one.is_closed = one not in left[0].above
    return _Node(state, left)
