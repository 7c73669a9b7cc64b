"""One Lean file to training steps."""

import threading
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hier_peft.data.step_rows import STEPS_FORMAT_VERSION
from hier_peft.errors import HierPeftError
from hier_peft.files import read_text
from hier_peft.lean.excerpts import step_text
from hier_peft.lean.results import join_goals
from hier_peft.lean.source import Command, Source
from hier_peft.lean.toolchain import Options, Toolchain
from hier_peft.lean.worker import DEFAULT_MEMORY_LIMIT_MB, Reply, RequestError, Worker

DEFAULT_TIMEOUT = 300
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

    steps: list[dict[str, Any]] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)
    rejected: list[str] = field(default_factory=list)
    """The place and cause of each row that Lean does not accept. Unlike an error, that is not tried again."""


def extract_file(
    path: Path,
    label: str,
    toolchain: Toolchain,
    timeout: float = DEFAULT_TIMEOUT,
    memory_limit_mb: int = DEFAULT_MEMORY_LIMIT_MB,
    stop: threading.Event | None = None,
) -> FileSteps:
    """Record the theorems of `path`, which rows and messages call `label`. `timeout` applies to each command."""
    result = FileSteps()
    where = label
    # A process imports only once, so each file has its own.
    worker = Worker(toolchain, memory_limit_mb, stop)
    try:
        text = read_text(path)
        module, options = toolchain.module_of(path)
        options |= RECORDING_OPTIONS
        source = Source.open(worker, toolchain, text, label, module, options, timeout, is_trusted=True)
        while not (command := source.commands[-1]).is_end:
            where = f"{label}, line {command.line}"
            _extract_command(source, command, label, result)
            worker.free(command.place)
        result.errors += _located(label, command.parse_errors)
    except RequestError as error:
        result.errors.append(f"{where}: {error}")
    except HierPeftError as error:
        result.errors.append(str(error))
    finally:
        worker.close()
    return result


def _extract_command(source: Source, command: Command, label: str, result: FileSteps) -> None:
    declaration = command.declaration
    has_proof = declaration is not None and declaration.value_start is not None
    is_theorem = source.is_theorem(command)
    reply = source.elaborate_last(record=is_theorem)
    result.errors += _located(label, reply["errors"])
    if declaration is None:
        return
    if declaration.keyword == "mutual":
        result.skipped["mutual"] += 1
    elif is_theorem and reply["errors"]:
        result.skipped["error"] += 1
    elif not has_proof:
        result.skipped["other"] += 1
    elif not is_theorem:
        result.skipped["definition"] += 1
    else:
        origin = {"theorem": command.name_in(label), "file": label, "line": command.line}
        add_steps(source, command, reply, origin, source.short_header(command), result)


def add_steps(
    source: Source, command: Command, reply: Reply, origin: dict[str, Any], header: str, result: FileSteps
) -> None:
    """Add a row for each step that Lean recorded for `command`. `origin` holds the keys that name the theorem."""
    steps = []
    if not reply["blocks"]:
        result.skipped["term"] += 1
    for block in reply["blocks"]:
        if block["flaw"]:
            result.skipped[block["flaw"]] += 1
        else:
            steps += [(block["number"], position, step) for position, step in enumerate(block["steps"])]
    rows = [
        {
            "format_version": STEPS_FORMAT_VERSION,
            **origin,
            "block": number,
            "position": position,
            "state": join_goals(step["goals"]),
            "tactic": step_text(source.data, step),
        }
        for number, position, step in sorted(steps, key=lambda entry: entry[2]["range"][0])
    ]
    if rows:
        proof = [row["tactic"] for row in rows if row["block"] == 0]
        rows[0] |= {"header": header, "declaration": source.with_proof(command), "proof": proof, "rows": len(rows)}
    result.steps += rows


def _located(label: str, errors: list[tuple[int, str]]) -> list[str]:
    return [f"{label}, line {line}: {message[:500]}" for line, message in errors]
