"""A comparison as the paper's two tables, for a terminal or as Markdown."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table

from hier_peft.data.report import printable

_NAMES_SHOWN = 10
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|&~$#!@]|:(?=\S)|(?<=www)\.")


class _Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]


def print_comparison(comparison: dict[str, Any]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(printable(_heading(comparison)), soft_wrap=True)
    for title, columns, rows in _tables(comparison):
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for column in columns:
            table.add_column(column, justify="right", overflow="fold")
        for row in rows:
            table.add_row(*row)
        console.print(f"\n{title}", table)
    for sentence in _sentences(comparison):
        console.print(printable(sentence), soft_wrap=True)


def as_markdown(comparison: dict[str, Any]) -> str:
    blocks = [_escaped(_heading(comparison))]
    for title, columns, rows in _tables(comparison):
        blocks += [f"**{title}**", markdown_table(columns, rows)]
    return "\n\n".join([*blocks, "\n".join(f"- {_escaped(sentence)}" for sentence in _sentences(comparison))])


def markdown_table(columns: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [columns, ["---:"] * len(columns), *rows])


def _escaped(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(" ".join(text.split())))


def _heading(comparison: dict[str, Any]) -> str:
    baseline, ours = (comparison[side]["label"] for side in ("baseline", "ours"))
    return f"Baseline: {baseline}. Ours: {ours}. Theorems: {comparison['theorems']}."


def _tables(comparison: dict[str, Any]) -> list[_Table]:
    rates, lengths = [], []
    for budget in comparison["budgets"]:
        k, sides = str(budget["k"] or "–"), (budget["baseline"], budget["ours"])
        changes = str(len(budget["won"])), str(len(budget["lost"]))
        rates.append([k, *map(_rate, sides), *changes, f"{budget['p_value']:.2g}"])
        ratios = budget["ratio_of_means"], budget["mean_of_ratios"]
        means = [_number(value) for value in (*(side["mean_length"] for side in sides), *ratios)]
        diff = _number(budget["diff"] and 100 * budget["diff"])
        counts = str(budget["both_proved"]), f"{budget['shorter']}/{budget['longer']}"
        lengths.append([k, *means, diff, *counts, f"{budget['length_p_value']:.2g}"])
    return [
        _Table("pass@K in %, with a 95% interval", ["K", "Baseline", "Ours", "Won", "Lost", "p"], rates),
        _Table(
            "Steps in the proofs that both find and that differ in length",
            ["K", "Baseline", "Ours", "Ratio of means", "Mean of ratios", "Diff %", "Both", "Shorter/ longer", "p"],
            lengths,
        ),
    ]


def _rate(side: dict[str, Any]) -> str:
    low, high = side["interval"]
    return f"{100 * side['pass_rate']:.2f} ({100 * low:.1f}–{100 * high:.1f})"


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}"


def _sentences(comparison: dict[str, Any]) -> Iterator[str]:
    for budget in comparison["budgets"]:
        at = f" at K = {budget['k']}" if budget["k"] else ""
        yield f"Verdict{at}: {budget['verdict']}"
        for word in ("won", "lost"):
            if names := budget[word]:
                more = f" and {len(names) - _NAMES_SHOWN} more (see --json)" if names[_NAMES_SHOWN:] else ""
                yield f"{word.capitalize()}{at}: {', '.join(names[:_NAMES_SHOWN])}{more}"
    yield from (f"Note: {note}" for note in comparison["notes"])
