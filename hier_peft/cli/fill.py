"""`hier-peft fill`"""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import hier_peft
from hier_peft.cli import options
from hier_peft.common.terminal import note
from hier_peft.proving.filling.filler import HoleResult, Status
from hier_peft.proving.filling.job import FillOutcome, FillSettings

_SHOWN_LINES = 12


@options.flags(FillSettings)
def command(
    as_json: Annotated[bool, typer.Option("--json", help="Print a report on each hole, with the diff in it.")] = False,
    **keywords: Any,
) -> None:
    """Search each sorry where it stands, and print a diff. The exit status is 1 if a file or a hole was left out."""
    outcome, write = hier_peft.fill(**keywords), keywords["write"]
    if as_json:
        print(json.dumps(outcome.to_dict()))
    else:
        if not write:
            sys.stdout.flush()
            sys.stdout.buffer.write(outcome.diff.encode())  # As bytes, since it must match the files' own.
            sys.stdout.flush()
        note(*_describe(outcome, write))
    if outcome.errors:
        note(*(f"error: {error}" for error in outcome.errors))
        raise typer.Exit(1)


def _shown(state: str) -> list[str]:
    lines = [f"      {line:.200}" for line in state.split("\n")]
    return lines if len(lines) <= _SHOWN_LINES else ["      …", *lines[-_SHOWN_LINES:]]


def _cause(hole: HoleResult) -> str:
    if hole.counterexample:
        values = ", ".join(f"{name} = {value:.200}" for name, value in hole.counterexample.values.items())
        return f": it fails for {values}" if values else ""
    if hole.rests_on:
        return f": it rests on {', '.join(hole.rests_on):.200}"
    if hole.needs_compiler:
        return ": `bv_decide` proves it, but trusts the compiler. Add --trust-compiler to have that written"
    return f": {' '.join(str(hole.reason).split()):.200}" if hole.status == Status.OPEN else ""


def _account(hole: HoleResult) -> list[str]:
    lines = [
        *_shown(hole.goals[0]),
        f"    Tried: {', '.join(f'{count:,} from {name}' for name, count in hole.tried.items())}",
    ]
    if closest := hole.closest:
        lines += [
            f"    Closest, after `{' '.join('; '.join(closest['tactics']).split()):.200}`:",
            *_shown(closest["state"]),
        ]
    return lines


def _describe(outcome: FillOutcome, write: bool) -> list[str]:
    proved, resting, still_open, data, false = map(outcome.count, Status)
    lines = [f"Proved {proved:,} of {proved + resting + still_open + false:,} holes."]
    for status, count, title in (
        (Status.FALSE, false, "False, so no proof exists"),
        (Status.RESTS_ON_SORRY, resting, "Filled, but resting on a hole that is still open"),
        (Status.OPEN, still_open, "Still open"),
        (Status.DATA, data, "Left, since they stand for data and not for a proof"),
    ):
        if count:
            lines.append(f"{title} ({count:,}):")
        for hole in (hole for hole in outcome.holes if hole.status == status):
            lines.append(f"  {hole.file}:{hole.line}:{hole.column} in {hole.declaration}{_cause(hole)}")
            if hole.counterexample:
                lines += _shown(hole.counterexample.goal)
            elif hole.tried and not hole.needs_compiler:
                lines += _account(hole)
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
    if outcome.steps:
        lines.append(f"{outcome.steps:,} steps to train on are in {outcome.output}")
    return lines
