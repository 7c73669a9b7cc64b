"""Find the examples in a padded or packed batch, and the level of each token."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from hier_peft.common.errors import HierPeftError
from hier_peft.common.levels import NO_LEVEL, Level

LEVELS_KEY = "hierarchy_levels"
NO_TOKENIZER = (
    "The flow loss needs the tokenizer to find each token's level. Pass it (to a Trainer as "
    f"processing_class=tokenizer), or give every example its own `{LEVELS_KEY}`."
)


class ExampleTokens(NamedTuple):
    row: int
    positions: np.ndarray
    """Where the example's real tokens lie in the row."""


def find_examples(batch: Mapping[str, Any], tokenizer: Any) -> list[ExampleTokens]:
    """Split a batch as the model does: by its padding mask if it has one, else where `position_ids` restart."""
    token_ids = _token_ids(batch)
    mask = batch.get("attention_mask")
    is_real = np.ones(token_ids.shape, dtype=bool)
    if batch.get(LEVELS_KEY) is not None:
        is_real &= _given_levels(batch) != NO_LEVEL
    if isinstance(mask, torch.Tensor) and mask.ndim == 2:
        # Axolotl numbers the examples that it packs into a row.
        numbers = mask.long().cpu().numpy() * is_real
        examples = [
            ExampleTokens(row, np.flatnonzero(own == number))
            for row, own in enumerate(numbers)
            for number in np.unique(own[own != 0])
        ]
    else:
        _refuse_lookahead(mask)
        examples = []
        for row, positions in _packed_pieces(batch.get("position_ids"), *token_ids.shape):
            if batch.get(LEVELS_KEY) is None:
                positions = positions[_unpadded(token_ids[row, positions], tokenizer)]
            examples.append(ExampleTokens(row, positions[is_real[row, positions]]))
    return [example for example in examples if len(example.positions)]


def find_levels(
    batch: Mapping[str, Any], examples: list[ExampleTokens], tag: Callable[[list[int]], list[int]] | None
) -> np.ndarray:
    """[B, T] levels: the batch's own if it has them, else those that `tag` gives each example."""
    levels = np.full(_token_ids(batch).shape, NO_LEVEL, dtype=np.int64)
    is_given = batch.get(LEVELS_KEY) is not None
    if tag is None and not is_given:
        raise HierPeftError(NO_TOKENIZER)
    source = _given_levels(batch) if is_given else _token_ids(batch)
    for row, positions in examples:
        values = source[row, positions]
        levels[row, positions] = values if is_given or tag is None else tag(values.tolist())
    return levels


def _token_ids(batch: Mapping[str, Any]) -> np.ndarray:
    token_ids = batch.get("input_ids")
    if token_ids is None and batch.get(LEVELS_KEY) is not None:
        token_ids = batch[LEVELS_KEY]  # With `inputs_embeds`, only the shape is of use.
    if not isinstance(token_ids, torch.Tensor) or token_ids.ndim != 2:
        raise HierPeftError(
            f"The flow loss needs batches with a [rows, tokens] tensor `input_ids`; this one has {list(batch)}."
        )
    return token_ids.cpu().numpy()


def _given_levels(batch: Mapping[str, Any]) -> np.ndarray:
    levels = torch.as_tensor(batch[LEVELS_KEY]).cpu().numpy()
    if levels.shape != (shape := _token_ids(batch).shape):
        raise HierPeftError(f"`{LEVELS_KEY}` has shape {levels.shape}, but `input_ids` has {shape}.")
    is_valid = np.isin(levels, [NO_LEVEL, *Level])
    if not is_valid.all():
        row, position = np.argwhere(~is_valid)[0]
        raise HierPeftError(
            f"`{LEVELS_KEY}` has {levels[row, position]} in row {row} of the batch, at token {position}. "
            f"Levels run from 0 (context) to {int(Level.GOAL)} (goal), and padding is {NO_LEVEL}."
        )
    return levels


def _packed_pieces(position_ids: torch.Tensor | None, rows: int, length: int) -> list[ExampleTokens]:
    if position_ids is None:
        return [ExampleTokens(row, np.arange(length)) for row in range(rows)]
    # Multimodal rotary embeddings stack several kinds of position; the first is the text's.
    position_ids = position_ids[0] if position_ids.ndim == 3 else position_ids
    restarts = np.diff(position_ids.expand(rows, length).cpu().numpy()) != 1
    return [
        ExampleTokens(row, positions)
        for row in range(rows)
        for positions in np.split(np.arange(length), np.flatnonzero(restarts[row]) + 1)
    ]


def _unpadded(token_ids: np.ndarray, tokenizer: Any) -> slice:
    """Without a mask, only the pad token shows what is padding."""
    pad_id = getattr(tokenizer, "pad_token_id", None)
    content = np.flatnonzero(token_ids != pad_id)
    if not len(content):
        return slice(0)
    # Where padding repeats the end token, the first of them is the real one.
    return slice(content[-1] + (2 if pad_id == getattr(tokenizer, "eos_token_id", None) else 1))


def _refuse_lookahead(mask: object) -> None:
    if isinstance(mask, torch.Tensor) and mask.ndim == 4:
        allowed = mask if mask.dtype == torch.bool else mask == 0
        if allowed.triu(1 + mask.shape[-1] - mask.shape[-2]).any():
            raise HierPeftError(
                "This batch's 4-D attention_mask lets tokens see later ones, and the flow loss is defined "
                "for causal attention. Pass a 2-D padding mask, or a causal 4-D one."
            )
