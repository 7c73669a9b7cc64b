"""`hier_peft.compare`: two runs, or two sets of runs at several K."""

from collections.abc import Sequence
from typing import cast

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import as_path
from hier_peft.common.settings import job
from hier_peft.proving.runs.metrics import paired_metrics
from hier_peft.proving.runs.results import ANSWERS, RESULTS_NAME
from hier_peft.proving.search.result import RULES, Ending
from hier_peft.proving.search.settings import WHOLE_PROOF, parse_ks
from hier_peft.study.analysis.results import Budget, Comparison
from hier_peft.study.analysis.runs import StoredRun, read_runs, require_same_theorems, seen_in
from hier_peft.study.analysis.settings import CompareSettings

FORMAT_VERSION = 1


@job(CompareSettings)
def compare(settings: CompareSettings) -> Comparison:
    """Compare two proof searches on the same theorems, and test whether the difference could be chance.

    A run is a folder, or what `prove_all` returns. Theorems that a model has been trained on are left out.

    Returns:
        What `hier-peft compare --json` prints. Each of its `budgets` has the pass rates, `won`, `lost` and a `verdict`.

    Example:
        >>> hier_peft.compare("proofs/fixed", "proofs/mine")["budgets"][0]["won"]  # what only the second proves
        ['two_mul']
    """
    ks, paths = parse_ks(settings.k), (as_path(settings.baseline), as_path(settings.ours))
    baseline_runs, our_runs = map(read_runs, paths)
    for run in baseline_runs[1:] + our_runs:
        require_same_theorems(baseline_runs[0], run)
    seen = seen_in(baseline_runs + our_runs)
    baseline_runs, our_runs = ([run.without(seen) for run in side] for side in (baseline_runs, our_runs))
    if not (theorems := len(our_runs[0].results)):
        raise HierPeftError(f"There is nothing to compare: a model has been trained on each theorem of {paths[1]}.")
    notes = []
    if seen:
        notes.append(f"Left out on both sides: {len(seen):,} theorems that a model has been trained on.")
    budgets = []
    for first, second, k in _pairs(baseline_runs, our_runs, ks, notes):
        budgets.append(paired_budget(first, second, k))
        notes += [
            f"In {run.path}, {len(unposed)} of the statements did not elaborate and count as unproved."
            for run in (first, second)
            if (unposed := run.ended_by(Ending.STATEMENT))
        ]
        notes += _unequal_settings(first, second) + _earlier_verdicts(first) + _earlier_verdicts(second)
    if len(budgets) > 1:
        notes.append("Each K is tested on its own. Among several, one small p-value is more likely to be chance.")
    names = [path.resolve().parent.name if path.name == RESULTS_NAME else path.resolve().name for path in paths]
    labels = names if names[0] != names[1] else list(map(str, paths))
    comparison: Comparison = {
        "format_version": FORMAT_VERSION,
        "baseline": baseline_runs[0].as_side(labels[0], paths[0]),
        "ours": our_runs[0].as_side(labels[1], paths[1]),
        "theorems": theorems,
        "theorems_source": next(filter(None, (run.theorems_source for run in our_runs + baseline_runs)), None),
        "budgets": budgets,
        "notes": list(dict.fromkeys(notes)),
    }
    if settings.draws:
        from hier_peft.study.analysis.report import draw_comparison

        draw_comparison(comparison, settings)
    return comparison


def paired_budget(baseline: StoredRun, ours: StoredRun, k: int | None = None) -> Budget:
    """Two runs on the same theorems at the budget `k`, or each at its own."""
    metrics = paired_metrics(baseline.lengths(k or baseline.k), ours.lengths(k or ours.k), len(ours.results))
    for side, run in (("baseline", baseline), ("ours", ours)):
        metrics[side] |= {"k": k or run.k, "not_elaborated": run.ended_by(Ending.STATEMENT)}
    sole_provers = (("won", ours), ("lost", baseline))
    proofs = {name: run.results[name].proof for change, run in sole_provers for name in metrics[change]}
    return cast(Budget, {"k": k or ours.k or baseline.k, **metrics, "proofs": proofs})


def _pairs(
    baseline: list[StoredRun], ours: list[StoredRun], ks: Sequence[int], notes: list[str]
) -> Sequence[tuple[StoredRun, StoredRun, int | None]]:
    """For each budget, the run of each side and the K at which to read them, unless each is read at its own."""
    if not ks and len(baseline) == len(ours) == 1:
        (first,), (second,) = baseline, ours
        if first.k and second.k and first.k != second.k:
            notes.append(f"The budgets differ: K is {first.k} for the baseline and {second.k} for ours.")
        return [(first, second, None)]
    pairs = []
    for k in sorted(set(ks) or {run.k for run in baseline + ours if run.k}):
        first_run, second_run = (next((run for run in side if run.holds(k)), None) for side in (baseline, ours))
        if first_run and second_run:
            pairs.append((first_run, second_run, k))
            continue
        missing = f"{'The baseline' if first_run is None else 'Ours'} has no run at K = {k}"
        if ks:
            raise HierPeftError(f"{missing}. A run gives its own K, and smaller multiples of its S.")
        notes.append(f"{missing}, so that K is left out.")
    if not pairs:
        found = [[run.k or "unknown" for run in side] for side in (baseline, ours)]
        raise HierPeftError(f"The two sides have no K in common: the baseline has {found[0]} and ours {found[1]}.")
    return pairs


def _unequal_settings(first: StoredRun, second: StoredRun) -> list[str]:
    if not first.manifest or not second.manifest:
        return []
    before, after = (
        {**manifest["search"], "lean": manifest["versions"].get("lean")}
        for manifest in (first.manifest, second.manifest)
    )
    return [
        f"The runs differ in {key}: {value} for the baseline, {after[key]} for ours."
        for key, value in before.items()
        if key not in ("attempts", "samples") and value != after.get(key, value)
    ]


def _earlier_verdicts(run: StoredRun) -> list[str]:
    if not run.manifest or run.manifest["search"].get("strategy") != WHOLE_PROOF:
        return []
    if not (count := sum(result.proved and result.rules != RULES for result in run.results.values())):
        return []
    command = "check" if run.manifest["generator"].get("kind") == ANSWERS else "prove"
    return [
        f"Do not trust {run.path}: {count:,} of its proofs were accepted by an earlier version, which took some proofs "
        f"of other statements. The same `hier-peft {command}` command judges them again."
    ]
