"""Whether evaluation data gives away what was trained on."""

import hashlib
from collections.abc import Collection, Mapping
from typing import Any

from hier_peft.data.layouts import COLUMNS_BY_ROLE, fold

_SHOWN_NAMES = 3


def theorem_names(dataset: Any) -> list[str]:
    """Each row's theorem, if this is a `datasets.Dataset` with a column for it. A row that names none has "".

    So has a row with only a number, which another file may use too.
    """
    if not hasattr(dataset, "num_rows"):
        return []  # Looking at a stream would use it up.
    columns = {fold(column): column for column in dataset.column_names}
    named_in = next((columns[fold(name)] for name in COLUMNS_BY_ROLE["theorem"] if fold(name) in columns), None)
    names = column_of(dataset, named_in) if named_in else []
    return [name if isinstance(name, str) and not name.isdigit() else "" for name in names]


def column_of(dataset: Any, name: str) -> list[Any]:
    """With None in each row if there is no such column."""
    if name not in dataset.column_names:
        return [None] * len(dataset)
    return dataset.select_columns(name).with_format("arrow")[:][name].to_pylist()


def rows_shared_with(dataset: Any, other: Any, more_names: Collection[str] = ()) -> list[bool]:
    """For each row, whether `other` has its theorem. Where either row names none, their tokens are compared."""
    names, other_names = theorem_names(dataset), theorem_names(other)
    known = {*other_names, *more_names} - {""}
    if not (names and other_names) or (all(names) and all(other_names)):
        return [name in known for name in names]
    others = list(zip(_token_digests(other), other_names, strict=False))
    anywhere, nameless = {tokens for tokens, _ in others}, {tokens for tokens, name in others if not name}
    digests = _token_digests(dataset) or [b""] * len(names)
    return [
        name in known or tokens in (nameless if name else anywhere) for name, tokens in zip(names, digests, strict=True)
    ]


def describe_overlap(train: Any, evaluation: Any) -> str | None:
    """A warning, if training has theorems of the evaluation data, which may be several sets."""
    parts = evaluation.values() if isinstance(evaluation, Mapping) else [evaluation]
    rows = [pair for part in parts for pair in zip(theorem_names(part), rows_shared_with(part, train), strict=True)]
    if shared := [name for name, is_shared in rows if is_shared]:
        names = sorted(set(shared) - {""})[:_SHOWN_NAMES]
        such_as = f", such as {', '.join(f'{name!r:.60}' for name in names)}" if names else ""
        return (
            f"{len(shared):,} of the {len(rows):,} evaluation examples are of theorems that are also in the training "
            f"data{such_as}. The evaluation will flatter the model."
        )
    return None


def count_held_out(dataset: Any) -> int:
    return sum(map(bool, column_of(dataset, *COLUMNS_BY_ROLE["held_out"]))) if hasattr(dataset, "num_rows") else 0


def _token_digests(dataset: Any) -> list[bytes]:
    if "input_ids" not in dataset.column_names:
        return []
    return [
        hashlib.sha256(ids.values.to_numpy().astype("int64").tobytes()).digest()
        for batch in dataset.with_format("arrow").iter(batch_size=10_000)
        for ids in batch["input_ids"]
    ]
