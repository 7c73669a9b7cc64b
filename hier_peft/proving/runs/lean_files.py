"""The open theorems of a Lean file, a folder of them or a Lake project."""

import itertools
from collections.abc import Collection
from pathlib import Path

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import is_lean_file, read_text
from hier_peft.common.terminal import progress
from hier_peft.common.user_files.files import is_data_file
from hier_peft.common.user_files.folders import is_split_name, same_split
from hier_peft.common.user_files.report import Report
from hier_peft.lean import FileTheorem, Lean, TheoremError
from hier_peft.lean.extraction.lean_files import lean_files_below
from hier_peft.lean.extraction.own_output import is_output_folder
from hier_peft.lean.locating import OpenDeclarations
from hier_peft.lean.pool import LeanPool
from hier_peft.lean.toolchain.projects import is_project
from hier_peft.proving.search.result import TRY_AGAIN


def names_lean_source(path: Path) -> bool:
    """A folder that has data files too is a data set, unless it is a Lake project."""
    if not path.is_dir():
        return is_lean_file(path)
    names = (file.name for file in path.rglob("*") if not is_output_folder(file.parent))
    return is_project(path) or (any(files_below(path)) and not any(map(is_data_file, names)))


def open_theorems(
    path: Path, pool: LeanPool, split: str | None, limit: int | None, report: Report
) -> list[FileTheorem]:
    """In the order of their files. Files are read only until there are `limit` theorems."""
    files = _in_split(path, split, report) if path.is_dir() else [path]
    # Lean need not load a file that cannot have a hole, which in a project is nearly every file.
    files = [file for file in files if any(word in read_text(file) for word in ("sorry", "admit"))]
    found: dict[Path, OpenDeclarations] = {}
    counts: list[int] = []

    def read(file: Path, lean: Lean) -> None:
        faults = len(lean.machine_faults)
        try:
            found[file] = lean.open_declarations(file)
        except TheoremError as error:
            if len(lean.machine_faults) > faults:
                raise HierPeftError(f"{str(error).rstrip('.')}. {TRY_AGAIN}") from error
            if file == path:
                raise
            # One file that Lean cannot get through must neither stop a benchmark nor shrink it.
            found[file] = OpenDeclarations([FileTheorem(file.stem, str(file.absolute()), 1)])
        counts.append(len(found[file].theorems))

    with progress("Finding open theorems", len(files)) as advance:
        pool.each(itertools.takewhile(lambda _: not limit or sum(counts) < limit, files), read, lambda _: advance())
    theorems: list[FileTheorem] = []
    others: list[str] = []
    for file in files:
        theorems += found[file].theorems
        others += found[file].others
        if limit and len(theorems) >= limit:
            break
    listed = f"these have a `sorry` but are not theorems, and are not counted: {', '.join(others)}"
    if not theorems:
        raise HierPeftError(f"{path} has no theorem with a `sorry` in its proof" + (f"; {listed}." if others else "."))
    if others:
        report.note(listed)
    return theorems


def files_below(folder: Path) -> list[Path]:
    return sorted(lean_files_below(folder))


def note_several_splits(splits: Collection[str], report: Report) -> None:
    if len(splits) > 1:
        report.note(f"the theorems belong to several splits ({', '.join(sorted(splits))}); --split chooses one")


def _in_split(folder: Path, split: str | None, report: Report) -> list[Path]:
    """A file's split is the name of a folder above it, or its own: `Valid/a.lean`, `Test.lean`."""
    words = {file: file.relative_to(folder).with_suffix("").parts for file in files_below(folder)}
    splits = sorted({word.lower() for parts in words.values() for word in parts if is_split_name(word)})
    if split is None:
        note_several_splits(splits, report)
        return list(words)
    chosen = [file for file, parts in words.items() if any(same_split(word, split) for word in (folder.name, *parts))]
    if not chosen:
        others = f", only {', '.join(splits)}" if splits else ". Leave out --split"
        raise HierPeftError(f"{folder} has no split {split!r}{others}.")
    return chosen
