"""`hier-peft extract`"""

import json
from pathlib import Path
from typing import Annotated

import typer

import hier_peft
from hier_peft.cli import options
from hier_peft.extraction.outputs import Extraction, Outputs
from hier_peft.lean.steps import DEFAULT_TIMEOUT, SKIP_REASONS
from hier_peft.lean.worker import DEFAULT_MEMORY_LIMIT_MB
from hier_peft.terminal import printable

_SHOWN_REJECTIONS = 20


def command(
    paths: Annotated[
        list[str],
        typer.Argument(help="Lean files, folders, a Lake project, Init and Std; or data sets of whole proofs."),
    ],
    output: Annotated[Path, typer.Option(help="The JSON Lines file to write.")],
    project: Annotated[Path | None, typer.Option(help="The Lake project. Default: that of the first path.")] = None,
    held_out: Annotated[float, typer.Option(help="The share of theorems to hold out, beside the output.")] = 0.0,
    seed: Annotated[int, typer.Option(help="Picks the held-out theorems.")] = 0,
    limit: Annotated[int | None, typer.Option(min=1, help="Take only so many files, and so many rows.")] = None,
    header: options.Header = None,
    split: options.Split = None,
    columns: options.Columns = None,
    skip_bad_rows: options.SkipBadRows = False,
    workers: options.Workers = None,
    timeout: Annotated[
        int, typer.Option(min=1, help="Seconds for a file's imports, and for each declaration.")
    ] = DEFAULT_TIMEOUT,
    memory_limit: options.MemoryLimit = DEFAULT_MEMORY_LIMIT_MB,
    trust_remote_code: Annotated[bool, typer.Option("--trust-remote-code", help="Let rows run code.")] = False,
    as_json: options.Json = False,
) -> None:
    """Turn Lean proofs into training steps. Run it again to resume. The exit status is 1 if a file had errors."""
    summary = hier_peft.extract(**options.keywords(locals()))
    described = _describe(summary, Outputs(summary.output, held_out))
    print(json.dumps(vars(summary), default=str) if as_json else printable(described))
    if summary.has_failed:
        raise typer.Exit(1)


def _describe(summary: Extraction, outputs: Outputs) -> str:
    lines = [f"{summary.steps:,} steps of {summary.theorems:,} theorems are in {outputs.steps}"]
    if outputs.held_out_share:
        lines.append(f"{summary.held_out_steps:,} held-out steps are in {outputs.held_out_steps}")
        lines.append(f"{summary.held_out_theorems:,} held-out theorems are in {outputs.held_out_theorems}")
    if summary.kept_earlier_output:
        lines = ["Nothing was written. Mend the cause and run again, or choose another --output."]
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
        lines.append("No steps were found: only theorems with a `by` block have any.")
    return "\n".join(lines)
