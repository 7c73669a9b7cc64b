"""A prover that writes whole proofs of theorems, asked about a goal in the middle of a proof."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hier_peft.common.lean_text.goals import Goal
from hier_peft.data.prompts.examples import ProofContext
from hier_peft.proving.tactics.request import Candidate, Request, Stage
from hier_peft.proving.tactics.source import TacticSource


class GoalAsTheorem(TacticSource):
    stages = (Stage.WHOLE,)

    def __init__(self, prover: TacticSource) -> None:
        self._prover, self.needs_project = prover, prover.uses_context

    def generate(self, request: Request) -> Sequence[Candidate]:
        if request.situation.failures:
            return []
        context, goal = request.context or ProofContext(), Goal.read(request.text)
        statement = goal.as_theorem("goal")
        posed = replace(context, name="goal", declaration=statement, proof_so_far=())
        answers = self._prover.generate(
            replace(request, text=context.header + statement, first_state=request.text, context=posed)
        )
        # The theorem has names for locals that have none in the goal.
        names = [name for local, name in zip(goal.locals, goal.usable_names, strict=True) if name != local.name]
        opening = f"rename_i {' '.join(names)}" if names else ""
        return [replace(answer, opening=opening) for answer in answers]

    def describe(self) -> dict[str, Any]:
        return self._prover.describe()
