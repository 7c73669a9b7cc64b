"""A split that keeps each theorem's steps on one side: neighbouring steps share most of their state."""

import hashlib
import itertools
import math
from collections.abc import Container, Sequence
from functools import cache

import datasets
import numpy

from hier_peft.common.errors import HierPeftError
from hier_peft.common.terminal import warn
from hier_peft.data.held_out import MARK
from hier_peft.data.overlap import column_of
from hier_peft.data.prompts.examples import IGNORED_LABEL

WHOLE_PROOF, PROOFS_SHOWN = "is_whole_proof", "proofs_shown"

_SAMPLED_ROWS = 300
_MAX_SHIFT = 100
"""How many rows the cut between two nameless proofs may lie from where the fraction would put it."""
_REACH = 3
"""How many rows on each side of a cut are compared."""


def split_by_theorem(
    dataset: datasets.Dataset,
    eval_fraction: float = 0.05,
    seed: int = 42,
    *,
    seen: Container[str] = (),
    group_by_prompt: bool = False,
) -> tuple[datasets.Dataset, datasets.Dataset]:
    """Training and evaluation rows, each in their order, with about `eval_fraction` of them in evaluation.

    Rows that are marked as held out go to evaluation too, and the theorems in `seen` stay in training. Of the steps
    that name no theorem, the last ones are held out, from where a proof starts. Nameless whole proofs are grouped by
    their prompt, and with `group_by_prompt` all nameless rows are. A training row whose context shows a step of an
    evaluation theorem is left out.
    """
    if not 0 <= eval_fraction < 1:
        raise HierPeftError(f"eval_fraction must be at least 0 and below 1, not {eval_fraction}.")
    names, are_whole = column_of(dataset, "theorem"), column_of(dataset, WHOLE_PROOF)
    is_held_out = numpy.array(column_of(dataset, MARK), dtype=bool)
    if marked := {name for name in itertools.compress(names, is_held_out) if name}:
        is_held_out |= numpy.array([name in marked for name in names])
    if len(dataset) and is_held_out.all():
        raise HierPeftError(
            "All of the data is of held-out or benchmark theorems, so nothing is left to train on. To train on those, "
            f"remove the column {MARK!r}."
        )
    if eval_fraction:
        rows, arrow = numpy.flatnonzero(~is_held_out).tolist(), dataset.with_format("arrow")
        groups = {
            row: str(names[row]).encode() if names[row] else _prompt(arrow, row).tobytes()
            for row in rows
            if names[row] or are_whole[row] or group_by_prompt
        }
        steps = [row for row in rows if row not in groups]
        if not steps and len(set(groups.values())) < 2:
            raise HierPeftError("The data holds one theorem, so none can be held out. Give evaluation data of its own.")
        unseen = {row: group for row, group in groups.items() if not (names[row] and str(names[row]) in seen)}
        is_held_out[_some_groups(unseen, eval_fraction * len(groups), seed, may_take_all=unseen != groups)] = True
        is_held_out[_last_proofs(arrow, steps, eval_fraction)] = True
    gives_away = shows_proofs_of(dataset, set(itertools.compress(names, is_held_out))) & ~is_held_out
    if gives_away.any():
        warn(
            f"{gives_away.sum():,} training examples are left out, since their context shows a step of an evaluation "
            "theorem. To keep them, prepare the data again with those theorems as `withheld`, and split that.",
            stacklevel=2,
        )
    train_rows, eval_rows = numpy.flatnonzero(~(is_held_out | gives_away)), numpy.flatnonzero(is_held_out)
    return select_rows(dataset, train_rows), select_rows(dataset, eval_rows)


def shows_proofs_of(dataset: datasets.Dataset, theorems: set[str]) -> numpy.ndarray:
    """For each row, whether its context does. A step of an `example`, which has no name, may be any of theirs."""
    wanted = theorems and theorems | {""}
    return numpy.array([not wanted.isdisjoint(shown or ()) for shown in column_of(dataset, PROOFS_SHOWN)], dtype=bool)


def _some_groups(groups: dict[int, bytes], wanted_rows: float, seed: int, may_take_all: bool) -> list[int]:
    # A seeded hash shuffles the groups, the same way on every rank and in every version of NumPy.
    salt = f"{seed}:".encode()
    keys = numpy.array([int.from_bytes(hashlib.sha256(salt + one).digest()[:8]) for one in groups.values()], "uint64")
    distinct, sizes = numpy.unique(keys, return_counts=True)
    if not len(totals := sizes.cumsum()[: None if may_take_all else -1]):
        return []
    return list(itertools.compress(groups, keys <= distinct[numpy.abs(totals - wanted_rows).argmin()]))


def _last_proofs(arrow: datasets.Dataset, rows: list[int], fraction: float) -> list[int]:
    """Only their order shows which nameless steps make one proof. So there is one cut, where neighbours differ most."""
    if not rows:
        return []

    @cache
    def token_pairs(place: int) -> set[tuple[int, int]]:
        return set(itertools.pairwise(_prompt(arrow, rows[place]).tolist()))

    def likeness(first: int, second: int) -> float:
        return len(token_pairs(first) & token_pairs(second)) / max(len(token_pairs(first) | token_pairs(second)), 1)

    count = len(rows)
    sample = range(0, count - 1, max(count // _SAMPLED_ROWS, 1))
    # In a file that keeps proofs together, a step is more like the next one than like one far away.
    leads = numpy.sign([likeness(place, place + 1) - likeness(place, (place + count // 2) % count) for place in sample])
    if leads.sum() <= max(len(leads) / 3, 3 * math.sqrt(len(leads))):
        warn(
            f"{count:,} examples name no theorem, and their order does not show which belong to one proof, so none of "
            "them is held out. Name the column that holds the theorem (theorem=COLUMN), or give evaluation data.",
            stacklevel=3,
        )
        return []

    def likeness_across(cut: int) -> float:
        before, after = range(max(cut - _REACH, 0), cut), range(cut, min(cut + _REACH, count))
        return max(itertools.starmap(likeness, itertools.product(before, after)))

    size = max(round(fraction * count), 1)
    shift = min(max(size // 2, 2 * _REACH), _MAX_SHIFT)
    return rows[min(range(max(count - size - shift, 1), min(count - size + shift, count)), key=likeness_across) :]


def _prompt(arrow: datasets.Dataset, row: int) -> numpy.ndarray:
    table = arrow[row]
    ids, labels = (table[column][0].values.to_numpy() for column in ("input_ids", "labels"))
    return prompt if len(prompt := ids[labels == IGNORED_LABEL]) else ids


def select_rows(dataset: datasets.Dataset, rows: Sequence[int] | numpy.ndarray) -> datasets.Dataset:
    return dataset if len(rows) == len(dataset) else dataset.select(rows, keep_in_memory=True)


def sample_rows(dataset: datasets.Dataset, size: int | None, seed: int) -> datasets.Dataset:
    if size is None or size >= len(dataset):
        return dataset
    return select_rows(dataset, numpy.sort(numpy.random.RandomState(seed).permutation(len(dataset))[:size]))
