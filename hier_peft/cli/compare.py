"""`hier-peft compare`"""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from hier_peft.errors import HierPeftError
from hier_peft.proving.settings import parse_ks


class PlotFormat(StrEnum):
    PNG = "png"
    SVG = "svg"


def command(
    baseline: Annotated[Path, typer.Argument(help="A run, its results.jsonl, or a folder of runs at several K.")],
    ours: Annotated[Path, typer.Argument(help="The same, for the model that is judged.")],
    k: Annotated[
        list[str] | None, typer.Option("--k", help="The budgets to show, such as 1,2,4. Default: the runs' own.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    report: Annotated[Path | None, typer.Option(help="Also write a self-contained HTML report to this file.")] = None,
    plots: Annotated[Path | None, typer.Option(help="Also write the figures to this folder.")] = None,
    plot_format: Annotated[PlotFormat, typer.Option(help="For --plots.")] = PlotFormat.PNG,
) -> None:
    """Compare two proof-search runs on the same theorems, and say whether the difference could be chance."""
    from hier_peft.analysis.comparison import compare_runs
    from hier_peft.analysis.tables import as_markdown, print_comparison

    if as_json and markdown:
        raise HierPeftError("Choose one of --json and --markdown.")
    comparison = compare_runs(baseline, ours, parse_ks(k or []))
    if as_json:
        print(json.dumps(comparison))
    elif markdown:
        print(as_markdown(comparison))
    else:
        print_comparison(comparison)
    if report or plots:
        from hier_peft.analysis.report import write_comparison

        write_comparison(comparison, report, plots, plot_format.value)
