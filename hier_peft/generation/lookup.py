"""Lookup: the steps that the project took at the most similar earlier states."""

import math
import random
from typing import Any

from hier_peft.generation.generator import Candidate, Request
from hier_peft.generation.settings import BEAM
from hier_peft.lean_text.goals import Goal
from hier_peft.lean_text.renaming import carried_over

LOOKUP = "lookup"
_SHARPNESS = 3.0
"""A step's vote for its tactic is its similarity to this power."""


class Lookup:
    uses_context = is_instant = True

    def generate(self, request: Request) -> list[Candidate]:
        goal, votes = Goal.read(request.text), dict[str, float]()
        for step, similarity in request.offer.steps if request.offer else ():
            tactic = carried_over(step.tactic, Goal.read(step.goal), goal)
            if tactic and tactic.startswith(request.prefix):
                votes[tactic] = votes.get(tactic, 0.0) + similarity**_SHARPNESS + 1e-12
        if request.settings.decoding == BEAM or not votes:
            chosen = sorted(votes, key=lambda tactic: -votes[tactic])[: request.count]
        else:
            chosen = random.Random(request.seed).choices(list(votes), list(votes.values()), k=request.count)
        total = sum(votes.values())
        return [Candidate(tactic, math.log(votes[tactic] / total), source=LOOKUP) for tactic in chosen]

    def describe(self) -> dict[str, Any]:
        return {"kind": LOOKUP}
