"""`hier-peft compare`"""

import json
from pathlib import Path
from typing import Annotated

import typer

import hier_peft
from hier_peft.analysis.tables import as_markdown, print_comparison
from hier_peft.cli import options
from hier_peft.errors import HierPeftError


def command(
    baseline: Annotated[Path, typer.Argument(help="A run, its results.jsonl, or a folder of runs at several K.")],
    ours: Annotated[Path, typer.Argument(help="The same, for the model that is judged.")],
    k: Annotated[
        list[str] | None, typer.Option("--k", help="The budgets to show, such as 1,2,4. Default: the runs' own.")
    ] = None,
    as_json: options.Json = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    report: options.Report = None,
    plots: options.Plots = None,
    plot_format: options.PlotFormat = "png",
) -> None:
    """Compare two proof-search runs on the same theorems, and say whether the difference could be chance."""
    if as_json and markdown:
        raise HierPeftError("Choose one of --json and --markdown.")
    comparison = hier_peft.compare(**options.keywords(locals()))
    if as_json or markdown:
        print(json.dumps(comparison) if as_json else as_markdown(comparison))
    else:
        print_comparison(comparison)
