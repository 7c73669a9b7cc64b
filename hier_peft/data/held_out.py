"""Which rows are meant for evaluation, and so must not be trained on."""

import re
from functools import lru_cache
from pathlib import Path, PurePosixPath

from hier_peft.common.files import is_lean_file, read_rows
from hier_peft.common.user_files.folders import HELD_OUT_STEPS, HELD_OUT_THEOREMS, is_split_name, same_split
from hier_peft.data.layouts import Fields

MARK = "held_out"
"""The key with which our own steps say so, and the column of a prepared data set."""

_BENCHMARK = re.compile(r"mini.?f2f|proofnet|putnam|mini.?ctx", re.IGNORECASE)


def names_benchmark(*names: str) -> bool:
    return any(map(_BENCHMARK.search, names))


def is_evaluation_split(name: str) -> bool:
    return is_split_name(name) and not same_split(name, "train")


def is_held_out(fields: Fields, file: str, split: str | None) -> bool:
    """By the row's mark, its split, its file's name, or the name of the file that it came from."""
    return (
        str(fields.value(MARK)).strip().lower() in ("true", "1", "1.0")
        or _names_evaluation(file, str(fields.value("split") or ""), split or "")
        or _names_evaluation(str(fields.value("file") or "").strip())
    )


@lru_cache(maxsize=64)
def _names_evaluation(file: str, *splits: str) -> bool:
    # A benchmark's Lean files lie in folders of its name. A data file may lie anywhere.
    names = PurePosixPath(file).parts[-3 if is_lean_file(file) else -1 :]
    is_ours = file.removesuffix(".gz").endswith(HELD_OUT_STEPS)
    return is_ours or names_benchmark(*names) or any(map(is_evaluation_split, splits))


def held_out_beside(source: str) -> set[str]:
    """The theorems that `extract` held out of these steps, or of those in this folder. Other data may have them too."""
    path = Path(source)
    files = path.glob(f"*{HELD_OUT_THEOREMS}") if path.is_dir() else [path.parent / f"{path.stem}{HELD_OUT_THEOREMS}"]
    rows = (row for file in files if file.is_file() for _, row in read_rows(file, newest=2, unversioned=1))
    return {name for row in rows if isinstance(name := row.get("name"), str)}
