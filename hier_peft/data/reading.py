"""Any source, in any layout, to examples, with an account of every row."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from hier_peft.common.errors import HierPeftError
from hier_peft.common.lean_text.syntax import COMMENT, mask
from hier_peft.common.terminal import printable
from hier_peft.common.user_files.opening import DataSource, open_source
from hier_peft.common.user_files.report import BadRow, LeftOut, Report
from hier_peft.data.held_out import is_held_out
from hier_peft.data.layouts import Columns, Fields, Layout
from hier_peft.data.prompts.examples import MAX_EXAMPLE_CHARACTERS, Example
from hier_peft.data.row_examples import examples_of
from hier_peft.data.rows import RowReader
from hier_peft.data.step_rows import Placed, StepLinker

_SORRY = re.compile(r"(?<![\w.'])(?:sorry|sorryAx|admit|Admitted)(?![\w'])")
_NO_GOAL = re.compile(r"|no goals|no more (?:sub)?goals\.?|goals accomplished.{0,3}", re.IGNORECASE)
_MAX_UNUSED = 200  # Rows whose keys are data would make the list endless.
Convert = Callable[[Fields, Layout], Iterator[Example | BadRow]]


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
    source: Any,
    split: str | None,
    columns: Columns,
    skip_bad_rows: bool,
    report: Report | None,
    convert: Convert = examples_of,
) -> Iterator[Placed]:
    """`read_examples`, each with its file and its place there. `convert` makes the examples of one row."""
    opened = source if isinstance(source, DataSource) else open_source(source, split)
    reader = RowReader(opened, split, columns, report or Report())
    return _usable(_examples(reader, skip_bad_rows, convert), reader)


def _examples(reader: RowReader, skip_bad_rows: bool, convert: Convert) -> Iterator[Placed]:
    report, linker = reader.report, StepLinker()
    for name, place, read in reader:
        row, items = ({}, [read]) if isinstance(read, BadRow) else (read[0].row, _items(*read, report, convert))
        if not isinstance(read, BadRow) and is_held_out(read[0], name, reader.split):
            report.held_out_rows += 1
            items = [item if isinstance(item, BadRow) else replace(item, is_held_out=True) for item in items]
        elif any(isinstance(item, Example) and item.is_held_out for item in items):
            report.held_out_rows += 1
        for item in items:
            try:
                if isinstance(item, BadRow):
                    raise item
                yield from linker.link(row, (name, place, item))
            except BadRow as fault:
                described = printable(f"{name}, {place}: {fault}")
                if not skip_bad_rows:
                    raise HierPeftError(f"{described}. (The option to skip bad rows leaves such rows out.)") from None
                report.skip_bad_row(described)
    yield from linker.unlinked(report)


def _items(fields: Fields, layout: Layout, report: Report, convert: Convert) -> list[Example | BadRow]:
    if layout.description and layout.description not in report.layouts:
        report.layouts.append(layout.description)
    if layout.unused and len(report.unused_columns) < _MAX_UNUSED:
        report.unused_columns += [column for column in layout.unused if column not in report.unused_columns]
    try:
        items = [_within_limit(item) for item in convert(fields, layout)]
    except BadRow as fault:
        return [fault]
    if not items:
        report.leave_out("theorem with no tactics")
    for item in items:
        if isinstance(item, LeftOut):
            report.leave_out(str(item))
    return [item for item in items if not isinstance(item, LeftOut)]


def _usable(examples: Iterator[Placed], reader: RowReader) -> Iterator[Placed]:
    report = reader.report
    found_any = False
    for placed in examples:
        if reason := _reason_to_leave_out(placed[2]):
            report.leave_out(reason)
        else:
            report.examples += 1
            found_any = True
            yield placed
    report.splits = sorted(reader.splits_seen)
    if len(reader.splits_seen) > 1 and (reader.split is None or not found_any):
        report.note(f"the rows belong to several splits: {', '.join(report.splits)}")
    if not found_any:
        raise HierPeftError(f"There are no examples in {report}")


def _within_limit(item: Example | BadRow) -> Example | BadRow:
    if isinstance(item, Example):
        size = len(item.text) + len(item.target or item.first_goal) + sum(len(turn) for _, turn in item.messages)
        size += sum(map(len, item.reasoning)) + len((item.rejected and item.rejected.target) or "")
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
