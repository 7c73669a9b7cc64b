"""`hier_peft.prove_all`: a search over a set of theorems, kept in a folder."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from hier_peft.common.files import NamesPath, PathLike, as_name, as_path
from hier_peft.common.settings import Count, Option, job
from hier_peft.common.terminal import note
from hier_peft.common.user_files.download import local_source, without_secrets
from hier_peft.common.user_files.report import Report
from hier_peft.lean import find_toolchain
from hier_peft.lean.extraction.settings import TheoremRowOptions
from hier_peft.lean.index.retriever import Retriever
from hier_peft.lean.index.withheld import Withheld
from hier_peft.lean.pool import LeanPool, PoolOptions
from hier_peft.lean.theorems import Theorem, read_held_out
from hier_peft.proving.runs.problems import Problem, is_held_out_file, project_of, read_problems, rewrite_notes
from hier_peft.proving.runs.results import Summary
from hier_peft.proving.runs.run import Rank, SearchRun, execute, require_imports
from hier_peft.proving.search.result import Result
from hier_peft.proving.search.settings import Budgets, SearchOptions, SearchSettings, parse_ks
from hier_peft.proving.tactics.choice import Provers, named_sources
from hier_peft.proving.tactics.options import SourceOptions


@dataclass(frozen=True)
class ProveAllSettings(PoolOptions, SearchOptions, SourceOptions, TheoremRowOptions):
    theorems: Annotated[
        PathLike | Sequence[Theorem],
        Option(
            "minif2f, proofnet, rows of statements, held-out theorems, a .lean file, a folder or a Lake project. "
            "From Python, also a list of Statements and FileTheorems.",
            str,
        ),
    ]
    output: Annotated[PathLike, Option("The run's folder.", str)]
    _: KW_ONLY
    limit: Annotated[Count | None, Option("Take only the first so many theorems.")] = None
    project: Annotated[
        PathLike | None, Option("The Lake project that has the imports. Default: that of the theorems.", str)
    ] = None
    withhold: Annotated[
        PathLike | None, Option("A file of further held-out theorems, whose proofs no context may show.", str)
    ] = None
    pairs: Annotated[bool, Option("Keep the failed steps, and write preference pairs for DPO.")] = False
    tag_states: Annotated[bool, Option("Record whether each search met a limited pair, as a study does.")] = False
    prover: Annotated[
        "Provers | None",
        Option(
            "Several models, files of tactics or `lookup`, each perhaps as NAME=SOURCE, which share Lean's work and "
            "get a subfolder each. Repeat the flag; from Python, give a list or a dictionary by name.",
            list[str],
            panel="Tactics",
        ),
    ] = None
    k: Annotated[
        Budgets,
        Option("The budget K = attempts × samples. Several, as in 1,2,4, get a subfolder each.", list[str], "Search"),
    ] = None


@dataclass
class SearchOutcome(NamesPath):
    """What `prove_all` found. Both lists have an entry for each K and prover, on the rank that ends last."""

    output: Path
    summaries: list[Summary]
    """What `hier-peft prove --json` prints."""
    results: list[dict[str, Result]]
    """By the theorems' names."""


@job(ProveAllSettings)
def prove_all(settings: ProveAllSettings) -> SearchOutcome:
    """Search for proofs of a set of theorems that Lean accepts. The same call resumes one that was interrupted.

    Returns:
        The `summaries` and the `results`. As a path it is `output`, so `compare` takes it.

    Example:
        >>> mine = hier_peft.prove_all("steps.theorems.jsonl", model="runs/mine", k=8, output="proofs/mine")
        >>> pass_rate = mine.summaries[0]["pass_rate"]
    """
    sources, theorems = named_sources(settings.prover, settings), settings.theorems
    budgets = [
        {name: settings.for_source(source, k) for name, source in sources.items()}
        for k in parse_ks(settings.k) or (None,)
    ]
    rank, report, outcome = Rank.from_environment(), Report(), SearchOutcome(as_path(settings.output), [], [])
    given = as_name(theorems) if isinstance(theorems, str | os.PathLike) else theorems
    location = without_secrets(given) if isinstance(given, str) else ""
    given = local_source(given, settings.trust_remote_code) if isinstance(given, str) else given
    toolchain = find_toolchain(settings.project or project_of(given))
    with LeanPool(toolchain, settings, trust_remote_code=settings.trust_remote_code) as pool:
        problems = read_problems(given, pool, report=report, limit=settings.limit, **settings.part(TheoremRowOptions))
        notes = [*report.notes, *rewrite_notes(problems)]
        note(*(f"note: {text}" for text in notes))

        def run_of(name: str, search: SearchSettings) -> SearchRun:
            folder = outcome.output / name / (f"k{search.k}" if budgets[1:] else "")
            return SearchRun(folder, problems, search, pool, location, notes, settings.pairs, settings.tag_states)

        rounds = [{name: run_of(name, search) for name, search in budget.items()} for budget in budgets]
        require_imports(problems, pool.leans[0])
        retriever = Retriever(toolchain, pool, _withheld(problems, given, settings.withhold))
        for runs in rounds:
            execute([(run, sources[name].source) for name, run in runs.items()], rank, retriever)
            for run in runs.values():
                if len(run.results) < len(problems):
                    note(f"{len(problems) - len(run.results)} theorems are with other ranks. The last to end sums up.")
                    continue
                outcome.summaries.append(run.summary(run.results))
                outcome.results.append(run.results)
            if outcome.summaries and len(outcome.summaries[-1]["not_elaborated"]) == len(problems):
                break  # No other budget would fare better.
    return outcome


def _withheld(problems: Sequence[Problem], given: str | Sequence[Theorem], more: PathLike | None) -> Withheld:
    """Also those of the set that a limit has cut off, so that a theorem's result does not depend on the limit."""
    if isinstance(given, str):
        given = read_held_out(as_path(given)) if is_held_out_file(given) else []
    further = read_held_out(as_path(more)) if more else []
    return Withheld.of([*(problem.theorem for problem in problems), *given, *further])
