"""Which files of a folder or an archive hold a split."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from hier_peft.common.errors import HierPeftError
from hier_peft.common.user_files.files import DATA_SUFFIXES, is_data_file

_SPLIT_WORDS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "dev": "val", "test": "test"}
# LeanDojo's premises and `datasets`' own bookkeeping lie beside the examples.
_NOT_EXAMPLES = ("corpus.jsonl", "metadata.json", "dataset_info.json", "dataset_infos.json")
# What `extract` writes beside STEPS.jsonl.
HELD_OUT_STEPS, HELD_OUT_THEOREMS = ".held_out.jsonl", ".theorems.jsonl"
FOUND_STEPS_NAME = "found_steps.jsonl"
"""In a folder of `prove` or `fill`, the one file to fine-tune on."""
PAIRS_NAME, FAILED_STEPS_NAME = "pairs.jsonl", "failed_steps.jsonl"
_OF_A_SEARCH = ("results.jsonl", "manifest.json", "searches.jsonl", PAIRS_NAME, FAILED_STEPS_NAME)


def same_split(first: str, second: str) -> bool:
    first, second = first.strip().lower(), second.strip().lower()
    return _SPLIT_WORDS.get(first, first) == _SPLIT_WORDS.get(second, second)


def is_split_name(word: str) -> bool:
    return word.strip().lower() in _SPLIT_WORDS


def evaluation_split(splits: list[str]) -> str | None:
    """The validation split among these, or else the test split."""
    return next((one for wanted in ("val", "test") for one in splits if same_split(one, wanted)), None)


def name_words(name: str) -> list[str]:
    return [*re.split(r"[-_. ]", name.lower()), name.partition(".")[0]]


@dataclass
class FileChoice:
    named: list[str]
    """The files whose name says that they hold the split, or all if none names any."""
    others: list[str] = field(default_factory=list)
    """Files beside them. A `split` column may say that they hold rows of it too."""
    unnamed: list[str] = field(default_factory=list)
    """Files that were not chosen, and whose name has no split."""
    has_names: bool = False


def choose_files(where: str, names: Iterable[str], split: str | None) -> FileChoice:
    """`split` is `val`, say, or `novel_premises/val` to choose among LeanDojo's two ways to split."""
    paths = _data_files(names)
    if not paths:
        raise HierPeftError(f"{where} holds no data file ({', '.join(DATA_SUFFIXES)}, gzipped or not).")
    subfolder, _, wanted = (split or "train").rpartition("/")
    words = _split_words(paths)
    in_no_split = [path for path in paths if not any(map(is_split_name, words[path]))]
    if len(in_no_split) == len(paths) and same_split(split or "train", "train"):
        return FileChoice(list(map(str, paths)))
    chosen = [path for path in paths if any(same_split(word, wanted) for word in words[path])]
    in_subfolder = [path for path in chosen if (subfolder or "random") in path.parts[:-1]]
    chosen = in_subfolder if subfolder else in_subfolder or chosen
    if len({path.parent for path in chosen}) > 1:
        raise HierPeftError(
            f"{where} has that split in several folders: {listed(chosen)}. Name one as in FOLDER/{wanted}."
        )
    # Files in another folder may be another way to split the same rows.
    others = [path for path in paths if path not in chosen and (not chosen or path.parent == chosen[0].parent)]
    unnamed = [str(path) for path in in_no_split if path not in chosen]
    return FileChoice(list(map(str, chosen)), list(map(str, others)), unnamed, has_names=True)


def listed(paths: Iterable[object]) -> str:
    names = list(map(str, paths))
    return ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")


def _data_files(names: Iterable[str]) -> list[PurePosixPath]:
    names = set(names)
    return [
        path
        for path in sorted(map(PurePosixPath, names))
        if is_data_file(path.name)
        and path.name not in _NOT_EXAMPLES
        and not (path.name in _OF_A_SEARCH and str(path.with_name(FOUND_STEPS_NAME)) in names)
        and not any(part.startswith(".") or part.endswith(".jsonl.parts") for part in path.parts)
        and not (
            path.name.endswith(HELD_OUT_THEOREMS) and str(path).replace(HELD_OUT_THEOREMS, HELD_OUT_STEPS) in names
        )
    ]


def _split_words(paths: list[PurePosixPath]) -> dict[PurePosixPath, list[str]]:
    """What may name each file's split: `train.json`, `lean_train-00001.parquet`, `train/0.parquet`."""
    words = {path: [*name_words(path.name), path.parent.name.lower()] for path in paths}
    held_out = [path for path in paths if path.name.endswith(HELD_OUT_STEPS)]
    # Beside held-out steps, files of no split are training data, as all are in a folder that names no split.
    if held_out and not any(is_split_name(word) for path in paths if path not in held_out for word in words[path]):
        words = {path: ["train"] for path in paths}
    for path in held_out:
        words[path] = ["held_out", "val", "test"]
    return words
