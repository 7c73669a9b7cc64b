"""`hier-peft check`"""

import json
from typing import Any

import typer

import hier_peft
from hier_peft.cli import options
from hier_peft.cli.prove import NOTHING_ELABORATES, unposed_lines
from hier_peft.common.terminal import printable
from hier_peft.proving.checking.job import CheckSettings, CheckSummary
from hier_peft.proving.runs.results import RESULTS_NAME

_FAILURES = {
    "error": "had an error",
    "syntax": "did not parse",
    "other_statement": "proved another statement",
    "unsound": "rested on `sorry` or an axiom",
    "refused": "could have run code",
    "timeout": "ran out of time",
    "memory": "ran out of memory",
    "crash": "crashed Lean",
    "too_large": "were too long",
    "cut": "were cut at the limit of tokens",
    "statement": "answered a statement that does not elaborate",
    "rests_on_sorry": "answered a statement that rests on a `sorry`",
}


@options.flags(CheckSettings)
def command(as_json: options.Json = False, **keywords: Any) -> None:
    """Judge answers that were written elsewhere. Run it again to resume. The status is 1 if no theorem elaborates."""
    summary = hier_peft.check(**keywords).summary
    print(json.dumps(summary) if as_json else printable(_describe(summary)))
    if len(summary["not_elaborated"]) == summary["theorems"]:
        typer.echo(NOTHING_ELABORATES, err=True)
        raise typer.Exit(1)


def _describe(summary: CheckSummary) -> str:
    failures = ", ".join(f"{count:,} {_FAILURES.get(kind, kind)}" for kind, count in summary["failures"].items())
    lines = [
        f"Lean accepts {summary['proved_answers']:,} of {summary['answers']:,} answers, which prove "
        f"{summary['proved']:,} of {summary['theorems']:,} theorems.",
        ", ".join(f"pass@{k}: {rate:.2%}" for k, rate in summary["pass_at_k"].items()),
    ]
    if failures:
        lines.append(f"Of the other answers, {failures}.")
    lines += unposed_lines("did not elaborate", summary["not_elaborated"])
    lines.append(f"Each answer's verdict and its reason are in {summary['output']}/{RESULTS_NAME}")
    return "\n".join(lines)
