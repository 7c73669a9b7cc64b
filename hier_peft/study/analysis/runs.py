"""Finished searches, read from their folders."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from hier_peft.common.config import describe_settings
from hier_peft.common.errors import HierPeftError
from hier_peft.common.user_files.folders import listed
from hier_peft.proving.runs.results import (
    ANSWERS,
    MANIFEST_NAME,
    RESULTS_NAME,
    read_answers,
    read_manifest,
    read_results,
)
from hier_peft.proving.search.result import Ending, Result
from hier_peft.study.analysis.results import Side


@dataclass(frozen=True)
class StoredRun:
    path: Path
    results: dict[str, Result]
    manifest: dict[str, Any] | None
    """None for results that another tool wrote."""

    @property
    def k(self) -> int | None:
        return self.manifest["search"]["attempts"] * self.manifest["search"]["samples"] if self.manifest else None

    @property
    def theorems_source(self) -> str | None:
        return self.manifest["theorems"].get("location") if self.manifest else None

    def as_side(self, label: str, path: Path) -> Side:
        """Where the tactics came from, in words, and what the run recorded of a model's training."""
        generator = self.manifest["generator"] if self.manifest else {}
        training = generator.get("training") or {}
        kind, *joined = str(generator.get("kind") or "not recorded").split("+")
        if kind == "tactics":
            count = len(generator["tactics"])
            words = "a fixed list of 1 tactic" if count == 1 else f"a fixed list of {count} tactics"
        elif kind == ANSWERS:
            words = f"the answers in {generator.get('location')}"
        elif kind == "server":
            words = f"{generator['model']}, on a server"
        else:
            words = generator.get("location") or kind
            if training:
                words += f" ({describe_settings(training['trained_with'])})"
        if joined:
            words += f", with {' and '.join(joined)}"
        trained_with, lm_loss, flow_loss = map(training.get, ("trained_with", "lm_loss", "flow_loss"))
        return Side(
            label=label, path=str(path), prover=words, trained_with=trained_with, lm_loss=lm_loss, flow_loss=flow_loss
        )

    def ended_by(self, ending: Ending) -> list[str]:
        return sorted(name for name, result in self.results.items() if result.failure == ending)

    def without(self, names: Collection[str]) -> Self:
        return replace(self, results={name: result for name, result in self.results.items() if name not in names})

    def holds(self, k: int) -> bool:
        """Attempts are seeded one by one, so the first n of them are the run that n attempts would have given."""
        return bool(self.manifest and self.k and k <= self.k and k % self.manifest["search"]["samples"] == 0)

    def lengths(self, k: int | None) -> dict[str, int]:
        attempts = k // self.manifest["search"]["samples"] if k and self.manifest else None
        return {
            name: len(result.proof)
            for name, result in self.results.items()
            if result.proved and (attempts is None or (result.attempt or 1) <= attempts)
        }


def seen_in(runs: Collection[StoredRun]) -> set[str]:
    """The theorems that any of the models has been trained on."""
    return {name for run in runs for name, result in run.results.items() if result.seen}


def read_runs(path: Path) -> list[StoredRun]:
    """One run, or a folder's runs by rising K."""
    if path.is_file():
        return [read_run(path)]
    if (path / RESULTS_NAME).is_file():
        return [read_run(path / RESULTS_NAME)]
    runs = [read_run(file) for file in sorted(path.glob(f"*/{RESULTS_NAME}"))]
    if not runs:
        raise HierPeftError(f"{path} is not a run: there is no {RESULTS_NAME} in it or in a folder directly below it.")
    ks = [run.k for run in runs]
    if len(runs) > 1 and (None in ks or len(set(ks)) < len(ks)):
        listed = ", ".join(f"{run.path.name} (K = {run.k or 'unknown'})" for run in runs)
        raise HierPeftError(f"{path} must hold one run for each K, but holds {listed}. Name one of them.")
    return sorted(runs, key=lambda run: run.k or 0)


def read_run(file: Path) -> StoredRun:
    is_in_run = file.name == RESULTS_NAME and (file.parent / MANIFEST_NAME).is_file()
    manifest = read_manifest(file.parent / MANIFEST_NAME) if is_in_run else None
    is_check = manifest and manifest["generator"].get("kind") == ANSWERS
    results = _first_proofs(file, manifest["generator"].get("answers")) if manifest and is_check else read_results(file)
    if manifest and len(results) != manifest["theorems"]["count"]:
        raise HierPeftError(
            f"{file} has {len(results)} rows for {manifest['theorems']['count']} theorems. "
            "Finish the run: the same `hier-peft prove` command resumes it."
        )
    if not results:
        raise HierPeftError(f"{file} has no rows.")
    return StoredRun(file.parent if is_in_run else file, results, manifest)


def _first_proofs(file: Path, count: int) -> dict[str, Result]:
    """For each theorem of a check, its first answer that is a proof, or else its first."""
    answers = [result for _, result in read_answers(file)]
    if len(answers) != count:
        raise HierPeftError(f"{file} has {len(answers)} rows for {count} answers. The same `hier-peft check` resumes.")
    last_wins = sorted(answers, key=lambda result: (result.proved, -(result.attempt or 1)))
    return {result.name: result for result in last_wins}


def require_same_theorems(first: StoredRun, second: StoredRun) -> None:
    problem = f"{first.path} and {second.path} are runs on different theorems"
    for one, other in ((first, second), (second, first)):
        if extra := one.results.keys() - other.results.keys():
            raise HierPeftError(f"{problem}: only {one.path} has {listed(map(repr, sorted(extra)))}.")
    digests = {run.manifest["theorems"]["digest"] for run in (first, second) if run.manifest}
    if len(digests) > 1:
        raise HierPeftError(f"{problem}: the names are the same, but a statement or a header differs.")
