"""What Lean reports of an unfinished text, which is a command of a file or a draft of a proof: holes and errors."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Self, TypeVar

from hier_peft.lean.results import ProofState
from hier_peft.lean.theorems import Statement
from hier_peft.lean.worker import Reply

Goal = TypeVar("Goal")


@dataclass
class Hole(Generic[Goal]):
    """`start` and `stop` count bytes. Under `<;>` or `all_goals` one hole has several goals."""

    start: int
    stop: int
    is_term: bool
    is_aligned: bool
    """Whether further lines in its column would be further tactics."""
    goals: list[Goal] = field(default_factory=list)
    is_data: bool = False
    has_other_goals: bool = False
    line: int = 0


class Fault(NamedTuple):
    """An error, with the bytes that it is about."""

    start: int
    stop: int
    message: str

    @classmethod
    def read(cls, found: Reply) -> Self:
        start, stop = found["range"]
        return cls(start, stop, found["message"])

    @property
    def leaves_goals(self) -> bool:
        return self.message.startswith("unsolved goals")

    @property
    def position(self) -> int:
        """How far Lean got."""
        return self.stop if self.leaves_goals else self.start


@dataclass(frozen=True)
class DraftRun:
    """A proof that may have wrong parts, to be run on `state`. `Draft.lean` of our Lean program has the fields."""

    state: ProofState
    text: str
    is_command: bool = False
    is_trusted: bool = False
    after: int = 0
    skipped: int = 0
    until: int | None = None

    def fields(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "state"}


@dataclass(frozen=True, kw_only=True)
class DraftGoal(Statement):
    """Where a run has paused: at a `sorry`, or between two steps. `visit` numbers the pause."""

    run: DraftRun
    visit: int
    start: int = 0
    """Where the `sorry` is."""


class Mark(NamedTuple):
    """A pause before a step of the block that starts at the byte `block`, or at its end."""

    block: int
    step: int
    goal_count: int
    goal: DraftGoal


@dataclass(frozen=True)
class Ran:
    """What became of a run, up to its first error."""

    run: DraftRun
    fault: Fault | None
    marks: list[Mark]
    holes: list[Hole[DraftGoal]]
    warnings: list[Fault]

    @classmethod
    def read(cls, run: DraftRun, reply: Reply) -> Self:
        marks = [
            Mark(block, step, count, DraftGoal("", "", run=run, visit=visit))
            for visit, (block, step, count) in enumerate(reply["marks"], len(reply["visits"]))
        ]
        holes = holes_in(reply, lambda start, visit, goal, _: DraftGoal(goal, "", run=run, visit=visit, start=start))
        warnings = [Fault.read(one | {"message": one["text"]}) for one in reply["remarks"] if one["is_warning"]]
        return cls(run, reply["fault"] and Fault.read(reply["fault"]), marks, holes, warnings)


def holes_in(reply: Reply, goal_for: Callable[[int, int, str, str], Goal]) -> list[Hole[Goal]]:
    """`goal_for` takes the hole's start, the number of the visit, the goal's text and its declaration's name.

    Equal goals count once.
    """
    holes: dict[int, Hole[Goal]] = {}
    for found in reply["holes"]:
        start, stop = found["range"]
        holes[start] = Hole(start, stop, found["isTerm"], found["isAligned"])
    seen = set()
    for number, visit in enumerate(reply["visits"]):
        if hole := holes.get(visit["start"]):
            hole.has_other_goals |= visit["has_other_goals"]
            hole.is_data |= visit["goals"] is None
            if visit["goals"] and (key := (hole.start, visit["goals"][0])) not in seen:
                seen.add(key)
                hole.goals.append(goal_for(hole.start, number, visit["goals"][0], visit["owner"] or ""))
    return list(holes.values())
