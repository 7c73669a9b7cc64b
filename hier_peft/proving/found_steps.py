"""The steps of proofs that a search has found, as rows in the format of `hier-peft extract`, for a second round."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hier_peft.data.held_out import MARK, is_evaluation_split, names_benchmark
from hier_peft.data.step_rows import STEPS_FORMAT_VERSION
from hier_peft.lean.projects import project_around
from hier_peft.prompts.examples import ProofContext

Row = dict[str, Any]


def step_rows(context: ProofContext, states: Sequence[str], tactics: Sequence[str], line: int) -> list[Row]:
    """A proof that starts in the middle of another is a nested block, which has no proof so far."""
    block = 1 if context.proof_so_far else 0
    origin = {"format_version": STEPS_FORMAT_VERSION, "theorem": context.name, "line": line, "block": block}
    rows: list[Row] = [
        {**origin, "position": position, "state": state, "tactic": tactic}
        for position, (state, tactic) in enumerate(zip(states, tactics, strict=True))
    ]
    proof = [] if block else list(tactics)
    rows[0] |= {"header": context.header, "declaration": context.declaration, "proof": proof, "rows": len(rows)}
    return rows


def marked(rows: list[Row], is_held_out: bool) -> list[Row]:
    return [row | {MARK: True} for row in rows] if is_held_out else rows


def in_file(rows: list[Row], file: str) -> list[Row]:
    return [row | {"file": file} for row in rows]


def is_benchmark_file(path: Path) -> bool:
    """By its name, those of the two folders above it, and its project's."""
    project, names = project_around(path), path.resolve().with_suffix("").parts[-3:]
    # Many keep all their work in a folder `dev`.
    is_in_split = any(is_evaluation_split(name) and name.lower() != "dev" for name in names)
    return is_in_split or names_benchmark(*names, project.name if project else "")
