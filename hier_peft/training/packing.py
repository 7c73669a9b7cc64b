"""Lay a batch's examples out in rows with little padding. Each optimizer step still gets the same examples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from hier_peft.data.prompts.examples import IGNORED_LABEL

Row = Mapping[str, Sequence[int]]


@dataclass
class PackingCollator:
    pad_token_id: int
    hidden_size: int
    """With the row's length, it says how much of the cost is attention."""
    packs: bool = False
    """Off until the model has been seen to keep packed examples apart."""
    one_row: bool = False
    """FlashAttention takes all the examples in one row, and spends nothing on the pairs between them."""

    def __call__(self, examples: Sequence[Row]) -> dict[str, torch.Tensor]:
        rows = self._cheapest_rows(examples) if self.packs else [[example] for example in examples]
        width = max(map(_length, rows))
        batch: dict[str, list[Any]] = {"input_ids": [], "labels": [], "position_ids": [], "attention_mask": []}
        for row in rows:
            padding = width - _length(row)
            lengths = [*(len(example["input_ids"]) for example in row), padding]
            token_ids = [token for example in row for token in example["input_ids"]]
            # An example's first token must not be predicted from the example before it.
            labels = [label for example in row for label in (IGNORED_LABEL, *example["labels"][1:])]
            batch["input_ids"].append(token_ids + [self.pad_token_id] * padding)
            batch["labels"].append(labels + [IGNORED_LABEL] * padding)
            batch["position_ids"].append([position for length in lengths for position in range(length)])
            batch["attention_mask"].append([1] * len(token_ids) + [0] * padding)
        # Models read restarts in the positions only when there is no mask.
        del batch["attention_mask" if len(rows) < len(examples) else "position_ids"]
        return {name: torch.tensor(values) for name, values in batch.items()}

    def _cheapest_rows(self, examples: Sequence[Row]) -> list[list[Row]]:
        if self.one_row:
            return [list(examples)]
        longest_first = sorted(examples, key=lambda example: -len(example["input_ids"]))
        return min((_spread(longest_first, count) for count in range(len(examples), 0, -1)), key=self._cost)

    def _cost(self, rows: list[list[Row]]) -> float:
        width = max(map(_length, rows))
        # Attention under a mask costs as much as the linear layers when a row is about three hidden sizes long.
        return len(rows) * width * (1 + width / (3 * self.hidden_size))


def _length(row: list[Row]) -> int:
    return sum(len(example["input_ids"]) for example in row)


def _spread(examples: list[Row], count: int) -> list[list[Row]]:
    rows: list[list[Row]] = [[] for _ in range(count)]
    lengths = [0] * count
    for example in examples:
        shortest = lengths.index(min(lengths))
        rows[shortest].append(example)
        lengths[shortest] += len(example["input_ids"])
    return rows
