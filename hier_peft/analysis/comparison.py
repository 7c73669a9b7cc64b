"""Two runs, or two sets of runs at several K, to the dict that `hier-peft compare --json` prints."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hier_peft.analysis.report import Drawings
from hier_peft.config import describe_settings
from hier_peft.errors import HierPeftError
from hier_peft.files import PathLike, as_path
from hier_peft.proving.metrics import paired_metrics
from hier_peft.proving.results import MANIFEST_NAME, RESULTS_NAME, Ending, Result, read_manifest, read_results
from hier_peft.proving.settings import Budgets, parse_ks

FORMAT_VERSION = 1


@dataclass(frozen=True)
class _StoredRun:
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

    def prover(self) -> dict[str, Any]:
        """Where the tactics came from, in words, and what the run recorded of a model's training."""
        generator = self.manifest["generator"] if self.manifest else {}
        training = generator.get("training") or {}
        if generator.get("kind") == "tactics":
            count = len(generator["tactics"])
            words = f"a fixed list of {count} tactic{'s' * (count != 1)}"
        elif generator.get("kind") == "server":
            words = f"{generator['model']}, on a server"
        else:
            words = generator.get("location") or generator.get("kind") or "not recorded"
            words += f" ({describe_settings(training['trained_with'])})" if training else ""
        return {"prover": words, **{key: training.get(key) for key in ("trained_with", "lm_loss", "flow_loss")}}

    def without(self, names: Collection[str]) -> "_StoredRun":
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


def compare(
    baseline: PathLike,
    ours: PathLike,
    *,
    k: Budgets = None,
    report: PathLike | None = None,
    plots: PathLike | None = None,
    plot_format: str = "png",
) -> dict[str, Any]:
    """Compare two proof searches on the same theorems, and test whether the difference could be chance.

    Args:
        baseline: What `prove_all` returns, a run's folder, its results file, or a folder of runs at several K.
        ours: The same, for the prover that is judged.
        k: The budgets to show. By default they are the runs' own.
        report: Also write a self-contained HTML page to this file.
        plots: Also write each figure to this folder.
        plot_format: `png` or `svg`.

    Returns:
        What `hier-peft compare --json` prints. Each of its `budgets` has the pass rates, `won`, `lost` and a `verdict`.

    Example:
        >>> hier_peft.compare("proofs/fixed", "proofs/mine")["budgets"][0]["verdict"]
    """
    drawings = Drawings(report, plots, plot_format)
    comparison = compare_runs(baseline, ours, parse_ks(k))
    drawings.of_comparison(comparison)
    return comparison


def compare_runs(
    baseline: PathLike, ours: PathLike, ks: Sequence[int] = (), unscored: Collection[str] = ()
) -> dict[str, Any]:
    """`compare`, with no figures. The theorems in `unscored` are left out, as are those that a model has seen."""
    paths = as_path(baseline), as_path(ours)
    baseline_runs, our_runs = map(_read_side, paths)
    for run in baseline_runs[1:] + our_runs:
        _require_same_theorems(baseline_runs[0], run)
    seen = {name for run in baseline_runs + our_runs for name, result in run.results.items() if result.seen}
    seen.update(unscored)
    baseline_runs, our_runs = ([run.without(seen) for run in side] for side in (baseline_runs, our_runs))
    if not (theorems := len(our_runs[0].results)):
        raise HierPeftError(f"There is nothing to compare: a model has been trained on each theorem of {paths[1]}.")
    notes = [f"Left out on both sides: {len(seen):,} theorems that a model has been trained on."] * bool(seen)
    budgets = []
    for (first, first_k), (second, second_k) in _pairs(baseline_runs, our_runs, ks, notes):
        budget = {
            "k": second_k or first_k,
            **paired_metrics(first.lengths(first_k), second.lengths(second_k), theorems),
        }
        for side, run, k in (("baseline", first, first_k), ("ours", second, second_k)):
            unposed = sorted(name for name, result in run.results.items() if result.failure == Ending.STATEMENT)
            budget[side] |= {"k": k, "not_elaborated": unposed}
            if unposed:
                notes.append(
                    f"In {run.path}, {len(unposed)} of the statements did not elaborate and count as unproved."
                )
        sole_provers = (("won", second), ("lost", first))
        budget["proofs"] = {name: run.results[name].proof for change, run in sole_provers for name in budget[change]}
        notes += _unequal_settings(first, second)
        budgets.append(budget)
    if len(budgets) > 1:
        notes.append("Each K is tested on its own. Among several, one small p-value is more likely to be chance.")
    names = [path.resolve().parent.name if path.name == RESULTS_NAME else path.resolve().name for path in paths]
    labels = names if names[0] != names[1] else list(map(str, paths))
    return {
        "format_version": FORMAT_VERSION,
        "baseline": {"label": labels[0], "path": str(paths[0]), **baseline_runs[0].prover()},
        "ours": {"label": labels[1], "path": str(paths[1]), **our_runs[0].prover()},
        "theorems": theorems,
        "theorems_source": next(filter(None, (run.theorems_source for run in our_runs + baseline_runs)), None),
        "budgets": budgets,
        "notes": list(dict.fromkeys(notes)),
    }


def _read_side(path: Path) -> list[_StoredRun]:
    if path.is_file():
        return [_read_run(path)]
    if (path / RESULTS_NAME).is_file():
        return [_read_run(path / RESULTS_NAME)]
    runs = [_read_run(file) for file in sorted(path.glob(f"*/{RESULTS_NAME}"))]
    if not runs:
        raise HierPeftError(f"{path} is not a run: there is no {RESULTS_NAME} in it or in a folder directly below it.")
    ks = [run.k for run in runs]
    if len(runs) > 1 and (None in ks or len(set(ks)) < len(ks)):
        listed = ", ".join(f"{run.path.name} (K = {run.k or 'unknown'})" for run in runs)
        raise HierPeftError(f"{path} must hold one run for each K, but holds {listed}. Name one of them.")
    return sorted(runs, key=lambda run: run.k or 0)


def _read_run(file: Path) -> _StoredRun:
    is_in_run = file.name == RESULTS_NAME and (file.parent / MANIFEST_NAME).is_file()
    manifest = read_manifest(file.parent / MANIFEST_NAME) if is_in_run else None
    results = read_results(file)
    if manifest and len(results) != manifest["theorems"]["count"]:
        raise HierPeftError(
            f"{file} has {len(results)} rows for {manifest['theorems']['count']} theorems. "
            "Finish the run: the same `hier-peft prove` command resumes it."
        )
    if not results:
        raise HierPeftError(f"{file} has no rows.")
    return _StoredRun(file.parent if is_in_run else file, results, manifest)


def _require_same_theorems(first: _StoredRun, second: _StoredRun) -> None:
    problem = f"{first.path} and {second.path} are runs on different theorems"
    for one, other in ((first, second), (second, first)):
        if extra := one.results.keys() - other.results.keys():
            raise HierPeftError(f"{problem}: only {one.path} has {_some(extra)}.")
    digests = {run.manifest["theorems"]["digest"] for run in (first, second) if run.manifest}
    if len(digests) > 1:
        raise HierPeftError(f"{problem}: the names are the same, but a statement or a header differs.")


def _some(names: Collection[str]) -> str:
    return ", ".join(map(repr, sorted(names)[:3])) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _pairs(
    baseline: list[_StoredRun], ours: list[_StoredRun], ks: Sequence[int], notes: list[str]
) -> list[list[tuple[_StoredRun, int | None]]]:
    """For each budget, the run of each side and the K at which to read it."""
    if not ks and len(baseline) == len(ours) == 1:
        (first,), (second,) = baseline, ours
        if first.k and second.k and first.k != second.k:
            notes.append(f"The budgets differ: K is {first.k} for the baseline and {second.k} for ours.")
        return [[(first, first.k), (second, second.k)]]
    pairs: list[list[tuple[_StoredRun, int | None]]] = []
    for k in sorted(set(ks) or {run.k for run in baseline + ours if run.k}):
        first_run, second_run = (next((run for run in side if run.holds(k)), None) for side in (baseline, ours))
        if first_run and second_run:
            pairs.append([(first_run, k), (second_run, k)])
            continue
        missing = f"{'The baseline' if first_run is None else 'Ours'} has no run at K = {k}"
        if ks:
            raise HierPeftError(f"{missing}. A run gives its own K, and smaller multiples of its S.")
        notes.append(f"{missing}, so that K is left out.")
    if not pairs:
        found = [[run.k or "unknown" for run in side] for side in (baseline, ours)]
        raise HierPeftError(f"The two sides have no K in common: the baseline has {found[0]} and ours {found[1]}.")
    return pairs


def _unequal_settings(first: _StoredRun, second: _StoredRun) -> list[str]:
    if not first.manifest or not second.manifest:
        return []
    before, after = (
        {**manifest["search"], "lean": manifest["versions"].get("lean")}
        for manifest in (first.manifest, second.manifest)
    )
    return [
        f"The runs differ in {key}: {value} for the baseline, {after.get(key)} for ours."
        for key, value in before.items()
        if key not in ("attempts", "samples") and value != after.get(key)
    ]
