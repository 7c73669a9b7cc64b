"""`hier-peft fill`"""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

import hier_peft
from hier_peft.cli import options
from hier_peft.cli import search_options as flags
from hier_peft.filling.filler import Status
from hier_peft.filling.job import FillOutcome
from hier_peft.generation.settings import DEFAULT_BATCH_SIZE
from hier_peft.lean.worker import DEFAULT_MEMORY_LIMIT_MB
from hier_peft.proving.settings import BEST_FIRST, SearchSettings
from hier_peft.terminal import note


def command(
    paths: Annotated[list[Path], typer.Argument(help="Lean files, folders or Lake projects.")],
    write: Annotated[bool, typer.Option("--write", help="Change the files, and print no diff.")] = False,
    output: Annotated[Path | None, typer.Option(help="A folder for progress and steps. Default: in our cache.")] = None,
    project: Annotated[Path | None, typer.Option(help="The Lake project. Default: the one around each file.")] = None,
    model: flags.Model = None,
    tactics: flags.Tactics = None,
    server: flags.Server = None,
    tokenizer: flags.Tokenizer = None,
    prompt_format: flags.PromptFormat = None,
    base_model: flags.BaseModel = None,
    dtype: flags.Dtype = None,
    trust_remote_code: flags.TrustRemoteCode = False,
    server_timeout: flags.ServerTimeout = 300,
    server_retries: flags.ServerRetries = 4,
    strategy: Annotated[str, flags.search("best-first or sampling.")] = BEST_FIRST,
    k: Annotated[int | None, flags.search("The budget K = N × S.", "--k")] = None,
    attempts: Annotated[int | None, flags.search("N, the independent attempts at a hole.")] = None,
    samples: flags.Samples = None,
    expansions: flags.Expansions = SearchSettings.expansions,
    time_limit: Annotated[float, flags.search("Seconds for a hole.")] = SearchSettings.time_limit,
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
    as_json: Annotated[bool, typer.Option("--json", help="Print a report on each hole, with the diff in it.")] = False,
) -> None:
    """Search each sorry where it stands, and print a diff. The exit status is 1 if a file or a hole was left out."""
    outcome = hier_peft.fill(**options.keywords(locals()))
    if as_json:
        print(json.dumps(outcome.to_dict()))
    else:
        if not write:
            sys.stdout.flush()
            sys.stdout.buffer.write(outcome.diff.encode())  # As bytes, since it must match the files' own.
            sys.stdout.flush()
        note(*_describe(outcome, write))
    if outcome.errors:
        note(*(f"error: {error}" for error in outcome.errors))
        raise typer.Exit(1)


def _describe(outcome: FillOutcome, write: bool) -> list[str]:
    proved, resting, still_open, data = map(outcome.count, Status)
    lines = [f"Proved {proved:,} of {proved + resting + still_open:,} holes."]
    for status, count, title in (
        (Status.RESTS_ON_SORRY, resting, "Filled, but resting on a hole that is still open"),
        (Status.OPEN, still_open, "Still open"),
        (Status.DATA, data, "Left, since they stand for data and not for a proof"),
    ):
        lines += [f"{title} ({count:,}):"] if count else []
        for hole in (hole for hole in outcome.holes if hole.status == status):
            reason = f": {' '.join(str(hole.reason).split()):.200}" if status == Status.OPEN else ""
            lines.append(f"  {hole.file}:{hole.line}:{hole.column} in {hole.declaration}{reason}")
    if outcome.written:
        lines.append(f"Changed {', '.join(outcome.written)}.")
    elif outcome.diff and not write:
        where = "" if outcome.root == Path.cwd() else f" in {outcome.root}"
        lines.append(f"No file was changed. Give the diff to `git apply`{where}, or add --write.")
    return lines + [f"{outcome.steps:,} steps to train on are in {outcome.output}"] * bool(outcome.steps)
