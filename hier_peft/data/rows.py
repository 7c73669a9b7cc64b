"""The one reader of rows, for training and for proving. It finds columns' roles and rows' splits, and cuts nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Annotated, Any

from hier_peft.common.errors import HierPeftError
from hier_peft.common.settings import Option, Settings
from hier_peft.common.user_files.folders import is_split_name, same_split
from hier_peft.common.user_files.opening import DataSource
from hier_peft.common.user_files.report import OTHER_SPLIT, BadRow, Report
from hier_peft.data.layouts import COLUMNS_BY_ROLE, Columns, Fields, Layout, parse_columns, recognise

_MAX_LAYOUTS = 1000
_SHOWN_SPLITS = 10


@dataclass(frozen=True, kw_only=True)
class RowOptions(Settings):
    split: Annotated[str | None, Option("The split to read, such as train, valid or test.", panel="Rows")] = None
    columns: Annotated[
        Columns, Option("Your columns by role, as in ROLE=COLUMN,ROLE=COLUMN.", list[str], panel="Rows")
    ] = None


SkipBadRows = Annotated[bool, Option("Count rows that cannot be read, and go on.", panel="Rows")]


class RowReader:
    """`roles` lists, for each role, the columns that may play it."""

    def __init__(
        self,
        source: DataSource,
        split: str | None,
        columns: Columns,
        report: Report,
        roles: Mapping[str, tuple[str, ...]] = COLUMNS_BY_ROLE,
    ) -> None:
        self.source, self.report = source, report
        self.split = split and split.rpartition("/")[2]
        self.splits_seen: set[str] = set()
        self._recognise = lru_cache(_MAX_LAYOUTS)(partial(recognise, named=parse_columns(columns), roles=roles))

    def __iter__(self) -> Iterator[tuple[str, str, tuple[Fields, Layout] | BadRow]]:
        """Each row of the split, after its file and its place there."""
        self.report.source = self.source.name
        for name, rows in self.source.tables(self.report):
            for place, row in rows:
                self.report.rows += 1
                read = self._read(row)
                if isinstance(read, BadRow) or self._is_in_split(read[0].value("split"), name, place):
                    yield name, place, read
                else:
                    self.report.leave_out(OTHER_SPLIT)

    def _read(self, row: Any) -> tuple[Fields, Layout] | BadRow:
        if isinstance(row, BadRow):
            return row
        if not isinstance(row, Mapping):
            return BadRow(f"it should be an object with named fields, but is {row!r:.60}")
        try:
            layout = self._recognise(tuple(row))
        except BadRow as fault:
            return fault
        return Fields(row, layout.column_of), layout

    def _is_in_split(self, own: Any, name: str, place: str) -> bool:
        if not isinstance(own, str) or not own.strip():
            # Handing the training rows out as the test split would pass for a result.
            if self.split and not self.source.has_splits and not same_split(self.split, "train"):
                raise HierPeftError(
                    f"{name}, {place}: the row names no split, so {self.split!r} cannot be chosen. "
                    "Leave out the option that asks for it."
                )
            return True
        # Lean-Workbook's column of that name tells its two parts apart, inside the split `train`.
        if self.source.has_splits and not is_split_name(own):
            return True
        if len(self.splits_seen) < _SHOWN_SPLITS:
            self.splits_seen.add(own.strip().lower()[:40])
        return self.split is None or same_split(own, self.split)
