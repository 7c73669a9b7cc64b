"""Flags that several commands take, each with one syntax and one help text."""

from pathlib import Path
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Tagger = Annotated[str, typer.Option(help="auto, lean, lean-paper, coq (or rocq), isabelle, or an installed tagger.")]
MergeLevels = Annotated[list[str] | None, typer.Option(help="Levels to treat as one, such as case,type,instance.")]
Split = Annotated[str | None, typer.Option(help="The data's split, if it has several: train, val or test.")]
Columns = Annotated[list[str] | None, typer.Option(help="Your columns by role, as in ROLE=COLUMN,ROLE=COLUMN.")]
Header = Annotated[
    str | None,
    typer.Option(
        help="Lean text to put before each row's statement, in place of its own header.",
        callback=lambda text: text and text.replace("\\n", "\n"),  # A shell passes `\n` on as two characters.
    ),
]
SkipBadRows = Annotated[bool, typer.Option("--skip-bad-rows", help="Count unreadable rows and go on.")]
MaxLength = Annotated[int, typer.Option(min=2, help="The most tokens in an example.")]
TrustRemoteCode = Annotated[bool, typer.Option("--trust-remote-code", help="Run code from the model's repository.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Lean processes. Default: one a core, 8 at most.")]
MemoryLimit = Annotated[int, typer.Option(min=1, help="Megabytes for each Lean process.")]
Report = Annotated[
    Path | None, typer.Option("--report", "--output", metavar="FILE.html", help="Also write a self-contained page.")
]
Plots = Annotated[Path | None, typer.Option(metavar="DIR", help="Also write each figure as a file.")]
PlotFormat = Annotated[str, typer.Option(metavar="png|svg", help="For --plots.")]


def keywords(flags: dict[str, Any]) -> dict[str, Any]:
    """A command's `locals()` as its function's keywords: all but those that say how to print the result."""
    return {name: value for name, value in flags.items() if name not in ("as_json", "markdown")}
