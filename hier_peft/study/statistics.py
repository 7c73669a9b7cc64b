"""A finished study's results to its report. Each arm is paired with the baseline, seed by seed."""

import itertools
import json
from collections import Counter
from statistics import fmean, stdev
from typing import Any, TypedDict

from scipy.stats import ttest_rel

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import read_record
from hier_peft.proving.runs.metrics import CONFIDENCE, difference_interval, sign_test, tally
from hier_peft.proving.runs.results import RESULTS_NAME
from hier_peft.proving.search.result import Ending
from hier_peft.study import evaluation, splits
from hier_peft.study.analysis.comparison import paired_budget
from hier_peft.study.analysis.results import Budget
from hier_peft.study.analysis.runs import StoredRun, read_run, require_same_theorems, seen_in
from hier_peft.study.plan import Plan
from hier_peft.study.searches import SearchParts
from hier_peft.study.settings import UNTRAINED, Study

FORMAT_VERSION = 1
MEASURES = (
    *(*evaluation.PREDICTIONS, "flow_loss", "limited_constrained", "limited_free"),
    *(f"{name}_with_pair" for name in evaluation.PREDICTIONS),
)


class Spread(TypedDict):
    values: list[float]
    mean: float
    sd: float | None


class Difference(TypedDict):
    mean: float
    interval: list[float] | None
    p_value: float | None


class StudyReport(TypedDict, total=False):
    """`arms` and `differences` go by arm, and then by measure. An unfinished study has only `parts`."""

    format_version: int
    split: str
    baseline: str
    compared_with: dict[str, str]
    seeds: list[int]
    data: dict[str, dict[str, int]]
    steps: int
    limited_steps: int
    steps_by_arm: dict[str, list[int]]
    arms: dict[str, dict[str, Spread]]
    differences: dict[str, dict[str, Difference]]
    search: dict[str, Any] | None
    searches: dict[str, dict[str, Any]]
    seconds: float
    parts: list[dict[str, str | bool]]


def summarize(plan: Plan) -> StudyReport:
    study = plan.study
    folders = {arm: [plan.evaluations[arm, seed].folder for seed in study.seeds] for arm in study.arms}
    metrics = {arm: [read_record(folder / evaluation.METRICS_NAME) for folder in own] for arm, own in folders.items()}
    first = metrics[study.baseline][0]
    values = {
        arm: {name: [run[name] for run in runs] for name in MEASURES if all(run.get(name) is not None for run in runs)}
        for arm, runs in metrics.items()
    }
    searches = {name: _search(study, parts) for name, parts in plan.searches.items()}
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
        "search": searches.pop("", None),
        "searches": searches,
        "seconds": sum(part.seconds for part in plan.parts()),
    }


def spread(values: list[float]) -> Spread:
    return {"values": values, "mean": fmean(values), "sd": stdev(values) if len(values) > 1 else None}


def paired_difference(baseline: list[float], ours: list[float]) -> Difference:
    """The mean of ours − baseline, with the paired t-test's interval and p, which need differences that vary."""
    differences = [after - before for before, after in zip(baseline, ours, strict=True)]
    if max(differences) - min(differences) < 1e-12:
        return {"mean": fmean(differences), "interval": None, "p_value": None}
    test = ttest_rel(ours, baseline)
    interval = list(map(float, test.confidence_interval(CONFIDENCE)))
    return {"mean": fmean(differences), "interval": interval, "p_value": float(test.pvalue)}


def pooled(by_seed: list[Budget], theorems: int) -> dict[str, Any]:
    """A sign test over theorems, and the difference in the mean pass rate over seeds, with its interval.

    Each theorem counts once, however many seeds prove it, since seeds agree on what is easy.
    """
    balance = Counter(name for budget in by_seed for name in budget["won"])
    balance.subtract(name for budget in by_seed for name in budget["lost"])
    won, lost = sum(net > 0 for net in balance.values()), sum(net < 0 for net in balance.values())
    differences = [net / len(by_seed) for net in balance.values()]
    return {
        "won": won,
        "lost": lost,
        "p_value": sign_test(won, lost),
        "difference": sum(differences) / theorems,
        "difference_interval": difference_interval(differences, theorems),
    }


def by_states(baseline: list[StoredRun], ours: list[StoredRun]) -> dict[str, dict[str, Any]]:
    """The comparison within each group of theorems, by the states that any of the runs expanded.

    Each side's own states would not do, since a prover that succeeds at once meets fewer.
    """
    searches = {name: [run.results[name] for run in baseline + ours] for name in baseline[0].results}
    if any(result.expansions and not result.most_goals for own in searches.values() for result in own):
        return {}  # A search was made before results told of their states.
    limited = {name for name, own in searches.items() if any(result.met_limited_pair for result in own)}
    several = {name for name, own in searches.items() if any(result.most_goals > 1 for result in own)}
    groups = {
        "no_limited_pair": searches.keys() - limited,
        "limited_pair": limited,
        "one_goal": searches.keys() - several,
        "several_goals": several,
    }

    def within(names: set[str]) -> dict[str, Any]:
        sides = ([run.without(searches.keys() - names) for run in side] for side in (baseline, ours))
        by_seed = list(map(paired_budget, *sides))
        rates = {
            "baseline": fmean(budget["baseline"]["pass_rate"] for budget in by_seed),
            "ours": fmean(budget["ours"]["pass_rate"] for budget in by_seed),
        }
        return {"theorems": len(names), **rates, **pooled(by_seed, len(names))}

    return {group: within(names) for group, names in groups.items() if names}


def _search(study: Study, parts: SearchParts) -> dict[str, Any]:
    search, whole = parts.search, {key: read_run(part.folder / RESULTS_NAME) for key, part in parts.trained.items()}
    seen = seen_in(whole.values())
    runs = {arm: [whole[arm, seed].without(seen) for seed in search.seeds] for arm in search.arms}
    if not (theorems := len((first := runs[study.baseline][0]).results)):
        raise HierPeftError("The study's training data has every theorem of its search, so there is nothing to score.")
    for run in itertools.chain(*runs.values()):
        require_same_theorems(first, run)
    pairs = {arm: (runs[baseline], runs[arm]) for arm, baseline in study.pairs.items() if arm in search.arms}
    comparisons = {arm: list(map(paired_budget, *sides)) for arm, sides in pairs.items()}
    untrained = {
        name: _proved(read_run(part.folder / RESULTS_NAME).without(seen)) for name, part in parts.untrained.items()
    }
    return {
        "seeds": search.seeds,
        "seen": sorted(seen),
        "arms": {arm: list(map(_proved, own)) for arm, own in runs.items()},
        **{name.replace("-", "_"): untrained.get(name) for name in UNTRAINED},
        "comparisons": {
            arm: {"by_seed": own, **pooled(own, theorems), "by_states": by_states(*pairs[arm])}
            for arm, own in comparisons.items()
        },
    }


def _proved(run: StoredRun) -> dict[str, Any]:
    return {
        **tally(run.results.values()),
        "not_elaborated": len(run.ended_by(Ending.STATEMENT)),
        "out_of_time": len(run.ended_by(Ending.TIME)),
    }
