"""Which of the states that a failed search has reached is worth showing."""

from collections.abc import Mapping

from hier_peft.common.lean_text.goals import Goal
from hier_peft.lean import ProofState


def closest_state(reached: Mapping[tuple[str, ...], ProofState]) -> tuple[ProofState | None, bool]:
    """The one with the least left to prove, and whether it is progress: one goal is left, and the others are closed."""
    root = reached[()]

    def size(state: ProofState) -> int:
        conclusions = (Goal.read(goal).conclusion for goal in state.goals)
        return sum(len(root.text if conclusion == "False" else conclusion) for conclusion in conclusions)

    def is_last_arm(state: ProofState) -> bool:
        before = reached.get(state.tactics[:-1])
        if before is None or not 1 == len(state.goals) < len(before.goals):
            return False
        return Goal.read(state.goals[0]).conclusion not in ("False", Goal.read(root.goals[0]).conclusion)

    others = [state for state in reached.values() if state.goals != root.goals]
    if last_arms := list(filter(is_last_arm, others)):
        return min(last_arms, key=lambda state: (len(state.tactics), size(state))), True
    return min(others, key=lambda state: (size(state), len(state.tactics)), default=None), False
