"""Lookup: the steps that the project took at the most similar earlier states."""

import math
import random
from collections import defaultdict
from typing import Any

from hier_peft.common.lean_text.goals import Goal
from hier_peft.common.lean_text.renaming import by_analogy, carried_over
from hier_peft.proving.tactics.request import Candidate, Request
from hier_peft.proving.tactics.settings import BEAM
from hier_peft.proving.tactics.source import TacticSource

LOOKUP = "lookup"
_SHARPNESS = 3.0
"""A step's vote for its tactic is its similarity to this power."""


class Lookup(TacticSource):
    needs_project = is_instant = True

    def generate(self, request: Request) -> list[Candidate]:
        goal, votes = Goal.read(request.text), defaultdict[str, float](float)
        offer = request.situation.offer
        for step, similarity in offer.steps if offer else ():
            if tactic := carried_over(step.tactic, old := Goal.read(step.goal), goal):
                vote, analogue = similarity**_SHARPNESS + 1e-12, by_analogy(tactic, old, goal)
                for text, weight in ({tactic: vote / 2} | {analogue: vote}).items():
                    if text.startswith(request.prefix):
                        votes[text] += weight
        if request.settings.decoding == BEAM or request.situation.is_ranked or not votes:
            chosen = sorted(votes, key=lambda tactic: -votes[tactic])[: request.count]
        else:
            chosen = random.Random(request.seed).choices(list(votes), list(votes.values()), k=request.count)
        total = sum(votes.values())
        return [Candidate(tactic, math.log(votes[tactic] / total), source=LOOKUP) for tactic in chosen]

    def describe(self) -> dict[str, Any]:
        return {"kind": LOOKUP}
