"""`hier_peft.compare_sources`: every source of tactics on the same theorems, against Lean's own `try?`."""

import math
from collections.abc import Container, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import as_name, as_path
from hier_peft.common.settings import job
from hier_peft.lean import FileTheorem, Toolchain, find_toolchain, read_held_out
from hier_peft.lean.extraction.lean_files import find_files, names_lean_files
from hier_peft.lean.extraction.own_output import is_found_proof
from hier_peft.lean.index.cache import Index
from hier_peft.lean.pool import LeanPool, PoolOptions
from hier_peft.lean.results import FailureKind
from hier_peft.lean.theorems import Draw, Theorem
from hier_peft.proving.runs.all_theorems import prove_all
from hier_peft.proving.runs.problems import Problem, is_held_out_file, project_of
from hier_peft.proving.search.result import UNPOSED
from hier_peft.proving.tactics.automation.source import AUTOMATION, Automation
from hier_peft.proving.tactics.choice import SourceChoice
from hier_peft.proving.tactics.fixed_list import FixedTactics
from hier_peft.proving.tactics.lookup import LOOKUP, Lookup
from hier_peft.proving.tactics.merged import Merged
from hier_peft.proving.tactics.request import Candidate, Request
from hier_peft.study.analysis.comparison import paired_budget
from hier_peft.study.analysis.results import STOCK_SEARCH, SourceScore, SourceTable
from hier_peft.study.analysis.runs import StoredRun
from hier_peft.study.analysis.settings import CompareSourcesSettings

FORMAT_VERSION = 1
FIXED_LIST = ("rfl", "simp", "simp_all", "omega", "decide", "grind", "intro h", "constructor")
TITLES = {
    "fixed-list": "Fixed list",
    STOCK_SEARCH: "Lean's try?",
    LOOKUP: "Lookup",
    AUTOMATION: "Automation",
    "model": "The model",
    f"{LOOKUP}+{AUTOMATION}": "Lookup and automation",
    "all": "All three",
}
"""By the folders of their runs."""


class _StockSearch(FixedTactics):
    """`try?` is a whole search, so it gets the theorem's time and not a tactic's."""

    def generate(self, request: Request) -> list[Candidate]:
        return [replace(candidate, share_of_timeout=math.inf) for candidate in super().generate(request)]


@job(CompareSourcesSettings)
def compare_sources(settings: CompareSourcesSettings) -> SourceTable:
    """Give every source of tactics the same theorems and time, and set each against `try?`. The same call resumes.

    Returns:
        What `hier-peft compare-sources --json` prints. Each of its `sources` has a `pass_rate` and a `difference`.

    Example:
        >>> hier_peft.compare_sources("MyProject/", output="table")["sources"]["automation"]["pass_rate"]
        1.0
    """
    location = as_name(settings.theorems)
    toolchain = find_toolchain(settings.project or project_of(location))
    provers: dict[str, Any] = {name: name for name in TITLES if name not in ("model", "all")}
    provers |= {"fixed-list": FIXED_LIST, STOCK_SEARCH: _StockSearch(["try?"])}
    seen: Container[str] = ()
    if settings.model is not None:
        model = SourceChoice(**settings.part(SourceChoice)).source
        provers |= {"model": model, "all": Merged([model, Lookup(), Automation()])}
        seen = model.seen_theorems

    offered = _theorems_of(location, toolchain, settings)
    unseen = [theorem for theorem in offered if not Problem(theorem.name, theorem).is_among(seen)]
    if not unseen:
        raise HierPeftError(
            f"The model has been trained on every theorem of {location}. Train on the steps of `extract --held-out`."
        )
    # These are the first that `extract --held-out` takes, so a model trained after that is measured on the same ones.
    drawn = set(sorted(unseen, key=lambda theorem: Draw(1, settings.seed).place(theorem.name))[: settings.limit])
    names = [name for name in TITLES if name in provers]
    outcome = prove_all(
        [theorem for theorem in unseen if theorem in drawn],
        settings.output,
        prover={name: provers[name] for name in names},
        project=toolchain.project,
        time_limit=settings.time_limit,
        max_new_tokens=settings.max_new_tokens,
        trust_remote_code=settings.trust_remote_code,
        **settings.part(PoolOptions),
    )
    if not outcome.results:
        raise HierPeftError("Other ranks are still searching. The same command gives the table once they have ended.")
    runs = {
        name: StoredRun(as_path(settings.output) / name, results, None)
        for name, results in zip(names, outcome.results, strict=True)
    }
    stock = runs[STOCK_SEARCH].results
    table: SourceTable = {
        "format_version": FORMAT_VERSION,
        "theorems_source": location,
        "offered": len(offered),
        "seen": len(offered) - len(unseen),
        "theorems": len(drawn),
        "not_posed": [name for name, result in stock.items() if result.failure in UNPOSED],
        "without_baseline": [name for name, result in stock.items() if FailureKind.SYNTAX in result.rejected],
        "time_limit": settings.time_limit,
        "sources": {name: _score(TITLES[name], run, runs[STOCK_SEARCH]) for name, run in runs.items()},
    }
    if settings.plots:
        from hier_peft.study.analysis.report import draw_sources

        draw_sources(table, settings)
    return table


def _theorems_of(location: str, toolchain: Toolchain, options: PoolOptions) -> list[Theorem]:
    """Those of Lean files are the finished ones. Lookup needs the files' index anyway, so they are taken from that."""
    if not names_lean_files(location, toolchain):
        if not is_held_out_file(location):
            raise HierPeftError(f"{location} is no Lean file, folder of them, or theorems of `extract --held-out`.")
        held_out = read_held_out(as_path(location))
        paths = {one.path for one in held_out if isinstance(one, FileTheorem)}
        _refuse_found_proofs(location, ((toolchain.project or Path()) / path for path in paths))
        return held_out
    files = find_files([Path(location)], toolchain)
    _refuse_found_proofs(location, (file.path for file in files))
    with LeanPool(toolchain, options) as pool:
        outlines = Index(toolchain, pool).outlines(file.path for file in files)
    theorems: dict[Theorem, None] = {}
    for file, outline in zip(files, outlines, strict=True):
        lines = {lemma.line for lemma in outline.lemmas}
        steps = (step for step in outline.steps if step.theorem and step.line in lines)
        theorems |= dict.fromkeys(FileTheorem(step.theorem, file.locator, step.line) for step in steps)
    if not theorems:
        raise HierPeftError(
            f"{location} has no finished theorem that Lean accepts. "
            "Check that it compiles, or fill its `sorry`s with `hier-peft fill`."
        )
    return list(theorems)


def _refuse_found_proofs(location: str, files: Iterable[Path]) -> None:
    """Their theorems are those that some source can prove, and those above them, whose proofs lookup would be shown."""
    if found := min(filter(is_found_proof, files), default=None):
        raise HierPeftError(
            f"{location} has theorems of files that a search wrote, such as {found}. They would raise every rate. "
            "Name the project's own files, or extract held-out theorems from those."
        )


def _score(title: str, run: StoredRun, baseline: StoredRun) -> SourceScore:
    paired, results = paired_budget(baseline, run), run.results.values()
    return {
        "title": title,
        "proved": paired["ours"]["proved"],
        "pass_rate": paired["ours"]["pass_rate"],
        "interval": paired["ours"]["interval"],
        "won": paired["won"],
        "lost": paired["lost"],
        "difference": paired["difference"],
        "difference_interval": paired["difference_interval"],
        "seconds": round(sum(result.counted_seconds for result in results), 3),
        "proof_seconds": sorted(result.counted_seconds for result in results if result.proved),
    }
