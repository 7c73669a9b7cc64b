"""The stages of a search that goes from cheap to dear. A source says in `stages` at which ones it is asked."""

from enum import Enum
from typing import Any


class Stage(Enum):
    """Each has a limit on its expansions, and on its share of the search's time."""

    QUICK = 2, 0.15
    """What needs neither a model nor the project's index, and is soon over."""
    NEAR = 4, 0.35
    DEAR = 1, 0.4
    """Lean's own searches, on the first state."""
    WHOLE = 1, 1.0
    """A model's answers to the whole goal."""
    DEEP = None, 1.0

    def __init__(self, expansions: int | None, share: float) -> None:
        self.expansions, self.share = expansions, share


def stages_of(source: Any) -> tuple[Stage, ...]:
    return getattr(source, "stages", (Stage.DEEP,))
