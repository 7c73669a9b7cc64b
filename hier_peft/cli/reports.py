"""Printing what `fill` or `repair` has done."""

import json
import sys
from pathlib import Path
from typing import Any, Protocol

from hier_peft.common.terminal import note


class Outcome(Protocol):
    diff: str
    root: Path
    written: list[str]
    errors: list[str]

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
        note(*report, *_what_changed(outcome, write))
    note(*(f"error: {error}" for error in outcome.errors))


def _what_changed(outcome: Outcome, write: bool) -> list[str]:
    if outcome.written:
        return [f"Changed {', '.join(outcome.written)}."]
    where = "" if outcome.root == Path.cwd() else f" in {outcome.root}"
    advice = f"No file was changed. Give the diff to `git apply`{where}, or add --write."
    return [advice] if outcome.diff and not write else []
