"""From what the user names (a file, a folder, an archive, a URL, a hub name, a `datasets` object) to rows."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from hier_peft.common.errors import HierPeftError, MissingLibraryError, import_extra
from hier_peft.common.user_files.archives import is_archive, open_archive
from hier_peft.common.user_files.download import download, is_url, without_secrets
from hier_peft.common.user_files.files import DATA_SUFFIXES, Opener, Row, file_rows
from hier_peft.common.user_files.folders import FileChoice, choose_files, is_split_name, listed, name_words, same_split
from hier_peft.common.user_files.report import OTHER_SPLIT, Report

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?::(?P<configuration>[\w.-]+))?")
_FILE_SUFFIXES = (*DATA_SUFFIXES, ".gz", ".tar", ".tgz", ".zip", ".txt")

Data = str | PathLike[str] | Iterable[Mapping[str, Any]] | Mapping[str, Iterable[Mapping[str, Any]]]
"""A path or a hub name; rows, such as a `Dataset`; or rows by split, such as a `DatasetDict`."""
Table = tuple[str, Iterator[Row]]
"""A file's or a data set's name, and its rows."""


@dataclass(frozen=True)
class DataSource:
    name: str
    tables: Callable[[Report], Iterator[Table]]
    fingerprint: str | None
    """Changes whenever the rows do; None if that cannot be known."""
    has_splits: bool = False
    """Whether the split is already chosen, so that a row need not name it."""


def open_source(source: Any, split: str | None) -> DataSource:
    if not isinstance(source, str | PathLike):
        return _object_source(source, split, f"the {type(source).__name__}")
    if not str(source):
        raise HierPeftError("The data's path is empty. Name a file, a folder or a data set on the hub.")
    if is_url(str(source)):
        return replace(open_source(download(str(source)), split), name=without_secrets(str(source)))
    path = Path(source).expanduser()
    try:
        if path.is_dir():
            return _folder_source(path, split)
        if path.is_file():
            return _archive_source(path, split) if is_archive(path) else _file_source(path, split)
        if path.exists():
            raise HierPeftError(f"{path} is a pipe or a device. Save the data to a file first.")
    except OSError as error:
        raise HierPeftError(f"{path} cannot be read: {error.strerror}.") from error
    hub_name = _HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    if hub_name is None or str(source).lower().endswith(_FILE_SUFFIXES):
        raise HierPeftError(f"{path} does not exist. A data set on the hub is named OWNER/NAME or OWNER/NAME:CONFIG.")
    return _object_source(_load_from_hub(hub_name), split, hub_name[0])


def _fingerprint(paths: list[Path]) -> str:
    statuses = {str(path.resolve()): path.stat() for path in paths}
    return repr([(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for path, status in statuses.items()])


def first_columns(source: Any, split: str | None) -> list[str]:
    rows = (row for _, table in open_source(source, split).tables(Report()) for _, row in table)
    return list(next((row for row in rows if isinstance(row, Mapping)), ()))


def _opener(path: Path) -> Opener:
    return lambda: path.open("rb")


def _file_source(path: Path, split: str | None) -> DataSource:
    def tables(report: Report) -> Iterator[Table]:
        yield str(path), file_rows(str(path), _opener(path))

    is_the_split = any(same_split(word, split) for word in name_words(path.name)) if split else False
    return DataSource(str(path), tables, _fingerprint([path]), is_the_split)


def _archive_source(path: Path, split: str | None) -> DataSource:
    def tables(report: Report) -> Iterator[Table]:
        with open_archive(path) as members:
            choice = choose_files(str(path), members, split)
            # Looking into a further file may mean unpacking gigabytes.
            choice.others = [] if choice.named else choice.others
            yield from _split_tables(path, members, choice, split, report)

    return DataSource(str(path), tables, _fingerprint([path]), has_splits=True)


def _folder_source(folder: Path, split: str | None) -> DataSource:
    if (folder / "dataset_dict.json").is_file() or any(folder.glob("data-*.arrow")):
        datasets = import_extra("datasets", f"Reading the saved data set {folder}")
        return _object_source(datasets.load_from_disk(str(folder)), split, str(folder))
    paths = (path for path in folder.rglob("*") if path.is_file())
    files = {path.relative_to(folder).as_posix(): _opener(path) for path in paths}
    choice = choose_files(str(folder), files, split)
    fingerprint = _fingerprint([folder / name for name in choice.named + choice.others])
    return DataSource(str(folder), partial(_split_tables, folder, files, choice, split), fingerprint, has_splits=True)


def _split_tables(
    where: Path, files: Mapping[str, Opener], choice: FileChoice, split: str | None, report: Report
) -> Iterator[Table]:
    """The files that are named for the split, and the rows that a column puts into it from other files."""

    def table(file: str) -> Table:
        return str(where / file), file_rows(str(where / file), files[file])

    if not choice.has_names:
        yield from map(table, choice.named)
        return
    wanted, read = (split or "train").rpartition("/")[2], list(choice.named)
    for name, rows in map(table, choice.named):
        yield name, _rows_in_split(rows, wanted, report, if_unmarked=True)
    for other in choice.others:
        if _has_split_column(table(other)[1]):
            read.append(other)
            name, rows = table(other)
            yield name, _rows_in_split(rows, wanted, report, if_unmarked=False)
    if not read:
        raise HierPeftError(
            f"{where} has no file of the split {split or 'train'!r}, only {listed(choice.others)}. Name one of them."
        )
    report.note(f"read {listed(read)}")
    if unread := [name for name in choice.unnamed if name not in read]:
        report.note(f"did not read {listed(unread)}, which belong to no split")


def _has_split_column(rows: Iterator[Row]) -> bool:
    try:
        return bool(_split_of(next(rows)[1]))
    except MissingLibraryError:  # With the library, the file might add rows.
        raise
    except (HierPeftError, StopIteration):  # A file that was not asked for may be anything.
        return False


def _split_of(row: Any) -> str:
    own = (row.get("split") or row.get("Split")) if isinstance(row, Mapping) else None
    return own if isinstance(own, str) else ""


def _rows_in_split(rows: Iterable[Row], wanted: str, report: Report, if_unmarked: bool) -> Iterator[Row]:
    for place, row in rows:
        own = _split_of(row)
        if same_split(own, wanted) or (if_unmarked and not is_split_name(own)):
            yield place, row
        else:
            report.rows += 1
            report.leave_out(OTHER_SPLIT)


def _load_from_hub(name: re.Match[str]) -> Any:
    datasets = import_extra("datasets", f"{name[0]} is not a file here, and looking on the hub")
    try:
        return datasets.load_dataset(name["repository"], name["configuration"])
    except Exception as error:  # the hub, its HTTP client and each file format raise their own kinds
        raise HierPeftError(f"{name[0]} is not a file here, and cannot be loaded from the hub: {error}") from error


def _object_source(rows: Any, split: str | None, name: str) -> DataSource:
    has_splits = isinstance(rows, Mapping)
    if has_splits:
        chosen = [key for key in rows if same_split(str(key), split or "train") or (split is None and len(rows) == 1)]
        only = next(iter(rows.values())) if len(rows) == 1 else None
        if not chosen and "split" in (getattr(only, "column_names", None) or ()):
            return _object_source(only, split, name)  # The hub calls a data set that is not split `train`.
        if not chosen:
            raise HierPeftError(f"{name} has no split {split or 'train'!r}. Choose one of {list(map(str, rows))}.")
        rows, name = rows[chosen[0]], f"{name} ({chosen[0]})"
    if not isinstance(rows, Iterable):
        raise HierPeftError(f"Data is a path, a hub name, a `datasets` object or a list of rows, not {rows!r:.60}.")
    fingerprint = getattr(rows, "_fingerprint", None)
    if hasattr(rows, "with_format"):
        rows = rows.with_format(None)  # Python's own values, not tensors or Arrow's

    def tables(report: Report) -> Iterator[Table]:
        yield name, ((f"row {number}", row) for number, row in enumerate(rows, 1))

    return DataSource(name, tables, fingerprint, has_splits)
