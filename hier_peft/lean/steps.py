"""What Lean has recorded of a proof, as training steps."""

from collections import Counter
from dataclasses import dataclass, field

from hier_peft.data.step_rows import Origin, Step, StepRow, step_rows
from hier_peft.lean.excerpts import step_text
from hier_peft.lean.results import join_goals
from hier_peft.lean.source import Command, Source
from hier_peft.lean.worker import Reply
from hier_peft.toolchain.finding import Options

# Only the steps are wanted, so the kernel is spared; and printing goals spends heartbeats that the author did not.
RECORDING_OPTIONS: Options = {"debug.skipKernelTC": True, "maxHeartbeats": 1_000_000}
SKIP_REASONS = {
    "sorry": "tactic blocks that use sorry",
    "recursion": "tactic blocks that cite their own theorem",
    "failed": "tactic blocks that do not run step by step",
    "mutual": "mutual blocks",
    "error": "theorems with errors",
    "term": "theorems whose proof is a term with no `by` in it",
    "definition": "declarations whose type is not a proposition",
    "other": "declarations with no proof, such as structures and axioms, and commands that a library defines",
}


@dataclass
class FileSteps:
    """What one file, or one batch of rows, gave. After an error, the theorems that Lean could check have steps."""

    steps: list[StepRow] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)
    rejected: list[str] = field(default_factory=list)
    """The place and cause of each row that Lean does not accept. Unlike an error, that is not tried again."""


def add_steps(source: Source, command: Command, reply: Reply, origin: Origin, header: str, result: FileSteps) -> None:
    """Add a row for each step that Lean recorded for `command`."""
    recorded = []
    if not reply["blocks"]:
        result.skipped["term"] += 1
    for block in reply["blocks"]:
        if block["flaw"]:
            result.skipped[block["flaw"]] += 1
        else:
            recorded += [(block["number"], position, step) for position, step in enumerate(block["steps"])]
    steps = [
        Step(number, position, join_goals(step["goals"]), step_text(source.data, step))
        for number, position, step in sorted(recorded, key=lambda entry: entry[2]["range"][0])
    ]
    if steps:
        result.steps += step_rows(origin, steps, header, source.with_proof(command))
