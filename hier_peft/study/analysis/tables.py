"""Comparisons as tables, for a terminal or as Markdown. That of two runs has the paper's two."""

import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from rich import box
from rich.table import Table

from hier_peft.common.terminal import console, printable
from hier_peft.proving.runs.metrics import difference_in_words, in_points
from hier_peft.study.analysis.results import STOCK_SEARCH, Budget, Comparison, Score, SourceScore, SourceTable

_NAMES_SHOWN = 10
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|&~$#!@]|:(?=\S)|(?<=www)\.")


class _Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]


def print_comparison(comparison: Comparison) -> None:
    screen = console()
    for sentence in _opening(comparison):
        screen.print(printable(sentence), soft_wrap=True)
    for title, columns, rows in _tables(comparison):
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for column in columns:
            table.add_column(column, justify="right", overflow="fold")
        for row in rows:
            table.add_row(*row)
        screen.print(f"\n{title}", table)
    for title, proofs in _changes(comparison):
        screen.print(printable(f"{title}\n{textwrap.indent(proofs, '  ')}\n"), soft_wrap=True)


def as_markdown(comparison: Comparison) -> str:
    blocks = ["\n".join(f"- {_escaped(sentence)}" for sentence in _opening(comparison))]
    for title, columns, rows in _tables(comparison):
        blocks += [f"**{title}**", markdown_table(columns, rows)]
    for title, proofs in _changes(comparison):
        blocks += [f"**{title}**", textwrap.indent(printable(proofs), "    ")]  # Nothing can break out of such a block.
    return "\n\n".join(blocks)


def sources_as_markdown(table: SourceTable) -> str:
    count, unseen = table["theorems"], table["offered"] - table["seen"]
    chosen = f"A random {count:,} of the {unseen:,}" if count < unseen else f"All {count:,}"
    opening = f"{chosen} theorems of {table['theorems_source']}, with {table['time_limit']:g} s for each."
    if table["seen"]:
        opening += f" Another {table['seen']:,} are left out, since the model has been trained on them."
    if table["not_posed"]:
        opening += f" Lean could not pose {len(table['not_posed']):,}, which count as unproved."
    if lacking := len(table["without_baseline"]):
        opening += f" For {lacking:,}, try? is no fair baseline, since their imports or their Lean lack it."
    columns = ["Source", "Proved", "Share, %", "Against try?, points", "Won, lost", "Seconds a theorem"]
    rows = []
    for name, source in table["sources"].items():
        against = ["–", "–"] if name == STOCK_SEARCH else _against_baseline(source)
        seconds = f"{source['seconds'] / count:.2f}"
        rows.append([source["title"], f"{source['proved']:,}", _rate(source, decimals=1), *against, seconds])
    return f"{_escaped(opening)} The brackets hold 95% intervals.\n\n{markdown_table(columns, rows)}"


def _against_baseline(source: SourceScore) -> list[str]:
    changes = f"{len(source['won'])}, {len(source['lost'])}"
    return [in_points(source["difference"], source["difference_interval"]), changes]


def markdown_table(columns: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [columns, ["---:"] * len(columns), *rows])


def _escaped(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(" ".join(text.split())))


def _opening(comparison: Comparison) -> Iterator[str]:
    for title, side in (("Baseline", comparison["baseline"]), ("Ours", comparison["ours"])):
        losses = {"LM": side["lm_loss"], "flow": side["flow_loss"]}
        held_out = ", ".join(f"{name} loss {loss:.4g}" for name, loss in losses.items() if loss is not None)
        training = held_out and f" Held out in training: {held_out}."
        yield f"{title}: {side['label']}. Tactics: {side['prover']}.{training}"
    source = comparison["theorems_source"]
    yield f"Theorems: {comparison['theorems']}{f' of {source}' if source else ''}."
    for budget in comparison["budgets"]:
        yield f"Verdict{_at(budget)}: {budget['verdict']}"
        yield difference_in_words(budget["difference"], budget["difference_interval"])
    yield from (f"Note: {note}" for note in comparison["notes"])


def _tables(comparison: Comparison) -> list[_Table]:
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
    tables = [
        _Table("pass@K in %, with a 95% interval", ["K", "Baseline", "Ours", "Won", "Lost", "p"], rates),
        _Table(
            "Steps in the proofs that both find and that differ in length",
            ["K", "Baseline", "Ours", "Ratio of means", "Mean of ratios", "Diff %", "Both", "Shorter/ longer", "p"],
            lengths,
        ),
    ]
    return tables if any(budget["diff"] for budget in comparison["budgets"]) else tables[:1]


def _rate(side: Score | SourceScore, decimals: int = 2) -> str:
    low, high = side["interval"]
    return f"{100 * side['pass_rate']:.{decimals}f} ({100 * low:.1f}–{100 * high:.1f})"


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}"


def _at(budget: Budget) -> str:
    return f" at K = {budget['k']}" if budget["k"] else ""


def _changes(comparison: Comparison) -> Iterator[tuple[str, str]]:
    """A title, and the theorems that only one side proves, each above its proof."""
    for budget in comparison["budgets"]:
        for word, names in (("Won", budget["won"]), ("Lost", budget["lost"])):
            if names:
                lines = []
                for name in names[:_NAMES_SHOWN]:
                    lines += [name, textwrap.indent("\n".join(budget["proofs"][name]), "  ")]
                if more := len(names[_NAMES_SHOWN:]):
                    lines.append(f"and {more} more, which --json and --report list")
                yield f"{word}{_at(budget)}:", "\n".join(lines)
