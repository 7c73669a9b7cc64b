"""Which of automation's tactics a stage is offered."""

from collections.abc import Iterator
from typing import Any

from hier_peft.proving.tactics.automation.closing import closers_with_lemmas, hinted, lean_searches, plain_closers
from hier_peft.proving.tactics.automation.goal import LONGER, KnownGoal, Move, given
from hier_peft.proving.tactics.automation.reducing import by_conclusion, by_lemmas, introduction, unfoldings
from hier_peft.proving.tactics.automation.splitting import case_splits, inductions, loop_conditions
from hier_peft.proving.tactics.request import Candidate, Request, Situation, Stage
from hier_peft.proving.tactics.source import TacticSource

AUTOMATION = "automation"


class Automation(TacticSource):
    """It offers all that suits the goal, cheapest first. The time limit is its budget, and not the count."""

    needs_project = is_instant = ignores_count = True
    stages = (Stage.QUICK, Stage.LEMMAS, Stage.STEPS)

    def generate(self, request: Request) -> list[Candidate]:
        goal = KnownGoal(request.situation)
        moves = [move._replace(tactic=goal.as_written(move.tactic)) for move in _moves(goal, request.situation)]
        return [
            Candidate(move.tactic, -move.cost, source=AUTOMATION, share_of_timeout=move.share_of_timeout)
            for move in sorted(moves, key=lambda move: move.cost)
            if move.tactic.startswith(request.prefix)
        ]

    def describe(self) -> dict[str, Any]:
        return {"kind": AUTOMATION}


def _moves(goal: KnownGoal, situation: Situation) -> Iterator[Move]:
    if goal.facts.is_general and not situation.is_for_editor:  # All else does as well after an `intro`.
        yield from (*introduction(goal), *loop_conditions(goal))
        return
    yield from (*hinted(goal), *plain_closers(goal), *closers_with_lemmas(goal))
    if situation.stage == Stage.DEEP and not situation.is_for_editor:
        return  # A model chooses the steps.
    splits = [*inductions(goal), *case_splits(goal), *loop_conditions(goal)]
    yield from (*splits, *introduction(goal), *by_conclusion(goal), *unfoldings(goal), *by_lemmas(goal))
    if situation.is_for_editor:  # No search goes on from there.
        for split in sorted(splits)[:6]:
            yield Move(split.cost - 0.1, f"{split.tactic} <;> {given('simp_all', goal.own)}")
            yield Move(split.cost + 1, f"{split.tactic} <;> {given('grind', goal.own, goal.predicates)}", LONGER)
    elif situation.stage == Stage.STEPS:
        yield from lean_searches(goal)
