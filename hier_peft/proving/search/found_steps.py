"""The steps of proofs that a search has found, as rows in the format of `hier-peft extract`, for a second round."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from hier_peft.data.held_out import is_evaluation_split, names_benchmark
from hier_peft.data.prompts.examples import ProofContext
from hier_peft.data.step_rows import Step, StepRow, step_rows
from hier_peft.lean.toolchain.projects import project_around


def found_steps(
    start: ProofContext, states: Sequence[str], tactics: Sequence[str], contexts: Sequence[str], line: int
) -> list[StepRow]:
    """A proof that starts in the middle of another is a nested block, which has no proof so far."""
    block = 1 if start.proof_so_far else 0
    steps = [Step(block, position, *step) for position, step in enumerate(zip_longest(states, tactics, contexts))]
    proof = [] if block else list(tactics)
    return step_rows({"theorem": start.name or "", "line": line}, steps, start.header, start.declaration, proof)


def is_benchmark_file(path: Path) -> bool:
    """By its name, those of the two folders above it, and its project's."""
    project, names = project_around(path), path.resolve().with_suffix("").parts[-3:]
    # Many keep all their work in a folder `dev`.
    is_in_split = any(is_evaluation_split(name) and name.lower() != "dev" for name in names)
    return is_in_split or names_benchmark(*names, project.name if project else "")
