"""`hier-peft fill`"""

import shlex
from typing import Annotated, Any

import typer

import hier_peft
from hier_peft.cli import options
from hier_peft.cli.reports import closing_lines, first_line, print_outcome, shown, values_in
from hier_peft.proving.filling.filler import HoleResult, Status
from hier_peft.proving.filling.job import FillOutcome
from hier_peft.proving.filling.settings import FillSettings


@options.flags(FillSettings)
def command(
    as_json: Annotated[bool, typer.Option("--json", help="Print a report on each hole, with the diff in it.")] = False,
    **keywords: Any,
) -> None:
    """Search each sorry where it stands, and print a diff. The exit status is 1 if a file or a hole was left out."""
    outcome, write = hier_peft.fill(**keywords), keywords["write"]
    print_outcome(outcome, _describe(outcome, write), as_json, write)
    if outcome.errors:
        raise typer.Exit(1)


def _cause(hole: HoleResult) -> str:
    if hole.counterexample:
        return f": it fails{values_in(hole.counterexample)}" if hole.counterexample.values else ""
    if hole.rests_on:
        return f": it rests on {', '.join(hole.rests_on):.200}"
    if hole.needs_compiler:
        return ": `bv_decide` proves it, but trusts the compiler. Add --trust-compiler to have that written"
    return f": {' '.join(str(hole.reason).split()):.200}" if hole.status == Status.OPEN else ""


def _account(hole: HoleResult) -> list[str]:
    lines = [
        *shown(hole.goals[0]),
        f"    Tried: {', '.join(f'{count:,} from {name}' for name, count in hole.tried.items())}",
    ]
    if closest := hole.closest:
        lines += [
            f"    Closest, after `{' '.join('; '.join(closest['tactics']).split()):.200}`:",
            *shown(closest["state"]),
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
                lines += shown(hole.counterexample.goal)
            elif hole.tried and not hole.needs_compiler:
                lines += _account(hole)
    if outcome.broken:
        lines.append(f"These have an error, which is no hole ({len(outcome.broken):,}):")
        lines += [f"  {file}:{line} in {name}: {first_line(said)}" for file, line, name, said in outcome.broken]
        files = shlex.join(dict.fromkeys(error.file for error in outcome.broken))
        lines.append(f"To mend broken proofs, run: hier-peft repair {files}")
    lines += closing_lines(outcome, write)
    if outcome.steps:
        lines.append(f"{outcome.steps:,} steps to train on are in {outcome.output}")
    return lines
