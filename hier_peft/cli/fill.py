"""`hier-peft fill`"""

from typing import Annotated, Any

import typer

import hier_peft
from hier_peft.cli import options
from hier_peft.cli.reports import print_outcome
from hier_peft.proving.filling.filler import Status
from hier_peft.proving.filling.report import describe
from hier_peft.proving.filling.settings import FillSettings


@options.flags(FillSettings)
def command(
    as_json: Annotated[bool, typer.Option("--json", help="Print a report on each hole, with the diff in it.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show each open goal, and what was tried.")] = False,
    fail_on_open: Annotated[
        bool, typer.Option("--fail-on-open", help="Exit with 1 unless every hole is proved, as for CI.")
    ] = False,
    **keywords: Any,
) -> None:
    """Search each sorry where it stands, and print a diff. The exit status is 1 if a file or a hole was left out."""
    outcome = hier_peft.fill(**keywords)
    steps = [f"Steps to train on ({outcome.steps:,}) are in {outcome.output}"] if outcome.steps else []
    print_outcome(outcome, describe(outcome, verbose) + steps, as_json, keywords["write"])
    if outcome.errors or (fail_on_open and outcome.count(Status.PROVED) < len(outcome.holes)):
        raise typer.Exit(1)
