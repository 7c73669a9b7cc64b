"""`hier-peft prove`"""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from hier_peft.cli.lean_defaults import default_workers, project_around
from hier_peft.config import CONFIG_NAME, HierarchyConfig
from hier_peft.data.prompts import get_prompt_format
from hier_peft.data.report import Report
from hier_peft.data.tokenizer import load_tokenizer
from hier_peft.errors import HierPeftError
from hier_peft.generation.generator import FixedTactics, Generator
from hier_peft.generation.server import API_KEY_VARIABLE, ServerGenerator
from hier_peft.generation.settings import DEFAULT_BATCH_SIZE
from hier_peft.lean import Lean, find_toolchain
from hier_peft.lean.build import build_program
from hier_peft.lean.worker import DEFAULT_MEMORY_LIMIT_MB
from hier_peft.proving.problems import read_problems
from hier_peft.proving.results import Ending, Result
from hier_peft.proving.run import Rank, SearchRun, require_imports
from hier_peft.proving.settings import BEST_FIRST, DEFAULT_K, SearchSettings, parse_ks
from hier_peft.terminal import printable

_SHOWN_STATEMENTS = 20
_FAILURES: dict[str, str] = {
    Ending.STATEMENT: "did not elaborate",
    Ending.EXHAUSTED: "ran out of states",
    Ending.BUDGET: "used up the budget",
    Ending.TIME: "ran out of time",
}


def _panel(title: str) -> Any:
    return lambda text, *names, **options: typer.Option(*names, help=text, rich_help_panel=title, **options)


_theorems, _tactics, _search, _machine = map(_panel, ("Theorems", "Tactics", "Search", "Machine"))


def command(
    theorems: Annotated[
        str, _theorems("minif2f, proofnet, a file or hub set of statements, held-out theorems, or a .lean file.")
    ],
    output: Annotated[Path, typer.Option(help="The run's folder.")],
    split: Annotated[str | None, _theorems("Such as valid or test.")] = None,
    header: Annotated[str | None, _theorems("Lean text to put before each statement, in place of its own.")] = None,
    limit: Annotated[int | None, _theorems("Take only the first so many.", min=1)] = None,
    project: Annotated[Path | None, _theorems("The Lake project that has the imports, such as Mathlib.")] = None,
    model: Annotated[str | None, _tactics("An adapter or a model; with --server, its name there.")] = None,
    tactics: Annotated[Path | None, _tactics("A fixed list, one a line, in place of a model.")] = None,
    server: Annotated[str | None, _tactics("An OpenAI-compatible server, such as http://localhost:8000/v1.")] = None,
    prompt_format: Annotated[str | None, _tactics("A name or a template. Default: the model's saved one.")] = None,
    base_model: Annotated[str | None, _tactics("Where the adapter's base is now.")] = None,
    dtype: Annotated[str | None, _tactics("float32, bfloat16 or float16. Default: float32 on a CPU.")] = None,
    trust_remote_code: Annotated[bool, _tactics("Run the model's own code.", "--trust-remote-code")] = False,
    server_timeout: Annotated[float, _tactics("Seconds to wait for a reply.", min=0.001, max=86400)] = 300,
    server_retries: Annotated[int, _tactics("Further tries before the run stops.", min=0, max=100)] = 4,
    strategy: Annotated[str, _search("best-first, sampling or whole-proof.")] = BEST_FIRST,
    k: Annotated[
        list[str] | None, _search("The budget K = N × S. Several, as in 1,2,4, get a subfolder each.", "--k")
    ] = None,
    attempts: Annotated[int | None, _search("N, the independent attempts at a theorem.")] = None,
    samples: Annotated[int | None, _search("S, the candidates in one expansion.")] = None,
    expansions: Annotated[int, _search("T, the expansions in one attempt.")] = SearchSettings.expansions,
    time_limit: Annotated[float, _search("Seconds for a theorem.")] = SearchSettings.time_limit,
    tactic_timeout: Annotated[float, _search("Seconds for a tactic.")] = SearchSettings.tactic_timeout,
    decoding: Annotated[str | None, _search("beam or sample. Default: beam, where it can be used.")] = None,
    temperature: Annotated[float | None, _search("For sampling. Default: 1.")] = None,
    top_p: Annotated[float | None, _search("For sampling. Default: 1.")] = None,
    max_new_tokens: Annotated[int | None, _search("Default: 128 for a tactic, 2048 for a whole proof.")] = None,
    normalize_length: Annotated[
        bool, _search("Divide a tactic's log-probability by its tokens, as LLMSTEP does.", "--normalize-length")
    ] = False,
    seed: Annotated[int, _search("With a theorem's name, decides its samples.")] = 0,
    workers: Annotated[int | None, _machine("Lean processes a rank. Default: one a core, 8 at most.", min=1)] = None,
    batch_size: Annotated[int, _machine("Candidates that share the model's passes.", min=1)] = DEFAULT_BATCH_SIZE,
    memory_limit: Annotated[int, _machine("Megabytes for each Lean process.", min=1)] = DEFAULT_MEMORY_LIMIT_MB,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON, a line for each K.")] = False,
) -> None:
    """Search for proofs that Lean accepts. Run it again to resume. The exit status is 1 if no theorem elaborates."""
    if (model is None) == (tactics is None) or (tactics and server):
        raise HierPeftError("Name one source of tactics: --model, --server with --model, or --tactics.")
    if dtype not in (None, "float32", "bfloat16", "float16"):
        raise HierPeftError(f"--dtype is float32, bfloat16 or float16, not {dtype!r}.")
    loading = {name: value for name, value in (("base_model", base_model), ("dtype", dtype)) if value}
    if (loading and (tactics or server)) or (prompt_format and tactics):
        raise HierPeftError("--base-model and --dtype need a local model, and --prompt-format a model or a server.")
    generator: Generator | None = FixedTactics.from_file(tactics) if tactics else None
    if server and model:
        generator = _server(server, model, prompt_format, trust_remote_code, server_timeout, server_retries)
    ks: list[int | None] = [*parse_ks(k or [])] or [None]
    budgets = [
        SearchSettings.create(
            budget,
            default_k=len(generator.tactics) if isinstance(generator, FixedTactics) else DEFAULT_K,
            beam=server is None,
            strategy=strategy,
            attempts=attempts,
            samples=samples,
            expansions=expansions,
            time_limit=float(time_limit),
            tactic_timeout=float(tactic_timeout),
            decoding=decoding,
            temperature=temperature,
            top_p=top_p,
            max_new_tokens=max_new_tokens,
            normalize_length=normalize_length,
            seed=seed,
        )
        for budget in ks
    ]
    rank = Rank.from_environment()
    toolchain = find_toolchain(project or project_around(Path(theorems)))
    build_program(toolchain)
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True, quiet=rank.index > 0)
    with ExitStack() as stack:
        count = workers or default_workers()
        leans = [stack.enter_context(Lean(toolchain, memory_limit_mb=memory_limit)) for _ in range(count)]
        report = Report()
        problems = read_problems(theorems, leans[0], split, header and header.replace("\\n", "\n"), report)[:limit]
        for note in report.notes:
            console.print(printable(f"note: {note}"))
        folders = [output / f"k{settings.k}" for settings in budgets] if len(budgets) > 1 else [output]
        runs = [
            SearchRun(folder, problems, settings, leans, theorems)
            for folder, settings in zip(folders, budgets, strict=True)
        ]
        require_imports(problems, leans[0])
        if generator is None:
            from hier_peft.generation.local import LocalGenerator

            generator = LocalGenerator.load(
                str(model), prompt_format, batch_size, trust_remote_code=trust_remote_code, **loading
            )
        for run in runs:
            _execute(run, generator, rank, console, as_json)


def _server(
    url: str, model: str, prompt_format: str | None, trust_remote_code: bool, timeout: float, retries: int
) -> Generator:
    if prompt_format is None and Path(model, CONFIG_NAME).is_file():
        prompt_format = HierarchyConfig.from_pretrained(model).prompt_format
    if prompt_format is None:
        raise HierPeftError("A server does not say how its model is prompted. Name that with --prompt-format.")
    # Only a chat template needs the tokenizer.
    tokenizer = load_tokenizer(model, trust_remote_code) if prompt_format == "chat" else None
    prompt, key = get_prompt_format(prompt_format, tokenizer), os.environ.get(API_KEY_VARIABLE)
    return ServerGenerator(url, model, prompt, api_key=key, timeout=timeout, retries=retries)


def _execute(run: SearchRun, generator: Generator, rank: Rank, console: Console, as_json: bool) -> None:
    title = f"K = {run.settings.k}" + (f", rank {rank.index} of {rank.count}" if rank.count > 1 else "")
    proved = 0
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as progress:
        task = progress.add_task(title, total=len(rank.share(run.problems)))

        def show(result: Result) -> None:
            nonlocal proved
            proved += result.proved
            progress.update(task, advance=1, description=f"{title}, {proved} proved")

        results = run.execute(generator, rank, show)
    if len(results) < len(run.problems):
        console.print(f"{len(run.problems) - len(results)} theorems are with other ranks. The last to end sums up.")
        return
    summary = run.summary(results)
    print(json.dumps(summary) if as_json else printable(_describe(summary)), flush=True)
    if len(summary["not_elaborated"]) == len(results):
        typer.echo("error: no theorem elaborates. Check their header, and --project.", err=True)
        raise typer.Exit(1)


def _describe(summary: dict[str, Any]) -> str:
    low, high = summary["interval"]
    lines = [
        f"Proved {summary['proved']:,} of {summary['theorems']:,} at K = {summary['k']}: {summary['pass_rate']:.2%} "
        f"(95% interval {low:.1%} to {high:.1%}), {summary['proved_in_several_steps']:,} in several steps."
    ]
    if failures := [f"{count:,} {_FAILURES.get(kind, kind)}" for kind, count in summary["failures"].items()]:
        lines.append(f"Of the others, {', '.join(failures)}.")
    for name, message in list(summary["not_elaborated"].items())[:_SHOWN_STATEMENTS]:
        lines.append(f"  {name} did not elaborate: {' '.join(str(message).removeprefix(f'{name}: ').split())[:200]}")
    if (more := len(summary["not_elaborated"]) - _SHOWN_STATEMENTS) > 0:
        lines.append(f"  and {more:,} more, whose rows give the reasons")
    lines.append(
        f"Summed over theorems: {summary['model_seconds']:,.0f} s for the model, {summary['lean_seconds']:,.0f} s in "
        f"Lean, {summary['load_seconds']:,.0f} s loading. The results are in {summary['output']}"
    )
    return "\n".join(lines)
