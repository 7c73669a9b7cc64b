"""A study's summary as Markdown."""

from collections.abc import Callable, Iterable
from statistics import fmean
from typing import Any

from hier_peft.proving.runs.metrics import chance_in_words, difference_in_words, in_points
from hier_peft.study.analysis.tables import markdown_table
from hier_peft.study.settings import UNTRAINED
from hier_peft.study.statistics import Difference, Spread, StudyReport

# The heading of each measure, the factor at which it is shown, and its decimals.
_COLUMNS = {
    "lm_loss": ("LM loss", 1, 3),
    "accuracy": ("Next-tactic accuracy, %", 100, 1),
    "token_accuracy": ("Token accuracy, %", 100, 1),
    "limited_constrained": ("Limited attention in constrained layers, %", 100, 2),
    "limited_free": ("In the other layers, %", 100, 2),
}
_GROUPS = {
    "no_limited_pair": "None has a limited pair",
    "limited_pair": "One has a limited pair",
    "one_goal": "Each has one goal",
    "several_goals": "One has several goals",
}


def as_markdown(summary: StudyReport) -> str:
    count = len(summary["seeds"])
    seeds = f"Mean ± standard deviation over {count} seeds" if count > 1 else "One seed, so the spread is unknown"
    blocks = [
        f"# Study, on the {summary['split']} split",
        f"{summary['steps']:,} held-out steps, {summary['limited_steps']:,} of them with a limited pair. {seeds}:",
        *_tables(summary, ""),
        *_exceptions(summary),
    ]
    if tables := _tables(summary, "_with_pair"):
        blocks += ["On the steps with a limited pair alone, which are those on which the flow loss acts:", *tables]
    if summary["search"]:
        blocks += _search(summary["search"], summary["baseline"], summary["compared_with"])
    if searches := summary.get("searches"):
        blocks += [
            "## Searches",
            "The means over the seeds, with R_avg as the ratio of the mean lengths:",
            _overview(searches),
        ]
        for name, search in searches.items():
            blocks += [f"### {name}", *_search(search, summary["baseline"], summary["compared_with"])]
    return "\n\n".join([*blocks, f"The parts took {summary['seconds'] / 60:,.0f} min in all."]) + "\n"


def _exceptions(summary: StudyReport) -> list[str]:
    """Arms with a baseline of their own, and those whose prompt can show other steps."""
    usual = [summary["steps"], summary["limited_steps"]]
    sentences = [
        f"{arm} is compared with {baseline}."
        for arm, baseline in summary["compared_with"].items()
        if baseline != summary["baseline"]
    ] + [
        f"{arm} was measured on {counts[0]:,} steps, {counts[1]:,} of them with a limited pair."
        for arm, counts in summary["steps_by_arm"].items()
        if counts != usual
    ]
    return [" ".join(sentences)] if sentences else []


def _tables(summary: StudyReport, suffix: str) -> list[str]:
    """Each arm's measures whose keys end in `suffix`, and their differences from the baseline's."""
    names = [name for name in _COLUMNS if all(name + suffix in arm for arm in summary["arms"].values())]
    if not names:
        return []

    def table(arms: dict[str, Any], cell: Callable[[Any, str], str]) -> str:
        rows = [[arm, *(cell(own[name + suffix], name) for name in names)] for arm, own in arms.items()]
        return markdown_table(["Arm", *(_COLUMNS[name][0] for name in names)], rows)

    explanation = (
        f"Difference from {summary['baseline']} with the same seed, with the paired t-test's 95% interval. "
        "Where that includes 0, or is missing, the difference could be chance."
    )
    differences = [explanation, table(summary["differences"], _difference)] if summary["differences"] else []
    return [table(summary["arms"], _spread), *differences]


def _spread(measure: Spread, name: str) -> str:
    _, factor, decimals = _COLUMNS[name]
    values = measure["mean"], measure["sd"]
    return " ± ".join(f"{factor * value:.{decimals}f}" for value in values if value is not None)


def _difference(difference: Difference, name: str) -> str:
    _, factor, decimals = _COLUMNS[name]
    mean, *interval = (
        f"{factor * value:+.{decimals}f}".replace("-", "−")
        for value in (difference["mean"], *(difference["interval"] or ()))
    )
    return f"{mean} ({' to '.join(interval)})" if interval else mean


def _overview(searches: dict[str, Any]) -> str:
    """In the columns of the paper's tables."""

    def mean(values: Iterable[float | None], factor: int = 100) -> str:
        known = [value for value in values if value is not None]
        return f"{factor * fmean(known):.2f}" if known else "–"

    rows = []
    for name, search in searches.items():
        for arm, comparison in search["comparisons"].items():
            runs = comparison["by_seed"]
            rates = [mean(run[side]["pass_rate"] for run in runs) for side in ("baseline", "ours")]
            lengths = [mean((run["ratio_of_means"] for run in runs), 1), mean(run["diff"] for run in runs)]
            rows.append([name, arm, *rates, *lengths, f"{comparison['p_value']:.2g}"])
    return markdown_table(["Search", "Arm", "Baseline's pass rate, %", "The arm's, %", "R_avg", "Diff, %", "p"], rows)


def _search(search: dict[str, Any], baseline: str, compared_with: dict[str, str]) -> list[str]:
    provers = dict(search["arms"])
    provers |= {title: [run] for name, title in UNTRAINED.items() if (run := search[name.replace("-", "_")])}
    theorems = provers[baseline][0]["theorems"]
    rows, notes = [], []
    if seen := len(search["seen"]):
        notes.append(f"Not scored: {seen:,} theorems that are in the training data.")
    for prover, runs in provers.items():
        cells = [f"{run['proved']} ({run['proved_in_several_steps']})" for run in runs]
        rate = sum(run["proved"] for run in runs) / (theorems * len(runs))
        rows.append([prover, *cells, *["–"] * (len(search["seeds"]) - len(runs)), f"{100 * rate:.1f}"])
        for key, fate in (("not_elaborated", "did not elaborate"), ("out_of_time", "ran out of time")):
            if count := max(run[key] for run in runs):
                notes.append(f"With {prover}, up to {count} theorems {fate}. They count as unproved.")
    return [
        f"Theorems proved of {theorems:,}, with those that took several steps in brackets:",
        markdown_table(["Prover", *(f"Seed {seed}" for seed in search["seeds"]), "Mean pass rate, %"], rows),
        *(_verdict(arm, compared_with[arm], own) for arm, own in search["comparisons"].items()),
        *_by_states(search["comparisons"]),
        *notes,
    ]


def _by_states(comparisons: dict[str, Any]) -> list[str]:
    rows = [
        [
            arm,
            _GROUPS[group],
            f"{own['theorems']:,}",
            *(f"{100 * own[side]:.1f}" for side in ("baseline", "ours")),
            f"{own['won']}, {own['lost']}",
            in_points(own["difference"], own["difference_interval"]),
        ]
        for arm, comparison in comparisons.items()
        for group, own in comparison["by_states"].items()
    ]
    columns = ["Arm", "States", "Theorems", "Baseline's pass rate, %", "The arm's, %", "Won, lost", "Difference"]
    opening = "The theorems split in two ways, by the states that the arm or its baseline expanded with any seed:"
    return [opening, markdown_table(columns, rows)] if rows else []


def _verdict(arm: str, baseline: str, comparison: dict[str, Any]) -> str:
    by_seed = "; ".join(
        f"{len(run['won'])} won and {len(run['lost'])} lost (p = {run['p_value']:.2g})" for run in comparison["by_seed"]
    )
    return (
        f"{arm} against {baseline}, by McNemar's exact test for each seed: {by_seed}. Over all seeds, {arm} proves "
        f"{comparison['won']} theorems more often and {comparison['lost']} less often. "
        f"{chance_in_words(comparison['p_value'])} (sign test, p = {comparison['p_value']:.2g}). "
        + difference_in_words(comparison["difference"], comparison["difference_interval"])
    )
