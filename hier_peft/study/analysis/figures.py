"""The figures. Each takes what a command prints as JSON, and returns a Matplotlib figure."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from hier_peft.study.analysis.results import STOCK_SEARCH, Comparison, ModelAnalysis, SourceTable

# Okabe and Ito's palette, which colour-blind readers can tell apart.
SIDE_COLOURS = {"baseline": "#8a8a8a", "ours": "#0072b2"}
FLOW_COLOURS = {"guided": "#56b4e9", "unrestricted": "#d9d9d9", "limited": "#d55e00"}
LEVEL_COLOURS = {"context": "#e8e8e8", "case": "#f6efa0", "type": "#a9e2d0", "instance": "#bfe1f7", "goal": "#f7cfa8"}
SOURCE_STYLES = {
    "fixed-list": ("#8a8a8a", ":"),
    STOCK_SEARCH: ("#000000", "--"),
    "lookup": ("#009e73", "-"),
    "automation": ("#e69f00", "-"),
    "model": ("#cc79a7", "-"),
    "lookup+automation": ("#0072b2", "-"),
    "all": ("#56b4e9", "-."),
}
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # Lean has `$`.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
    "svg.hashsalt": "hier_peft",
}
MAX_EXAMPLE_LINES = 40

Sides = dict[str, ModelAnalysis]
"""The analysis of "ours", after that of "baseline" if there is one."""


def attention_shares(sides: Sides) -> Figure:
    groups = [group for group, shares in sides["ours"]["shares"].items() if shares]
    figure = Figure((5 * len(groups) + 1, 1.6 + 1.5 * len(sides)))
    for axes, group in zip(figure.subplots(1, len(groups), sharey=True, squeeze=False)[0], groups, strict=True):
        places, labels = [], []
        for row, level in enumerate(sides["ours"]["levels"]):
            for offset, (side, analysis) in enumerate(sides.items()):
                places.append(row * (len(sides) + 0.6) + offset)
                labels.append(f"{level}, {side}" if len(sides) > 1 else level)
                shares, left = (analysis["shares"][group] or {}).get(level), 0.0
                for flow, share in (shares or {}).items():
                    axes.barh(places[-1], share, left=left, color=FLOW_COLOURS[flow])
                    left += share
                axes.text(1.01, places[-1], f"{shares['limited']:.1%}" if shares else "no tokens", va="center")
        axes.set(title=f"{group.capitalize()} layers", xlim=(0, 1.16), ylim=(places[-1] + 0.7, -0.7))
        axes.set_yticks(places, labels)
        axes.set_xticks(np.linspace(0, 1, 5))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    legend = [Patch(color=colour, label=flow) for flow, colour in FLOW_COLOURS.items()]
    legend[-1].set_label("limited (the figure beside each bar)")
    figure.legend(handles=legend, loc="outside lower center", ncols=3)
    return figure


def attention_destinations(sides: Sides) -> Figure:
    colours = {**LEVEL_COLOURS, "limited": FLOW_COLOURS["limited"]}
    figure = Figure((10, 1.2 + 0.5 * len(sides)))
    axes = figure.subplots()
    left = np.zeros(len(sides))
    for destination, colour in colours.items():
        shares = np.array([analysis["destinations"][destination] for analysis in sides.values()])
        bars = axes.barh(list(sides), shares, left=left, color=colour, edgecolor="white", label=destination)
        axes.bar_label(bars, [f"{share:.0%}" if share >= 0.035 else "" for share in shares], label_type="center")
        left += shares
    axes.set(xlim=(0, 1), ylim=(len(sides) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside lower center", ncols=len(colours))
    return figure


def limited_by_head(sides: Sides) -> Figure:
    figure = Figure((3.6 * (len(sides) + 1) + 0.8, 3.6))
    by_layer, *maps = figure.subplots(1, len(sides) + 1)
    largest = max(share for analysis in sides.values() for heads in analysis["limited_by_head"] for share in heads)
    for axes, (side, analysis) in zip(maps, sides.items(), strict=True):
        layers = analysis["limited_by_head"]
        heads = max(map(len, layers))
        grid = [layer + [np.nan] * (heads - len(layer)) for layer in layers]
        extent = (0.5, heads + 0.5, len(layers) + 0.5, 0.5)
        image = axes.imshow(grid, cmap="Oranges", vmin=0, vmax=largest or 1, aspect="auto", extent=extent)
        axes.set(title=side, xlabel="head", ylabel="layer")
        by_layer.plot(
            range(1, len(layers) + 1), analysis["limited_by_layer"], "o-", color=SIDE_COLOURS[side], label=side
        )
    by_layer.axvspan(0.5, sides["ours"]["constrained_layers"] + 0.5, color="#f0f0f0", label="constrained", zorder=0)
    by_layer.set(xlabel="layer", ylabel="limited share of attention", ylim=(0, None))
    by_layer.yaxis.set_major_formatter(PercentFormatter(1))
    by_layer.legend(frameon=True, framealpha=1)
    for axes in (by_layer, *maps):
        axes.locator_params(axis="x" if axes is by_layer else "both", integer=True)
    figure.colorbar(image, ax=maps, format=PercentFormatter(1))
    return figure


def training_curves(sides: Sides) -> Figure | None:
    titles = {"lm_loss": "LM loss", "flow_loss": "Flow loss, before λ", "hierarchy_weight": "λ"}
    keys = [key for key in titles if any(analysis["training"].get(key) for analysis in sides.values())]
    if not keys:
        return None
    figure = Figure((4 * len(keys) + 1, 3.2))
    for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
        for side, analysis in sides.items():
            curves = analysis["training"]
            if training := curves.get(key):
                axes.plot(*zip(*training, strict=True), ".-", color=SIDE_COLOURS[side], label=side)
            if unseen := curves.get("eval_loss" if key == "lm_loss" else f"eval_{key}"):
                axes.plot(
                    *zip(*unseen, strict=True), "D", mfc="none", color=SIDE_COLOURS[side], label=f"{side}, unseen"
                )
        axes.set(title=titles[key], xlabel="step")
        axes.set_ylim(0 if key != "lm_loss" else None, None)
    figure.axes[0].legend()
    return figure


def tagged_example(example: dict[str, Any]) -> Figure:
    """A line for each piece of a line, with its level named beside it."""
    lines = [
        (level, part)
        for level, text in example["pieces"]
        for line in text.splitlines()
        for part in textwrap.wrap(line, 90, drop_whitespace=False)
    ]
    if len(lines) > MAX_EXAMPLE_LINES:
        lines[MAX_EXAMPLE_LINES:] = [("", f"… and {len(lines) - MAX_EXAMPLE_LINES} more lines")]
    figure = Figure((9, 0.24 * len(lines) + 0.2))
    axes = figure.subplots()
    font: dict[str, Any] = {"family": ["DejaVu Sans Mono", "DejaVu Sans", "STIXGeneral"], "size": 9, "va": "center"}
    for row, (level, line) in enumerate(lines):
        axes.barh(row, 1, height=1, color=LEVEL_COLOURS.get(level, "white"))
        axes.text(0.01, row, level, color="#555555", **font)
        axes.text(0.11, row, line, **font)
    axes.set(xlim=(0, 1), ylim=(len(lines) - 0.5, -0.5))
    axes.set_axis_off()
    return figure


def proof_length(comparison: Comparison) -> Figure | None:
    ratios = np.array([(one["ratio_of_means"], one["mean_of_ratios"]) for one in comparison["budgets"]], dtype=float)
    if np.isnan(ratios).all():
        return None
    figure = Figure((7, 3.2))
    axes = figure.subplots()
    for values, marker, label in zip(ratios.T, ("o-", "s--"), ("ratio of means", "mean of ratios"), strict=True):
        axes.plot(values, marker, label=label, mfc="none")
    axes.axhline(1, color="#8a8a8a", linewidth=0.8)
    axes.set(ylabel="R_avg: below 1, ours are shorter", ylim=(0, max(axes.get_ylim()[1], 1.5)))
    return _over_budgets(figure, comparison)


def pass_at_k(comparison: Comparison) -> Figure:
    sides = zip(*((budget["baseline"], budget["ours"]) for budget in comparison["budgets"]), strict=True)
    figure = Figure((7, 3.6))
    axes = figure.subplots()
    for scores, offset, (side, colour) in zip(sides, (-0.04, 0.04), SIDE_COLOURS.items(), strict=True):
        places, rates = np.arange(len(scores)) + offset, np.array([score["pass_rate"] for score in scores])
        spread = np.abs(np.array([score["interval"] for score in scores]).T - rates)
        axes.errorbar(places, rates, spread, fmt="o-", capsize=3, color=colour, label=side, clip_on=False)
    axes.set(ylabel="pass@K, with 95% interval", ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _over_budgets(figure, comparison)


def proofs_by_time(table: SourceTable) -> Figure:
    figure = Figure((8, 4))
    axes, sources = figure.subplots(), table["sources"]
    end = max(table["time_limit"], *(max(source["proof_seconds"], default=0) for source in sources.values()))
    start = min(0.01, end / 100)
    for name, source in sorted(sources.items(), key=lambda entry: -entry[1]["proved"]):
        seconds = np.clip([start, *source["proof_seconds"], end], start, end)
        shares = np.minimum(np.arange(len(seconds)), source["proved"]) / table["theorems"]
        colour, line = SOURCE_STYLES[name]
        axes.step(seconds, shares, where="post", color=colour, linestyle=line, label=source["title"])
    axes.set(xscale="log", xlim=(start, end), ylim=(0, None))
    axes.set(xlabel="seconds for a theorem", ylabel=f"share of {table['theorems']:,} theorems proved by then")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.legend(loc="outside right upper")
    return figure


def _over_budgets(figure: Figure, comparison: Comparison) -> Figure:
    labels = [str(budget["k"] or "?") for budget in comparison["budgets"]]
    figure.axes[0].set(xlabel="K", xlim=(-0.5, len(labels) - 0.5), xticks=range(len(labels)), xticklabels=labels)
    figure.legend(loc="outside upper center", ncols=2)
    return figure
