"""A finished study's results to the dictionary in `report.json`. Each arm is paired with the baseline, seed by seed."""

import json
from collections import Counter
from statistics import fmean, stdev
from typing import Any

from scipy.stats import ttest_rel

from hier_peft.analysis.comparison import compare_runs
from hier_peft.errors import HierPeftError
from hier_peft.files import read_record
from hier_peft.proving.metrics import CONFIDENCE, difference_interval, sign_test, tally
from hier_peft.proving.results import RESULTS_NAME, Ending, Result, read_results
from hier_peft.study import evaluation, splits
from hier_peft.study.parts import Part
from hier_peft.study.plan import Plan
from hier_peft.study.settings import Search

FORMAT_VERSION = 1
MEASURES = (
    *(*evaluation.PREDICTIONS, "flow_loss", "limited_constrained", "limited_free"),
    *(f"{name}_with_pair" for name in evaluation.PREDICTIONS),
)


def summarize(plan: Plan) -> dict[str, Any]:
    study = plan.study
    folders = {arm: [plan.evaluations[arm, seed].folder for seed in study.seeds] for arm in study.arms}
    metrics = {arm: [read_record(folder / evaluation.METRICS_NAME) for folder in own] for arm, own in folders.items()}
    first = metrics[study.baseline][0]
    values = {
        arm: {name: [run[name] for run in runs] for name in MEASURES if all(run.get(name) is not None for run in runs)}
        for arm, runs in metrics.items()
    }
    return {
        "format_version": FORMAT_VERSION,
        "split": plan.split,
        "baseline": study.baseline,
        "compared_with": study.pairs,
        "seeds": study.seeds,
        "data": json.loads((plan.data.folder / splits.COUNTS_NAME).read_bytes()),
        "steps": first["steps"],
        "limited_steps": first["limited_steps"],
        "steps_by_arm": {arm: [runs[0]["steps"], runs[0]["limited_steps"]] for arm, runs in metrics.items()},
        "arms": {arm: {name: spread(runs) for name, runs in own.items()} for arm, own in values.items()},
        "differences": {
            arm: {
                name: paired_difference(values[baseline][name], own)
                for name, own in values[arm].items()
                if name in values[baseline]
            }
            for arm, baseline in study.pairs.items()
        },
        "search": _search(plan, study.search) if study.search else None,
        "seconds": sum(part.seconds for part in plan.parts()),
    }


def spread(values: list[float]) -> dict[str, Any]:
    return {"values": values, "mean": fmean(values), "sd": stdev(values) if len(values) > 1 else None}


def paired_difference(baseline: list[float], ours: list[float]) -> dict[str, Any]:
    """The mean of ours − baseline, with the paired t-test's interval and p, which need differences that vary."""
    differences = [after - before for before, after in zip(baseline, ours, strict=True)]
    if max(differences) - min(differences) < 1e-12:
        return {"mean": fmean(differences), "interval": None, "p_value": None}
    test = ttest_rel(ours, baseline)
    interval = list(map(float, test.confidence_interval(CONFIDENCE)))
    return {"mean": fmean(differences), "interval": interval, "p_value": float(test.pvalue)}


def _balance(comparisons: list[dict[str, Any]]) -> Counter[str]:
    """For each theorem, with how many more seeds ours proves it than the baseline."""
    balance: Counter[str] = Counter()
    for comparison in comparisons:
        balance.update(comparison["won"])
        balance.subtract(comparison["lost"])
    return balance


def pooled_difference(comparisons: list[dict[str, Any]], theorems: int) -> dict[str, Any]:
    """The difference in the mean pass rate over seeds. Its interval, too, counts each theorem once."""
    differences = [net / len(comparisons) for net in _balance(comparisons).values()]
    return {
        "difference": sum(differences) / theorems,
        "difference_interval": difference_interval(differences, theorems),
    }


def pooled_test(comparisons: list[dict[str, Any]]) -> dict[str, Any]:
    """A sign test over theorems. Each counts once, however many seeds prove it, since seeds agree on what is easy."""
    balance = _balance(comparisons)
    won, lost = sum(net > 0 for net in balance.values()), sum(net < 0 for net in balance.values())
    return {"won": won, "lost": lost, "p_value": sign_test(won, lost)}


def _search(plan: Plan, search: Search) -> dict[str, Any]:
    seen = {result.name for part in plan.searches.values() for result in _results(part) if result.seen}
    comparisons = {
        arm: [
            compare_runs(plan.searches[baseline, seed].folder, plan.searches[arm, seed].folder, (), seen)["budgets"][0]
            for seed in search.seeds
        ]
        for arm, baseline in plan.study.pairs.items()
        if arm in search.arms
    }
    arms = {arm: [_proved(plan.searches[arm, seed], seen) for seed in search.seeds] for arm in search.arms}
    theorems = arms[plan.study.baseline][0]["theorems"]
    return {
        "seeds": search.seeds,
        "seen": sorted(seen),
        "arms": arms,
        "fixed_list": _proved(plan.fixed_list, seen) if plan.fixed_list else None,
        "comparisons": {
            arm: {"by_seed": runs, **pooled_test(runs), **pooled_difference(runs, theorems)}
            for arm, runs in comparisons.items()
        },
    }


def _results(part: Part) -> list[Result]:
    return list(read_results(part.folder / RESULTS_NAME).values())


def _proved(part: Part, seen: set[str]) -> dict[str, Any]:
    if not (results := [result for result in _results(part) if result.name not in seen]):
        raise HierPeftError("The study's training data has every theorem of its search, so there is nothing to score.")
    return {
        **tally(results),
        "not_elaborated": sum(result.failure == Ending.STATEMENT for result in results),
        "out_of_time": sum(result.failure == Ending.TIME for result in results),
    }
