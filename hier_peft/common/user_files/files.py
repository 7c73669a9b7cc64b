"""The rows of one file, as a stream: JSON, JSON Lines, CSV or Parquet, gzipped or not, told apart by content."""

import csv
import gzip
import io
import itertools
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import IO, Any

from hier_peft.common.errors import HierPeftError, needing_libraries
from hier_peft.common.user_files.json_rows import RowTooLarge, json_rows
from hier_peft.common.user_files.report import BadRow

MAX_ROW_BYTES = 32 * 2**20
_LONE_COLUMNS = ("text", "messages", "conversations", "full_proof", "traced_tactics", "formal_statement")
DATA_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")
_SNIFFED_BYTES = 2**16

Row = tuple[str, Any]
"""Where a row stands ("line 7"), and its value or the `BadRow` that says why it has none."""
Opener = Callable[[], AbstractContextManager[IO[bytes]]]
"""Opens a file on disk or in an archive."""


def is_data_file(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(DATA_SUFFIXES)


class _BrokenFile(Exception):
    """The rest of the file cannot be read, so skipping a row does not help."""


def file_rows(name: str, open_file: Opener) -> Iterator[Row]:
    """The file is opened when the first row is asked for."""
    try:
        with open_file() as stream:
            yield from _rows(name, stream)
    except (_BrokenFile, OSError, EOFError, zlib.error) as error:
        raise HierPeftError(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}") from error


def _rows(name: str, stream: IO[bytes]) -> Iterator[Row]:
    # A URL need have no suffix, and `Dataset.to_json` writes JSON Lines under any name.
    if _peek(stream).startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=stream)  # type: ignore[assignment]
    name, head = name.lower().removesuffix(".gz"), _peek(stream).decode("utf-8-sig", "replace").lstrip()
    if head.startswith("PAR1"):
        yield from _parquet_rows(stream)
        return
    if "\0" in head[:1024]:
        raise _BrokenFile("this is not UTF-8 text or Parquet. If it is UTF-16, save it as UTF-8.")
    if head.startswith("version https://git-lfs"):
        raise _BrokenFile("this is a Git LFS pointer, not the data. Fetch the data with: git lfs pull")
    # Bytes that are not UTF-8 are kept as surrogates, to be reported with their row.
    with io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape") as text:
        if head.startswith("[") or head.partition("\n")[0].strip() == "{":
            yield from _json_rows(text)
        # The name counts too, so that a damaged first line is one bad row and not the header of a table.
        elif head.startswith("{") or name.endswith(("json", ".jsonl")):
            yield from _json_lines_rows(text)
        else:
            yield from _csv_rows(name, _lines(text))


def _peek(stream: IO[bytes]) -> bytes:
    head = stream.read(_SNIFFED_BYTES)
    stream.seek(0)
    return head


def _too_large(where: str) -> _BrokenFile:
    return _BrokenFile(f"{where} is larger than the limit of {MAX_ROW_BYTES // 2**20} MiB a row.")


def _lines(text: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_BYTES + 1), ""), 1):
        if len(line) > MAX_ROW_BYTES:
            raise _too_large(f"line {number}")
        yield line


def _json_lines_rows(text: IO[str]) -> Iterator[Row]:
    for number, line in enumerate(_lines(text), 1):
        if line := line.lstrip("\ufeff").strip():  # joined files have a byte-order mark in the middle
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
                row = BadRow(f"it is not valid JSON ({cause})")
            yield f"line {number}", row


def _json_rows(text: IO[str]) -> Iterator[Row]:
    number = 0
    try:
        for number, row in enumerate(json_rows(text, MAX_ROW_BYTES), 1):
            yield f"row {number}", row
    except RowTooLarge:
        raise _too_large(f"row {number + 1}") from None
    except (ValueError, RecursionError) as error:
        raise _BrokenFile(f"row {number + 1} is not valid JSON in UTF-8: {error}") from error


def _csv_rows(name: str, lines: Iterator[str]) -> Iterator[Row]:
    opening = list(itertools.islice(lines, 20))
    first = next((line for line in opening if any(delimiter in line for delimiter in ",;\t")), "")
    if opening and opening[0].strip().lower() in _LONE_COLUMNS:
        first = "\t" if name.endswith(".tsv") else ","  # A header of one cell has no delimiter.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    reader = csv.reader(itertools.chain(opening, lines), delimiter=max(",;\t", key=first.count), strict=True)
    header: list[str] = []
    next_line = 1
    try:
        for cells in reader:
            where, next_line = f"line {next_line}", reader.line_num + 1
            filled = [cell for cell in cells if cell.strip()]
            if not filled:
                continue
            if not header:
                if len(set(filled)) < len(filled):
                    raise _BrokenFile(f"{where}: the header names a column twice: {cells!r:.200}")
                if len(filled) > 1 or not first or filled[0].strip().lower() in _LONE_COLUMNS:
                    header = cells  # a lone cell above it is a title
            elif len(cells) == len(header) and sorted(names := _column_names(cells)) == sorted(header):
                header = names  # The next of several joined files begins, perhaps with its columns in another order.
            elif len(cells) < len(header) or any(cells[len(header) :]):
                yield where, BadRow(f"it has {len(cells)} cells, but the header has {len(header)}")
            else:
                yield where, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise _BrokenFile(f"line {next_line} is neither JSON nor valid CSV: {error}") from error


def _column_names(cells: list[str]) -> list[str]:
    first = cells[0]
    # After a byte-order mark, the reader no longer takes a quote for the start of a quoted cell.
    return [first[1:].strip('"'), *cells[1:]] if first.startswith("\ufeff") else cells


def _parquet_rows(stream: IO[bytes]) -> Iterator[Row]:
    with needing_libraries("Reading Parquet"):
        import pyarrow
        import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False).iter_batches(batch_size=256)
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            yield f"row {number}", row
    except pyarrow.ArrowException as error:
        raise _BrokenFile(f"this is not valid Parquet: {error}") from error
