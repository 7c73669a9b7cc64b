"""`hier_peft.prove_all`: a search over a set of theorems, kept in a folder."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hier_peft.data.layouts import Columns
from hier_peft.errors import require_counts
from hier_peft.files import NamesPath, PathLike, as_name, as_path
from hier_peft.generation.settings import DEFAULT_BATCH_SIZE
from hier_peft.generation.sources import Model, Provers, TacticSource, named_sources
from hier_peft.lean import Lean, find_toolchain
from hier_peft.lean.defaults import default_workers
from hier_peft.lean.theorems import Theorem
from hier_peft.lean.worker import DEFAULT_MEMORY_LIMIT_MB
from hier_peft.proving.problems import project_of, read_problems, rewrite_notes
from hier_peft.proving.results import Result
from hier_peft.proving.run import Rank, SearchRun, execute, require_imports
from hier_peft.proving.settings import BEST_FIRST, DEFAULT_K, Budgets, SearchSettings, parse_ks
from hier_peft.sources.download import local_source
from hier_peft.sources.report import Report
from hier_peft.terminal import note


@dataclass
class SearchOutcome(NamesPath):
    """What `prove_all` found. Both lists have an entry for each K and prover, on the rank that ends last."""

    output: Path
    summaries: list[dict[str, Any]]
    """What `hier-peft prove --json` prints."""
    results: list[dict[str, Result]]
    """By the theorems' names."""


def prove_all(
    theorems: PathLike | Sequence[Theorem],
    output: PathLike,
    *,
    model: "Model | None" = None,
    tactics: PathLike | Sequence[str] | None = None,
    server: str | None = None,
    prover: "Provers | None" = None,
    split: str | None = None,
    header: str | None = None,
    columns: Columns = None,
    limit: int | None = None,
    project: PathLike | None = None,
    tokenizer: PathLike | None = None,
    prompt_format: str | None = None,
    base_model: PathLike | None = None,
    dtype: str | None = None,
    trust_remote_code: bool = False,
    server_timeout: float = 300,
    server_retries: int = 4,
    strategy: str = BEST_FIRST,
    k: Budgets = None,
    attempts: int | None = None,
    samples: int | None = None,
    expansions: int = SearchSettings.expansions,
    time_limit: float = SearchSettings.time_limit,
    tactic_timeout: float = SearchSettings.tactic_timeout,
    decoding: str | None = None,
    temperature: float | None = None,
    top_p: float | None = None,
    max_new_tokens: int | None = None,
    normalize_length: bool = False,
    seed: int = 0,
    workers: int | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    memory_limit: int = DEFAULT_MEMORY_LIMIT_MB,
) -> SearchOutcome:
    """Search for proofs of a set of theorems that Lean accepts. The same call resumes one that was interrupted.

    Args:
        theorems: `minif2f`, `proofnet`, a file or hub set of statements, held-out theorems, a `.lean` file, a folder
            of them, a Lake project, or a list of `Statement`s and `FileTheorem`s.
        output: The run's folder.
        model: An adapter or a model, what `load_prover` returns, or a `Generator`; with `server`, its name there.
        tactics: A fixed list, or a file with one tactic a line, in place of a model.
        server: The address of a server with OpenAI's completions API.
        prover: Several provers, in place of `model` or `tactics`, which share Lean's work and get a subfolder each.
            A list of models and files of tactics, each perhaps as `NAME=…`; or a dictionary by name.
        tokenizer: With `server`: the model's tokenizer, so that prompts go as the token ids of training.
        split, header, columns: For rows of statements: which to read, what to put before each, and your columns.
        limit: Take only the first so many theorems.
        project: The Lake project that has the imports. By default it is that of `theorems`.
        prompt_format, base_model, dtype: As in `load_prover`.
        trust_remote_code: Run the model's own code, and let rows of statements run code in Lean.
        server_timeout, server_retries: Seconds for a whole reply, and further tries before the run stops.
        strategy: `best-first`, `sampling` or `whole-proof`.
        k: The budget K = attempts × samples. Several get a subfolder each.
        attempts, samples, expansions: Attempts at a theorem, candidates in an expansion, expansions in an attempt.
        time_limit, tactic_timeout: Seconds for a theorem, and for a tactic.
        decoding, temperature, top_p, max_new_tokens: How candidates are drawn: by `beam` or by `sample`.
        normalize_length: Divide a tactic's log-probability by its tokens.
        seed: With a theorem's name, it decides the samples.
        workers, memory_limit: Lean processes, and megabytes for each.
        batch_size: The most candidates in one pass of a local model.

    Returns:
        The `summaries` and the `results`. As a path it is `output`, so `compare` takes it.

    Example:
        >>> mine = hier_peft.prove_all("steps.theorems.jsonl", model="runs/mine", k=8, output="proofs/mine")
        >>> mine.summaries[0]["pass_rate"]
    """
    keywords = dict(locals())
    require_counts(limit=limit, workers=workers, batch_size=batch_size)
    sources = named_sources(prover, keywords) if prover else {"": TacticSource.from_keywords(keywords)}
    budgets = [
        {
            name: SearchSettings.from_keywords(keywords, budget, source.list_length or DEFAULT_K, source.has_beam)
            for name, source in sources.items()
        }
        for budget in parse_ks(k) or (None,)
    ]
    rank, report, outcome = Rank.from_environment(), Report(), SearchOutcome(as_path(output), [], [])
    given = as_name(theorems) if isinstance(theorems, str | os.PathLike) else theorems
    location = given.partition("?")[0] if isinstance(given, str) else ""  # A URL's query may hold a key.
    given = local_source(given, trust_remote_code) if isinstance(given, str) else given
    toolchain = find_toolchain(project or project_of(given))
    with ExitStack() as stack:
        count = workers or default_workers()
        leans = [
            stack.enter_context(Lean(toolchain, memory_limit_mb=memory_limit, trust_remote_code=trust_remote_code))
            for _ in range(count)
        ]
        problems = read_problems(given, leans, split, header, report, columns, limit)
        notes = [*report.notes, *rewrite_notes(problems)]
        note(*(f"note: {text}" for text in notes))

        def run_of(name: str, settings: SearchSettings) -> SearchRun:
            folder = outcome.output / name / (f"k{settings.k}" if budgets[1:] else "")
            return SearchRun(folder, problems, settings, leans, location, notes)

        rounds = [{name: run_of(name, settings) for name, settings in budget.items()} for budget in budgets]
        require_imports(problems, leans[0])
        for runs in rounds:
            execute([(run, sources[name].generator) for name, run in runs.items()], rank)
            for run in runs.values():
                if len(run.results) < len(problems):
                    note(f"{len(problems) - len(run.results)} theorems are with other ranks. The last to end sums up.")
                    continue
                outcome.summaries.append(run.summary(run.results))
                outcome.results.append(run.results)
            if outcome.summaries and len(outcome.summaries[-1]["not_elaborated"]) == len(problems):
                break  # No other budget would fare better.
    return outcome
