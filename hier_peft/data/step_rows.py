"""A step's row, as `extract`, `prove` and `fill` write it, and how a reader finds its place in the proof.

Only a theorem's first row holds its header, its declaration and its proof, since a copy in each row would make a file
quadratic in a proof's length. The other rows find it by `theorem`, `file` and `line`, in whatever order they come.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NotRequired, TypedDict, cast

from hier_peft.common.user_files.report import BadRow, Report
from hier_peft.data.layouts import Fields
from hier_peft.data.prompts.examples import Example, ProofContext

STEPS_FORMAT_VERSION = 2
"""Version 1 has no `position`, and nothing about the theorem but its name and place."""


class Origin(TypedDict):
    """The theorem that a step belongs to. A search learns the `file` only when it stores the proof."""

    theorem: str
    file: NotRequired[str]
    line: int
    held_out: NotRequired[bool]


class Step(NamedTuple):
    """`block` is 0 for the proof itself, and numbers the nested `by`s. `position` counts within the block."""

    block: int
    position: int
    state: str
    tactic: str
    context: str | None = None


class StepRow(Origin):
    """docs/reference/files.md describes each key. Only a theorem's first row has the last four."""

    format_version: int
    block: int
    position: int
    state: str
    tactic: str
    context: NotRequired[str]
    header: NotRequired[str]
    declaration: NotRequired[str | None]
    proof: NotRequired[list[str]]
    rows: NotRequired[int]


def step_rows(
    origin: Origin, steps: Sequence[Step], header: str, declaration: str | None, proof: list[str]
) -> list[StepRow]:
    """The rows of one theorem, which has at least one step."""
    known = ({key: value for key, value in step._asdict().items() if value is not None} for step in steps)
    first, *others = (cast(StepRow, {"format_version": STEPS_FORMAT_VERSION, **origin, **step}) for step in known)
    return [{**first, "header": header, "declaration": declaration, "proof": proof, "rows": len(steps)}, *others]


def marked(rows: list[StepRow], is_held_out: bool) -> list[StepRow]:
    return [{**row, "held_out": True} for row in rows] if is_held_out else rows


def in_file(rows: list[StepRow], file: str) -> list[StepRow]:
    return [{**row, "file": file} for row in rows]


KEYS_OF_EVERY_VERSION = StepRow.__required_keys__ - {"position", "line"}
_KEYS = (StepRow.__required_keys__ | {"file"}) - {"state", "tactic"}
"""By which a row is known as ours, even if the user has renamed the two columns that are trained on."""
_OPENING_COLUMNS = {key: key for key in ("header", "declaration", "proof")}

Placed = tuple[str, str, Example]
"""An example after the name of its file, and its place there ("line 7")."""


@dataclass
class _Theorem:
    opening: ProofContext | None = None
    """The context of its first state."""
    rows_to_come: int = 0
    waiting: list[tuple[Placed, int | None]] = field(default_factory=list)


class StepLinker:
    def __init__(self) -> None:
        self._theorems: dict[tuple[str, str, int], _Theorem] = {}

    def link(self, row: Mapping[str, Any], placed: Placed) -> list[Placed]:
        """The examples that are complete now that this row has come. Other data passes through."""
        example = placed[2]
        if "position" not in row or not row.keys() >= _KEYS or row["position"] in (None, "") or example.kind != "step":
            return [placed]
        if (version := _number(row, "format_version")) > STEPS_FORMAT_VERSION:
            raise BadRow(f"its format_version is {version}, and this release reads {STEPS_FORMAT_VERSION}; upgrade")
        key = (example.theorem, str(row["file"]), _number(row, "line"))
        position = None if _number(row, "block") else _number(row, "position")
        theorem = self._theorems.setdefault(key, _Theorem())
        if isinstance(row.get("declaration"), str) and row["declaration"]:
            theorem.opening = _opening(row, example.theorem)
            theorem.rows_to_come += _number(row, "rows")
        theorem.waiting.append((placed, position))
        if (opening := theorem.opening) is None:
            return []
        ready, theorem.waiting = theorem.waiting, []
        theorem.rows_to_come -= len(ready)
        if theorem.rows_to_come <= 0:
            del self._theorems[key]  # so a file in its own order takes constant memory
        return [(name, place, _within(step, opening, at)) for (name, place, step), at in ready]

    def unlinked(self, report: Report) -> Iterator[Placed]:
        """At the end of the data: the steps whose theorem's first row never came."""
        steps = [placed for theorem in self._theorems.values() for placed, _ in theorem.waiting]
        if steps:
            report.note(f"{len(steps):,} steps have no statement, because their theorem's first row is missing")
        return iter(steps)


def _opening(row: Mapping[str, Any], name: str) -> ProofContext:
    fields = Fields({key: row.get(key) for key in _OPENING_COLUMNS}, _OPENING_COLUMNS)
    proof = fields.items("proof")
    if not all(isinstance(tactic, str) for tactic in proof):
        raise BadRow("'proof' should be a list of tactics")
    return ProofContext(name, fields.optional_text("header"), fields.text("declaration"), (), tuple(proof))


def _within(step: Example, opening: ProofContext, position: int | None) -> Example:
    opening = replace(opening, background=step.background)
    if position is None:
        return replace(step, context=replace(opening, proof_so_far=None, rest_of_proof=(), is_nested=True))
    proof = opening.rest_of_proof
    # The step's own column has the last word on its tactic.
    rest = (step.target or "", *proof[position + 1 :])
    return replace(step, context=replace(opening, proof_so_far=proof[:position], rest_of_proof=rest))


def _number(row: Mapping[str, Any], key: str) -> int:
    try:
        return int(float(row.get(key, "")))  # a table may hold it as text, or as 3.0
    except (TypeError, ValueError, OverflowError):
        raise BadRow(f"{key!r} should be a whole number, but is {row.get(key)!r:.40}") from None
