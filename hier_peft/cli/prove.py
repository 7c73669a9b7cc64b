"""`hier-peft prove`"""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

import hier_peft
from hier_peft.cli import options
from hier_peft.common.terminal import printable
from hier_peft.common.user_files.folders import PAIRS_NAME
from hier_peft.proving.runs.all_theorems import ProveAllSettings
from hier_peft.proving.runs.results import Summary
from hier_peft.proving.search.result import Ending

NOTHING_ELABORATES = "error: no theorem elaborates. Check their header, and --project."
_SHOWN_STATEMENTS = 20
_FAILURES: dict[str, str] = {
    Ending.STATEMENT: "did not elaborate",
    Ending.RESTS_ON_SORRY: "rested on a definition with a `sorry`",
    Ending.EXHAUSTED: "ran out of states",
    Ending.BUDGET: "used up the budget",
    Ending.TIME: "ran out of time",
    Ending.CUT: "got only replies that were cut",
}


@options.flags(ProveAllSettings)
def command(
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON, a line for each run.")] = False,
    **keywords: Any,
) -> None:
    """Search for proofs that Lean accepts. Run it again to resume. The exit status is 1 if no theorem elaborates."""
    for summary in hier_peft.prove_all(**keywords).summaries:
        print(json.dumps(summary) if as_json else printable(_describe(summary)))
        if len(summary["not_elaborated"]) == summary["theorems"] + len(summary["seen"]):
            typer.echo(NOTHING_ELABORATES, err=True)
            raise typer.Exit(1)


def unposed_lines(verdict: str, messages: dict[str, str | None]) -> Iterator[str]:
    for name, message in list(messages.items())[:_SHOWN_STATEMENTS]:
        yield f"  {name} {verdict}: {' '.join(str(message).removeprefix(f'{name}: ').split())[:200]}"
    if (more := len(messages) - _SHOWN_STATEMENTS) > 0:
        yield f"  and {more:,} more, whose rows give the reasons"


def _describe(summary: Summary) -> str:
    lines = ["There is no pass rate."]
    if summary["interval"]:
        low, high = summary["interval"]
        lines = [
            f"Proved {summary['proved']:,} of {summary['theorems']:,} at K = {summary['k']}: "
            f"{summary['pass_rate']:.2%} (95% interval {low:.1%} to {high:.1%}), "
            f"{summary['proved_in_several_steps']:,} in several steps."
        ]
    if failures := [f"{count:,} {_FAILURES.get(kind, kind)}" for kind, count in summary["failures"].items()]:
        lines.append(f"Of the others, {', '.join(failures)}.")
    if cut := summary["cut_replies"]:
        lines.append(f"Replies that were cut at the limit of tokens, which --max-new-tokens raises: {cut:,}.")
    if len(steps := summary["steps_by_source"]) > 1:
        lines.append(f"The proofs' steps by source: {', '.join(f'{name} {count:,}' for name, count in steps.items())}.")
    if summary["pairs"] is not None:
        lines.append(f"Preference pairs: {summary['pairs']:,}, in {PAIRS_NAME}.")
    if summary["seen"]:
        lines.append(f"Not scored: {len(summary['seen']):,} theorems that the model has been trained on.")
    lines += unposed_lines("did not elaborate", summary["not_elaborated"])
    lines += unposed_lines("cannot be proved", summary["rests_on_sorry"])
    lines.append(
        f"Summed over theorems: {summary['model_seconds']:,.0f} s for candidates, {summary['lean_seconds']:,.0f} s in "
        f"Lean, {summary['load_seconds']:,.0f} s loading. The results are in {summary['output']}"
    )
    return "\n".join(lines)
