"""Carry a data set's own `hierarchy_levels` column through whatever collator the trainer has."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from hier_peft.attention.batch import LEVELS_KEY
from hier_peft.common.errors import HierPeftError
from hier_peft.common.levels import NO_LEVEL


def wrappers_that_keep_levels(trainer: Any) -> dict[str, Callable[..., Any]]:
    """By the name of the trainer's method. Without them, it drops the column before a collator sees it."""

    def keep_column(set_signature_columns: Callable[[], None]) -> None:
        set_signature_columns()
        if LEVELS_KEY not in trainer._signature_columns:
            trainer._signature_columns.append(LEVELS_KEY)

    def with_our_collator(get_dataloader: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        collator = trainer.data_collator
        trainer.data_collator = LevelsCollator(collator)
        try:
            return get_dataloader(*args, **kwargs)
        finally:
            trainer.data_collator = collator

    loaders = {f"get_{split}_dataloader": with_our_collator for split in ("train", "eval", "test")}
    return {"_set_signature_columns_if_needed": keep_column, **loaders}


class LevelsCollator:
    """Hides the column from a collator, which could not pad it, and lays it out as the collator laid the tokens."""

    def __init__(self, collator: Callable[[Any], Any]) -> None:
        self.collator = collator

    def __call__(self, features: Any) -> Any:
        if not isinstance(features, list) or not any(_has_levels(feature) for feature in features):
            return self.collator(features)
        try:
            batch = self.collator([{k: v for k, v in row.items() if k != LEVELS_KEY} for row in features])
        except KeyError as error:
            if error.args != (LEVELS_KEY,):
                raise
            return self.collator(features)  # It asks for the column, so it knows what to do with it.
        if LEVELS_KEY not in batch:
            batch[LEVELS_KEY] = _lay_out(features, batch)
        return batch


def _has_levels(feature: Any) -> bool:
    return isinstance(feature, Mapping) and LEVELS_KEY in feature


def _lay_out(features: list[Mapping[str, Any]], batch: Mapping[str, Any]) -> torch.Tensor:
    token_ids, levels = zip(*map(_real_tokens, features), strict=True)
    batch_ids = batch["input_ids"].numpy()
    if batch.get("attention_mask") is not None and batch["attention_mask"].ndim == 2:
        is_real = batch["attention_mask"].numpy() != 0
    else:
        lengths = list(map(len, token_ids))
        row_lengths = lengths if len(batch_ids) == len(features) else [sum(lengths)] * len(batch_ids)
        is_real = np.arange(batch_ids.shape[1]) < np.array(row_lengths)[:, None]
    if not np.array_equal(batch_ids[is_real], np.concatenate(token_ids)):
        raise HierPeftError(
            f"The collator cuts, changes or reorders the tokens, so the `{LEVELS_KEY}` column no longer lines up "
            f"with them. Let the collator return `{LEVELS_KEY}` itself, or drop the column and let the tagger work."
        )
    laid_out = np.full(batch_ids.shape, NO_LEVEL, dtype=np.result_type(np.int64, *levels))
    laid_out[is_real] = np.concatenate(levels)
    return torch.from_numpy(laid_out)


def _real_tokens(feature: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    token_ids, levels = np.asarray(feature.get("input_ids", ())), feature.get(LEVELS_KEY)
    if levels is None or len(levels) != len(token_ids):
        raise HierPeftError(
            f"An example has {len(token_ids)} `input_ids` (starting {token_ids[:8].tolist()}) but "
            f"{'no' if levels is None else len(levels)} `{LEVELS_KEY}`. Give one level a token, after any truncation."
        )
    mask = feature.get("attention_mask")
    is_real = slice(None) if mask is None else np.asarray(mask) != 0
    return token_ids[is_real], np.asarray(levels)[is_real]
