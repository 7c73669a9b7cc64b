"""A finished study's results to the dictionary in `report.json`. Each arm is paired with the baseline, seed by seed."""

import json
from collections import Counter
from statistics import fmean, stdev
from typing import Any

from scipy.stats import t as student

from hier_peft.analysis.comparison import compare_runs
from hier_peft.errors import HierPeftError
from hier_peft.proving.metrics import CONFIDENCE, pass_interval, sign_test
from hier_peft.proving.results import RESULTS_NAME, Ending, read_results
from hier_peft.study import evaluation, splits
from hier_peft.study.parts import Part
from hier_peft.study.plan import Plan

FORMAT_VERSION = 1
MEASURES = ("lm_loss", "accuracy", "token_accuracy", "flow_loss", "limited_constrained", "limited_free")


def summarize(plan: Plan) -> dict[str, Any]:
    study = plan.study
    metrics = {arm: [_read_metrics(plan.evaluations[arm, seed]) for seed in study.seeds] for arm in study.arms}
    first = metrics[study.baseline][0]
    values = {
        arm: {name: [run[name] for run in runs] for name in MEASURES if all(run[name] is not None for run in runs)}
        for arm, runs in metrics.items()
    }
    baseline = values[study.baseline]
    return {
        "format_version": FORMAT_VERSION,
        "split": plan.split,
        "baseline": study.baseline,
        "seeds": study.seeds,
        "data": json.loads((plan.data.folder / splits.COUNTS_NAME).read_bytes()),
        "steps": first["steps"],
        "limited_steps": first["limited_steps"],
        "arms": {arm: {name: spread(runs) for name, runs in own.items()} for arm, own in values.items()},
        "differences": {
            arm: {name: paired_difference(baseline[name], own[name]) for name in own if name in baseline}
            for arm, own in values.items()
            if arm != study.baseline
        },
        "search": _search(plan) if study.search else None,
        "seconds": sum(part.seconds for part in plan.parts()),
    }


def spread(values: list[float]) -> dict[str, Any]:
    return {"values": values, "mean": fmean(values), "sd": stdev(values) if len(values) > 1 else None}


def paired_difference(baseline: list[float], ours: list[float]) -> dict[str, Any]:
    """The mean of ours − baseline, with the paired t-test's interval and p, which need differences that vary."""
    differences = [after - before for before, after in zip(baseline, ours, strict=True)]
    mean, freedom = fmean(differences), len(differences) - 1
    error = stdev(differences) / len(differences) ** 0.5 if freedom else 0.0
    if error < 1e-12:
        return {"mean": mean, "interval": None, "p_value": None}
    margin = float(student.ppf((1 + CONFIDENCE) / 2, freedom)) * error
    p_value = float(2 * student.sf(abs(mean) / error, freedom))
    return {"mean": mean, "interval": [mean - margin, mean + margin], "p_value": p_value}


def pooled_test(comparisons: list[dict[str, Any]]) -> dict[str, Any]:
    """A sign test over theorems. Each counts once, however many seeds prove it, since seeds agree on what is easy."""
    balance: Counter[str] = Counter()
    for comparison in comparisons:
        balance.update(comparison["won"])
        balance.subtract(comparison["lost"])
    won, lost = sum(net > 0 for net in balance.values()), sum(net < 0 for net in balance.values())
    return {"won": won, "lost": lost, "p_value": sign_test(won, lost)}


def _search(plan: Plan) -> dict[str, Any]:
    search, baseline = plan.study.search, plan.study.baseline
    comparisons = {
        arm: [
            compare_runs(plan.searches[baseline, seed].folder, plan.searches[arm, seed].folder)["budgets"][0]
            for seed in search.seeds
        ]
        for arm in search.arms
        if arm != baseline
    }
    return {
        "seeds": search.seeds,
        "arms": {arm: [_proved(plan.searches[arm, seed]) for seed in search.seeds] for arm in search.arms},
        "fixed_list": _proved(plan.fixed_list) if plan.fixed_list else None,
        "comparisons": {arm: {"by_seed": runs, **pooled_test(runs)} for arm, runs in comparisons.items()},
    }


def _proved(part: Part) -> dict[str, Any]:
    results = list(read_results(part.folder / RESULTS_NAME).values())
    proved = sum(result.proved for result in results)
    return {
        "theorems": len(results),
        "proved": proved,
        "interval": pass_interval(proved, len(results)),
        "proved_in_several_steps": sum(len(result.proof) > 1 for result in results),
        "not_elaborated": sum(result.failure == Ending.STATEMENT for result in results),
        "out_of_time": sum(result.failure == Ending.TIME for result in results),
    }


def _read_metrics(part: Part) -> dict[str, Any]:
    path = part.folder / evaluation.METRICS_NAME
    try:
        metrics = json.loads(path.read_bytes())
        if (version := metrics["format_version"]) != evaluation.FORMAT_VERSION:
            raise ValueError(f"its format_version is {version!r}")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise HierPeftError(f"{path} cannot be read: {error}. Delete its folder to have it made again.") from error
    return metrics
