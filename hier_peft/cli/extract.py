"""`hier-peft extract`"""

import json
from typing import Any

import typer

import hier_peft
from hier_peft.cli import options
from hier_peft.common.terminal import printable
from hier_peft.lean.extraction.outputs import Extraction, Outputs
from hier_peft.lean.extraction.settings import ExtractSettings
from hier_peft.lean.steps import SKIP_REASONS

_SHOWN_REJECTIONS = 20


@options.flags(ExtractSettings)
def command(as_json: options.Json = False, **keywords: Any) -> None:
    """Turn Lean proofs into training steps. Run it again to resume. The exit status is 1 if a file had errors."""
    summary = hier_peft.extract(**keywords)
    described = _describe(summary, Outputs(summary.output, keywords["held_out"]))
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
        lines.append("No steps were found: only theorems with a proof have any.")
    return "\n".join(lines)
