"""A split that keeps each theorem's steps on one side: neighbouring steps share most of their state."""

import hashlib
from collections.abc import Iterator

import datasets
import numpy

from hier_peft.data.examples import IGNORED_LABEL
from hier_peft.errors import HierPeftError
from hier_peft.terminal import warn


def split_by_theorem(
    dataset: datasets.Dataset, eval_fraction: float = 0.05, seed: int = 42
) -> tuple[datasets.Dataset, datasets.Dataset]:
    """Training and evaluation rows, each in their order, with about `eval_fraction` of them in evaluation.

    Unless the fraction is 0, each side gets at least one theorem. Rows that name none are grouped by their prompt.
    """
    if not 0 <= eval_fraction < 1:
        raise HierPeftError(f"eval_fraction must be at least 0 and below 1, not {eval_fraction}.")
    if eval_fraction == 0:
        return dataset, dataset.select([])
    # A seeded hash shuffles the groups, the same way on every rank and in every version of NumPy.
    salt = f"{seed}:".encode()
    hashes = (int.from_bytes(hashlib.sha256(salt + group).digest()[:8]) for group in _groups(dataset))
    keys = numpy.fromiter(hashes, dtype=numpy.uint64)
    groups, sizes = numpy.unique(keys, return_counts=True)
    if len(groups) < 2:
        raise HierPeftError("The data holds one theorem, so none can be held out. Give evaluation data of its own.")
    last_held_out = numpy.abs(sizes.cumsum()[:-1] - eval_fraction * len(dataset)).argmin()
    is_held_out = keys <= groups[last_held_out]
    train_rows, eval_rows = numpy.flatnonzero(~is_held_out), numpy.flatnonzero(is_held_out)
    return dataset.select(train_rows, keep_in_memory=True), dataset.select(eval_rows, keep_in_memory=True)


def _groups(dataset: datasets.Dataset) -> Iterator[bytes]:
    nameless = 0
    for batch in dataset.with_format("arrow").iter(batch_size=10_000):
        names = batch["theorem"].to_pylist() if "theorem" in batch.column_names else [None] * len(batch)
        for row, name in enumerate(names):
            if name:
                yield str(name).encode()
                continue
            nameless += 1
            ids, labels = (batch[column][row].values.to_numpy() for column in ("input_ids", "labels"))
            yield ids[labels == IGNORED_LABEL].tobytes() or ids.tobytes()
    if nameless:
        warn(
            f"{nameless:,} of {len(dataset):,} examples name no theorem, so steps of one proof may land on both sides "
            "and flatter the evaluation. Name the column that holds it (theorem=COLUMN), or give evaluation data.",
            stacklevel=3,
        )


def sample_rows(dataset: datasets.Dataset, size: int | None, seed: int) -> datasets.Dataset:
    if size is None or size >= len(dataset):
        return dataset
    rows = numpy.sort(numpy.random.RandomState(seed).permutation(len(dataset))[:size])
    return dataset.select(rows, keep_in_memory=True)
