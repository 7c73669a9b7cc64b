"""A study's summary as Markdown."""

from typing import Any

from hier_peft.analysis.tables import markdown_table
from hier_peft.proving.metrics import chance_in_words

# The heading of each measure, the factor at which it is shown, and its decimals.
_COLUMNS = {
    "lm_loss": ("LM loss", 1, 3),
    "accuracy": ("Next-tactic accuracy, %", 100, 1),
    "token_accuracy": ("Token accuracy, %", 100, 1),
    "limited_constrained": ("Limited attention in constrained layers, %", 100, 2),
    "limited_free": ("In the other layers, %", 100, 2),
}


def as_markdown(summary: dict[str, Any]) -> str:
    count = len(summary["seeds"])
    seeds = f"Mean ± standard deviation over {count} seeds" if count > 1 else "One seed, so the spread is unknown"
    names = [name for name in _COLUMNS if all(name in arm for arm in summary["arms"].values())]
    headings = ["Arm", *(_COLUMNS[name][0] for name in names)]
    blocks = [
        f"# Study, on the {summary['split']} split",
        f"{summary['steps']:,} held-out steps, {summary['limited_steps']:,} of them with a limited pair. {seeds}:",
        markdown_table(
            headings, [[arm, *(_spread(own[name], name) for name in names)] for arm, own in summary["arms"].items()]
        ),
    ]
    if differences := summary["differences"]:
        rows = [[arm, *(_difference(own[name], name) for name in names)] for arm, own in differences.items()]
        blocks += [
            f"Difference from {summary['baseline']} with the same seed, with the paired t-test's 95% interval. "
            "Where that includes 0, or is missing, the difference could be chance.",
            markdown_table(headings, rows),
        ]
    if summary["search"]:
        blocks += _search(summary["search"], summary["baseline"])
    return "\n\n".join([*blocks, f"The parts took {summary['seconds'] / 60:,.0f} min in all."]) + "\n"


def _spread(measure: dict[str, Any], name: str) -> str:
    _, factor, decimals = _COLUMNS[name]
    return " ± ".join(f"{factor * measure[key]:.{decimals}f}" for key in ("mean", "sd") if measure[key] is not None)


def _difference(difference: dict[str, Any], name: str) -> str:
    _, factor, decimals = _COLUMNS[name]
    mean, *interval = (
        f"{factor * value:+.{decimals}f}".replace("-", "−")
        for value in (difference["mean"], *(difference["interval"] or ()))
    )
    return f"{mean} ({' to '.join(interval)})" if interval else mean


def _search(search: dict[str, Any], baseline: str) -> list[str]:
    provers = dict(search["arms"])
    if search["fixed_list"]:
        provers["Fixed list"] = [search["fixed_list"]]
    theorems = provers[baseline][0]["theorems"]
    rows, notes = [], []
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
        *(_verdict(arm, baseline, comparison) for arm, comparison in search["comparisons"].items()),
        *notes,
    ]


def _verdict(arm: str, baseline: str, comparison: dict[str, Any]) -> str:
    by_seed = "; ".join(
        f"{len(run['won'])} won and {len(run['lost'])} lost (p = {run['p_value']:.2g})" for run in comparison["by_seed"]
    )
    return (
        f"{arm} against {baseline}, by McNemar's exact test for each seed: {by_seed}. Over all seeds, {arm} proves "
        f"{comparison['won']} theorems more often and {comparison['lost']} less often. "
        f"{chance_in_words(comparison['p_value'])} (sign test, p = {comparison['p_value']:.2g})."
    )
