"""What the reports of `fill` and `repair` share."""

import json
import sys
from pathlib import Path
from typing import Any, Protocol

from hier_peft.common.terminal import note
from hier_peft.lean.questions import Counterexample
from hier_peft.proving.tactics.chat import Usage

_SHOWN_LINES = 12


class Outcome(Protocol):
    diff: str
    root: Path
    written: list[str]
    errors: list[str]
    usage: Usage | None

    def to_dict(self) -> dict[str, Any]: ...


def print_outcome(outcome: Outcome, report: list[str], as_json: bool, write: bool) -> None:
    """The diff or the JSON goes to standard output, and all else to standard error."""
    if as_json:
        print(json.dumps(outcome.to_dict()))
    else:
        if not write:
            sys.stdout.flush()
            sys.stdout.buffer.write(outcome.diff.encode())  # As bytes, since it must match the files' own.
            sys.stdout.flush()
        note(*report)
    note(*(f"error: {error}" for error in outcome.errors))


def shown(state: str) -> list[str]:
    lines = [f"      {line:.200}" for line in state.split("\n")]
    return lines if len(lines) <= _SHOWN_LINES else ["      …", *lines[-_SHOWN_LINES:]]


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:200]


def values_in(counterexample: Counterexample) -> str:
    values = ", ".join(f"{name} = {value:.200}" for name, value in counterexample.values.items())
    return f" for {values}" if values else ""


def closing_lines(outcome: Outcome, write: bool) -> list[str]:
    lines = []
    if usage := outcome.usage:
        lines.append(
            f"The chat model answered {usage.requests:,} requests, with {usage.prompt_tokens:,} tokens in and "
            f"{usage.completion_tokens:,} out."
        )
    if outcome.written:
        lines.append(f"Changed {', '.join(outcome.written)}.")
    elif outcome.diff and not write:
        where = "" if outcome.root == Path.cwd() else f" in {outcome.root}"
        lines.append(f"No file was changed. Give the diff to `git apply`{where}, or add --write.")
    return lines
