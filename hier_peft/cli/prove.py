"""`hier-peft prove`"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import hier_peft
from hier_peft.cli import options
from hier_peft.cli import search_options as flags
from hier_peft.generation.settings import DEFAULT_BATCH_SIZE
from hier_peft.lean.worker import DEFAULT_MEMORY_LIMIT_MB
from hier_peft.proving.results import Ending
from hier_peft.proving.settings import BEST_FIRST, SearchSettings
from hier_peft.terminal import printable

_SHOWN_STATEMENTS = 20
_FAILURES: dict[str, str] = {
    Ending.STATEMENT: "did not elaborate",
    Ending.RESTS_ON_SORRY: "rested on a definition with a `sorry`",
    Ending.EXHAUSTED: "ran out of states",
    Ending.BUDGET: "used up the budget",
    Ending.TIME: "ran out of time",
}


def command(
    theorems: Annotated[
        str,
        flags.theorems(
            "minif2f, proofnet, rows of statements, held-out theorems, a .lean file, a folder or a project."
        ),
    ],
    output: Annotated[Path, typer.Option(help="The run's folder.")],
    split: Annotated[str | None, flags.theorems("Such as valid or test.")] = None,
    header: options.Header = None,
    columns: options.Columns = None,
    limit: Annotated[int | None, flags.theorems("Take only the first so many.", min=1)] = None,
    project: Annotated[Path | None, flags.theorems("The Lake project that has the imports, such as Mathlib.")] = None,
    model: flags.Model = None,
    tactics: flags.Tactics = None,
    server: flags.Server = None,
    prover: flags.Prover = None,
    tokenizer: flags.Tokenizer = None,
    prompt_format: flags.PromptFormat = None,
    base_model: flags.BaseModel = None,
    dtype: flags.Dtype = None,
    trust_remote_code: flags.TrustRemoteCode = False,
    server_timeout: flags.ServerTimeout = 300,
    server_retries: flags.ServerRetries = 4,
    strategy: Annotated[str, flags.search("best-first, sampling or whole-proof.")] = BEST_FIRST,
    k: Annotated[
        list[str] | None, flags.search("The budget K = N × S. Several, as in 1,2,4, get a subfolder each.", "--k")
    ] = None,
    attempts: Annotated[int | None, flags.search("N, the independent attempts at a theorem.")] = None,
    samples: flags.Samples = None,
    expansions: flags.Expansions = SearchSettings.expansions,
    time_limit: Annotated[float, flags.search("Seconds for a theorem.")] = SearchSettings.time_limit,
    tactic_timeout: flags.TacticTimeout = SearchSettings.tactic_timeout,
    decoding: flags.Decoding = None,
    temperature: flags.Temperature = None,
    top_p: flags.TopP = None,
    max_new_tokens: flags.MaxNewTokens = None,
    normalize_length: flags.NormalizeLength = False,
    seed: flags.Seed = 0,
    workers: flags.Workers = None,
    batch_size: flags.BatchSize = DEFAULT_BATCH_SIZE,
    memory_limit: flags.MemoryLimit = DEFAULT_MEMORY_LIMIT_MB,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON, a line for each run.")] = False,
) -> None:
    """Search for proofs that Lean accepts. Run it again to resume. The exit status is 1 if no theorem elaborates."""
    for summary in hier_peft.prove_all(**options.keywords(locals())).summaries:
        print(json.dumps(summary) if as_json else printable(_describe(summary)))
        if len(summary["not_elaborated"]) == summary["theorems"] + len(summary["seen"]):
            typer.echo("error: no theorem elaborates. Check their header, and --project.", err=True)
            raise typer.Exit(1)


def _describe(summary: dict[str, Any]) -> str:
    lines = ["There is no pass rate."]
    if summary["theorems"]:
        low, high = summary["interval"]
        lines = [
            f"Proved {summary['proved']:,} of {summary['theorems']:,} at K = {summary['k']}: "
            f"{summary['pass_rate']:.2%} (95% interval {low:.1%} to {high:.1%}), "
            f"{summary['proved_in_several_steps']:,} in several steps."
        ]
    if failures := [f"{count:,} {_FAILURES.get(kind, kind)}" for kind, count in summary["failures"].items()]:
        lines.append(f"Of the others, {', '.join(failures)}.")
    if summary["seen"]:
        lines.append(f"Not scored: {len(summary['seen']):,} theorems that the model has been trained on.")
    for key, verdict in (("not_elaborated", "did not elaborate"), ("rests_on_sorry", "cannot be proved")):
        for name, message in list(summary[key].items())[:_SHOWN_STATEMENTS]:
            lines.append(f"  {name} {verdict}: {' '.join(str(message).removeprefix(f'{name}: ').split())[:200]}")
        if (more := len(summary[key]) - _SHOWN_STATEMENTS) > 0:
            lines.append(f"  and {more:,} more, whose rows give the reasons")
    lines.append(
        f"Summed over theorems: {summary['model_seconds']:,.0f} s for the model, {summary['lean_seconds']:,.0f} s in "
        f"Lean, {summary['load_seconds']:,.0f} s loading. The results are in {summary['output']}"
    )
    return "\n".join(lines)
