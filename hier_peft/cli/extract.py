"""`hier-peft extract`"""

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from hier_peft.cli.lean_defaults import default_workers, project_around
from hier_peft.data.download import download, is_url
from hier_peft.data.files import DATA_SUFFIXES
from hier_peft.data.report import Report
from hier_peft.errors import HierPeftError
from hier_peft.lean.build import build_program
from hier_peft.lean.corpus import Extraction, Job, Outputs, extract_corpus, find_files, names_lean_files
from hier_peft.lean.extraction import DEFAULT_TIMEOUT, SKIP_REASONS, FileSteps
from hier_peft.lean.rows import ProofRow, RowBatch, in_batches, read_proof_rows
from hier_peft.lean.toolchain import find_toolchain
from hier_peft.lean.worker import DEFAULT_MEMORY_LIMIT_MB
from hier_peft.terminal import printable

_SHOWN_REJECTIONS = 20
_FOR_ROWS = "Rows of whole proofs"


def command(
    paths: Annotated[
        list[str],
        typer.Argument(help="Lean files, folders, a Lake project, Init and Std; or data sets of whole proofs."),
    ],
    output: Annotated[Path, typer.Option(help="The JSON Lines file to write.")],
    project: Annotated[
        Path | None, typer.Option(help="The Lake project. Default: the one around the first path.")
    ] = None,
    held_out: Annotated[
        float, typer.Option(help="The share of theorems to hold out, in files beside the output.")
    ] = 0.0,
    seed: Annotated[int, typer.Option(help="Picks the held-out theorems.")] = 0,
    workers: Annotated[int | None, typer.Option(min=1, help="Lean processes. Default: one a core, 8 at most.")] = None,
    timeout: Annotated[
        int, typer.Option(min=1, help="Seconds for a file's imports, and for each declaration.")
    ] = DEFAULT_TIMEOUT,
    memory_limit: Annotated[
        int, typer.Option(min=1, help="Megabytes for each Lean process.")
    ] = DEFAULT_MEMORY_LIMIT_MB,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
    header: Annotated[
        str | None, typer.Option(help="Lean text to put before each, in place of its own.", rich_help_panel=_FOR_ROWS)
    ] = None,
    split: Annotated[str | None, typer.Option(help="Such as train or valid.", rich_help_panel=_FOR_ROWS)] = None,
    columns: Annotated[
        list[str] | None, typer.Option(help="Your columns, as in statement=A,proof=B.", rich_help_panel=_FOR_ROWS)
    ] = None,
    skip_bad_rows: Annotated[
        bool, typer.Option("--skip-bad-rows", help="Count unreadable rows and go on.", rich_help_panel=_FOR_ROWS)
    ] = False,
) -> None:
    """Turn Lean proofs into training steps. Run it again to resume. The exit status is 1 if a file had errors."""
    if not 0 <= held_out <= 1:
        raise HierPeftError(f"--held-out is a share from 0 to 1, not {held_out}.")
    toolchain = find_toolchain(project or project_around(Path(paths[0])))
    outputs = Outputs(output, held_out, seed)
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    lean_paths = [path for path in paths if names_lean_files(path, toolchain)]
    data_sets = [path for path in dict.fromkeys(paths) if path not in lean_paths]
    if not data_sets and (header is not None or split or columns):
        raise HierPeftError("--header, --split and --columns are for rows of whole proofs, and these are Lean files.")
    files = find_files(lean_paths, toolchain)
    rows: list[ProofRow] = []
    reports = [Report() for _ in data_sets]
    for path, report in zip(data_sets, reports, strict=True):
        if outputs.would_replace(Path(path).expanduser()):
            raise HierPeftError(f"{path} would be replaced by its own steps. Choose another --output.")
        try:
            local = str(download(path)) if is_url(path) else path
            rows += read_proof_rows(
                local, split, columns, skip_bad_rows, header and header.replace("\\n", "\n"), report
            )
        except HierPeftError as error:
            raise HierPeftError(f"{_why_not_lean(Path(path))}{error}") from error
        console.print(str(report))
    build_program(toolchain)
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as progress:
        file_task = progress.add_task("Files", total=len(files), visible=bool(files))
        row_task = progress.add_task("Rows", total=len(rows), visible=bool(rows))
        said: set[str] = set()

        def show(part: Job, result: FileSteps) -> None:
            # Every batch of a data set would report the same missing import.
            if result.errors and result.errors[0] not in said:
                said.add(result.errors[0])
                more = f"\n(and {len(result.errors) - 1} more in this file)" if result.errors[1:] else ""
                console.print(printable(f"error: {result.errors[0]}{more}"))
            progress.advance(*((row_task, len(part.rows)) if isinstance(part, RowBatch) else (file_task, 1)))

        parts: list[Job] = [*files, *in_batches(rows)]
        summary = extract_corpus(parts, toolchain, outputs, workers or default_workers(), timeout, memory_limit, show)
    facts = vars(summary) | {"data_sets": [vars(report) for report in reports]}
    print(json.dumps(facts) if as_json else printable(_describe(summary, outputs)))
    if summary.errors or 0 < summary.rows == len(summary.rejected):
        raise typer.Exit(1)


def _why_not_lean(path: Path) -> str:
    """For the user who meant Lean files, and is about to read an error about data."""
    if path.is_dir():
        return f"{path} has no .lean files, so it was read as data. "
    is_odd = path.is_file() and not path.name.lower().removesuffix(".gz").endswith(DATA_SUFFIXES)
    return f"{path} is not a .lean file, so it was read as data. " if is_odd else ""


def _describe(summary: Extraction, outputs: Outputs) -> str:
    lines = [f"{summary.steps:,} steps of {summary.theorems:,} theorems are in {outputs.steps}"]
    if outputs.held_out_share:
        lines.append(f"{summary.held_out_steps:,} held-out steps are in {outputs.held_out_steps}")
        lines.append(f"{summary.held_out_theorems:,} held-out theorems are in {outputs.held_out_theorems}")
    elif outputs.held_out_theorems.exists():
        lines.append(f"{outputs.held_out_theorems} is from an earlier run: its theorems are no longer held out.")
    if summary.resumed_files:
        lines.append(f"{summary.resumed_files:,} of {summary.files:,} files came from an earlier run.")
    if summary.resumed_rows:
        lines.append(f"{summary.resumed_rows:,} of {summary.rows:,} rows came from an earlier run.")
    if summary.nested_steps:
        lines.append(f"Steps in a nested `by`, which prompts with the proof so far leave out: {summary.nested_steps:,}")
    lines += [f"Left out: {count:,} {SKIP_REASONS[reason]}" for reason, count in summary.skipped.items()]
    if summary.rejected:
        lines.append(f"Left out: {len(summary.rejected):,} of {summary.rows:,} rows, which Lean rejects:")
        lines += [f"  {rejection[:200]}" for rejection in summary.rejected[:_SHOWN_REJECTIONS]]
        if (more := len(summary.rejected) - _SHOWN_REJECTIONS) > 0:
            lines.append(f"  and {more:,} more, which --json lists")
    if summary.errors:
        parts = "files and batches of rows" if summary.rows else f"of {summary.files:,} files"
        lines.append(f"{len(summary.errors):,} {parts} had errors. Run again to retry only those.")
    elif 0 < summary.rows == len(summary.rejected):
        lines.append("Lean accepts no row. Give rows that have no imports a --header, and a --project that has them.")
    elif not summary.steps + summary.held_out_steps:
        lines.append("No steps were found: only theorems, lemmas and examples with a `by` block have any.")
    return "\n".join(lines)
