"""What Lean has recorded of a proof, as training steps."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from hier_peft.data.step_rows import Origin, Step, StepRow, step_rows
from hier_peft.lean.excerpts import step_text
from hier_peft.lean.results import MAX_STATE_CHARS, join_goals
from hier_peft.lean.source import Command, Source
from hier_peft.lean.toolchain.modules import Options
from hier_peft.lean.worker import Reply

# Only the steps are wanted, so the kernel is spared; and printing goals spends heartbeats that the author did not.
RECORDING_OPTIONS: Options = {"debug.skipKernelTC": True, "maxHeartbeats": 1_000_000}
SKIP_REASONS = {
    "sorry": "proofs and inner `by` blocks that use sorry",
    "recursion": "steps that cite their own theorem",
    "long": f"steps whose state has more than {MAX_STATE_CHARS:,} characters",
    "failed": "proofs and inner `by` blocks that do not run step by step",
    "mutual": "mutual blocks",
    "error": "theorems with errors",
    "term": "theorems whose proof is neither tactics nor a term, such as a `where` with fields",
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
    mentions: list[list[str]] = field(default_factory=list)
    imports: list[str] = field(default_factory=list)
    """A file's steps get their context once all files have been read, from these and from their own `mentions`."""


class Recorded(NamedTuple):
    """A command that has been elaborated. Each of its `steps` comes with the constants of its first goal."""

    command: Command
    is_theorem: bool
    reply: Reply
    steps: list[tuple[Step, list[str]]]
    proof: list[str]
    """Its outermost tactics, also those that are no steps."""
    skipped: list[str]

    def rows(self, source: Source, origin: Origin, header: str) -> list[StepRow]:
        steps = [step for step, _ in self.steps]
        return step_rows(origin, steps, header, source.with_proof(self.command), self.proof) if steps else []


def record_last(source: Source, with_outline: bool = False) -> Recorded:
    """Elaborate the command at which the source stands."""
    command = source.commands[-1]
    declaration, is_theorem = command.declaration, source.is_theorem(command)
    reply = source.elaborate_last(record=is_theorem, outline=with_outline)
    recorded = Recorded(command, is_theorem, reply, [], [], [])
    if declaration is None:
        return recorded
    if declaration.keyword == "mutual":
        recorded.skipped.append("mutual")
    elif is_theorem and reply["errors"]:
        recorded.skipped.append("error")
    elif declaration.value_start is None:
        recorded.skipped.append("other")
    elif not reply["blocks"]:
        recorded.skipped.append("term" if is_theorem else "definition")
    else:
        _add_steps(source, recorded)
    return recorded


def _add_steps(source: Source, recorded: Recorded) -> None:
    blocks = recorded.reply["blocks"]
    recorded.skipped.extend(block["flaw"] for block in blocks if block["flaw"])
    placed = [(block["number"], *step) for block in blocks if not block["flaw"] for step in enumerate(block["steps"])]
    for number, position, step in sorted(placed, key=lambda entry: (entry[2]["range"][0], entry[0] > 0)):
        state, tactic = join_goals(step["goals"]), step_text(source.data, step)
        if number == 0:
            recorded.proof.append(tactic)
        if step["is_recursive"] or len(state) > MAX_STATE_CHARS:
            recorded.skipped.append("recursion" if step["is_recursive"] else "long")
        else:
            recorded.steps.append((Step(number, position, state, tactic), step["mentions"]))
