"""Holes in a text, as Lean reports them for a command of a file or for a sketch of a proof."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from hier_peft.lean.excerpts import column_of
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


@dataclass(frozen=True, kw_only=True)
class SketchGoal(Statement):
    """What a `sorry` has to prove in the tactics `statement`, which close `state`. `visit` numbers it among theirs."""

    state: ProofState
    visit: int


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


def with_proofs(sketch: str, proofs: Sequence[tuple[Hole[SketchGoal], Sequence[str]]]) -> str:
    data = sketch.encode()
    for hole, tactics in reversed(proofs):
        is_plain = not hole.is_term and (
            (hole.is_aligned and not hole.has_other_goals) or "\n" not in "\n".join(tactics)
        )
        opener, closer = ("", "") if is_plain else ("(by " if hole.is_term else "(", ")")
        text = "\n".join(tactics).replace("\n", "\n" + " " * (column_of(data, hole.start) + len(opener)))
        data = data[: hole.start] + f"{opener}{text}{closer}".encode() + data[hole.stop :]
    return data.decode()
