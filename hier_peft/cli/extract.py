"""`hier-peft extract`"""

import json
import re
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from hier_peft.cli.install_lean import build_with_notice
from hier_peft.cli.lean_defaults import default_workers, project_around
from hier_peft.errors import HierPeftError
from hier_peft.lean.corpus import LeanFile, Outputs, Summary, extract_corpus, find_files
from hier_peft.lean.extraction import DEFAULT_TIMEOUT, SKIP_REASONS, FileSteps
from hier_peft.lean.toolchain import find_toolchain
from hier_peft.lean.worker import DEFAULT_MEMORY_LIMIT_MB


def command(
    paths: Annotated[list[Path], typer.Argument(help="Lean files, folders, a Lake project, or Init and Std.")],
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
) -> None:
    """Turn Lean proofs into training steps. Run it again to resume. The exit status is 1 if a file had errors."""
    if not 0 <= held_out <= 1:
        raise HierPeftError(f"--held-out is a share from 0 to 1, not {held_out}.")
    toolchain = find_toolchain(project or project_around(paths[0]))
    files = find_files(paths, toolchain)
    build_with_notice(toolchain)
    outputs = Outputs(output, held_out, seed)
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as progress:
        task = progress.add_task("Files", total=len(files))

        def report(_: LeanFile, result: FileSteps) -> None:
            if result.errors:
                more = f"\n(and {len(result.errors) - 1} more in this file)" if result.errors[1:] else ""
                console.print(_printable(f"error: {result.errors[0]}{more}"))
            progress.advance(task)

        summary = extract_corpus(files, toolchain, outputs, workers or default_workers(), timeout, memory_limit, report)
    print(json.dumps(vars(summary)) if as_json else _printable(_describe(summary, outputs)))
    if summary.errors:
        raise typer.Exit(1)


def _describe(summary: Summary, outputs: Outputs) -> str:
    lines = [f"{summary.steps:,} steps of {summary.theorems:,} theorems are in {outputs.steps}"]
    if outputs.held_out_share:
        lines.append(f"{summary.held_out_steps:,} held-out steps are in {outputs.held_out_steps}")
        lines.append(f"{summary.held_out_theorems:,} held-out theorems are in {outputs.held_out_theorems}")
    elif outputs.held_out_theorems.exists():
        lines.append(f"{outputs.held_out_theorems} is from an earlier run: its theorems are no longer held out.")
    if summary.resumed_files:
        lines.append(f"{summary.resumed_files:,} of {summary.files:,} files came from an earlier run.")
    lines += [f"Left out: {count:,} {SKIP_REASONS[reason]}" for reason, count in summary.skipped.items()]
    if summary.errors:
        lines.append(f"{len(summary.errors):,} of {summary.files:,} files had errors. Run again to retry only those.")
    elif not summary.steps + summary.held_out_steps:
        lines.append("No steps were found: only theorems, lemmas and examples with a `by` block have any.")
    return "\n".join(lines)


def _printable(text: str) -> str:
    """Lean's messages quote the file, which must not be able to drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
