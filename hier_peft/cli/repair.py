"""`hier-peft repair`"""

from typing import Annotated, Any

import typer

import hier_peft
from hier_peft.cli import options
from hier_peft.cli.reports import print_outcome
from hier_peft.proving.filling.settings import FillSettings
from hier_peft.proving.repairing.report import describe


@options.flags(FillSettings)
def command(
    as_json: Annotated[bool, typer.Option("--json", help="Print a report on each error, with the diff in it.")] = False,
    **keywords: Any,
) -> None:
    """Make broken proofs work again, and print a diff. The exit status is 1 while errors remain in the files."""
    outcome, write = hier_peft.repair(**keywords), keywords["write"]
    print_outcome(outcome, describe(outcome), as_json, write)
    if not outcome.is_complete or (outcome.diff and not write):
        raise typer.Exit(1)
