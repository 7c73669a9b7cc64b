"""The one reader: any source, in any layout, to examples, with an account of every row."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from hier_peft.data.examples import MAX_EXAMPLE_CHARACTERS, BadRow, Example
from hier_peft.data.layouts import Columns, Fields, Layout, parse_columns, recognise
from hier_peft.data.report import Report
from hier_peft.data.sources import DataSource, open_source, same_split
from hier_peft.data.step_rows import Placed, StepLinker
from hier_peft.errors import HierPeftError
from hier_peft.taggers.lean_syntax import COMMENT, mask
from hier_peft.terminal import printable

_SORRY = re.compile(r"(?<![\w.'])(?:sorry|sorryAx|admit|Admitted)(?![\w'])")
_NO_GOAL = re.compile(r"|no goals|no more (?:sub)?goals\.?|goals accomplished.{0,3}", re.IGNORECASE)
_MAX_LAYOUTS = 1000


def read_examples(
    source: Any,
    split: str | None = None,
    columns: Columns = None,
    skip_bad_rows: bool = False,
    report: Report | None = None,
) -> Iterator[Example]:
    """Stream the examples of a file, folder, archive, hub name, `datasets` object or list of rows.

    A bad row raises `HierPeftError` with its file and place, unless `skip_bad_rows` is set. Pass a `Report` to learn
    what was left out; it is complete once the iterator is exhausted.
    """
    return (example for _, _, example in read_placed_examples(source, split, columns, skip_bad_rows, report))


def read_placed_examples(
    source: Any, split: str | None, columns: Columns, skip_bad_rows: bool, report: Report | None
) -> Iterator[Placed]:
    """`read_examples`, each with its file and its place there."""
    opened = source if isinstance(source, DataSource) else open_source(source, split)
    reader = _RowReader(parse_columns(columns), None if opened.has_splits else split, report or Report())
    return _usable(_examples(opened, reader, skip_bad_rows), reader)


def _examples(source: DataSource, reader: "_RowReader", skip_bad_rows: bool) -> Iterator[Placed]:
    report, linker = reader.report, StepLinker()
    report.source = source.name
    for name, rows in source.tables(report):
        for place, row in rows:
            report.rows += 1
            for item in reader.read(row):
                try:
                    if isinstance(item, BadRow):
                        raise item
                    yield from linker.link(row, (name, place, item))
                except BadRow as fault:
                    described = printable(f"{name}, {place}: {fault}")
                    if not skip_bad_rows:
                        raise HierPeftError(
                            f"{described}. (The option to skip bad rows leaves such rows out.)"
                        ) from None
                    report.skip_bad_row(described)
    yield from linker.unlinked(report)


def _usable(examples: Iterator[Placed], reader: "_RowReader") -> Iterator[Placed]:
    report = reader.report
    found_any = False
    for placed in examples:
        if reason := _reason_to_leave_out(placed[2]):
            report.leave_out(reason)
        else:
            report.examples += 1
            found_any = True
            yield placed
    if len(reader.splits_seen) > 1 and (reader.split is None or not found_any):
        report.note(f"the rows belong to several splits: {', '.join(sorted(reader.splits_seen))}")
    if not found_any:
        raise HierPeftError(f"There are no examples in {report}")


class _RowReader:
    def __init__(self, named_columns: dict[str, str], split: str | None, report: Report) -> None:
        self.named_columns, self.split, self.report = named_columns, split, report
        self.layouts: dict[tuple[str, ...], Layout] = {}
        self.splits_seen: set[str] = set()

    def read(self, row: Any) -> list[Example | BadRow]:
        if isinstance(row, BadRow):
            return [row]
        if not isinstance(row, Mapping):
            return [BadRow(f"it should be an object with named fields, but is {row!r:.60}")]
        try:
            layout = self._layout(tuple(row))
            fields = Fields(row, layout.column_of)
            if not self._is_in_split(fields.value("split")):
                self.report.leave_out("another split")
                return []
            items = [_within_limit(item) for item in layout.read(fields)]
        except BadRow as fault:
            return [fault]
        if not items:
            self.report.leave_out("theorem with no tactics")
        return items

    def _layout(self, columns: tuple[str, ...]) -> Layout:
        if columns not in self.layouts:
            if len(self.layouts) >= _MAX_LAYOUTS:
                self.layouts.clear()
            layout = self.layouts[columns] = recognise(columns, self.named_columns)
            if layout.description not in self.report.layouts:
                self.report.layouts.append(layout.description)
        return self.layouts[columns]

    def _is_in_split(self, row_split: Any) -> bool:
        if not isinstance(row_split, str):
            # Handing the training rows out as the test split would pass for a result.
            if self.split and not same_split(self.split, "train"):
                raise HierPeftError(f"{self.report.source} names no splits, so it has no {self.split!r}. Ask for none.")
            return True
        if len(self.splits_seen) < 10:
            self.splits_seen.add(row_split[:40])
        return self.split is None or same_split(row_split, self.split)


def _within_limit(item: Example | BadRow) -> Example | BadRow:
    if isinstance(item, Example):
        size = len(item.text) + len(item.target or item.first_goal) + sum(len(turn) for _, turn in item.messages)
        if size > MAX_EXAMPLE_CHARACTERS:
            return BadRow(f"it has {size:,} characters, and the limit for an example is {MAX_EXAMPLE_CHARACTERS:,}")
    return item


def _reason_to_leave_out(example: Example) -> str | None:
    if example.kind == "step" and _NO_GOAL.fullmatch(example.text):
        return "no goal"
    if example.kind == "proof" and mask(example.text).endswith(COMMENT):
        return "statement commented out"
    # A chat answer may well say "sorry" in prose, or sketch a proof with it before giving the real one.
    code = example.target or ""
    if example.kind in ("chat", "prompt") and code.count("```") > 1:
        code = code.rsplit("```", 2)[1]
    if _SORRY.search(code) and _SORRY.search(mask(code)):
        return "sorry"
    return None
