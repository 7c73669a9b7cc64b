"""What to measure in each layer of one forward pass, worked out on the host so that no layer waits for it."""

from typing import NamedTuple

import numpy as np
import torch

from hier_peft.attention.batch import ExampleTokens


class Indices(NamedTuple):
    """The request's tensors, on one device."""

    marks: torch.Tensor  # [B, T, C]
    query_rows: torch.Tensor  # [N]
    query_positions: torch.Tensor  # [N]
    needed_rows: torch.Tensor  # The rows that have a selected query.
    query_needed_rows: torch.Tensor  # [N], into `needed_rows`
    needed_tokens: torch.Tensor  # Each example up to its last selected query, as indices into B·T.
    query_needed_tokens: torch.Tensor  # [N], into `needed_tokens`
    boundaries: torch.Tensor  # Where each example starts in `needed_tokens`, and where the last one ends.


class MassRequest:
    """Asks, for each selected query and each of C marks, how much attention goes to keys that bear the mark.

    Args:
        marks: [B, T, C] booleans.
        selected: [B, T] booleans, not all false. Answers are [N, H, C], in the order of `np.nonzero(selected)`.
        examples: The batch's examples, in order.
        device: Where the batch is.
        virtual_tokens: How many unmarked tokens prefix or prompt tuning puts before each row.
        may_crop: Whether attention is known to be causal, so that tokens after a query cannot matter to it.
        may_widen: Whether the model's own output may be computed by the call that also measures.
    """

    def __init__(
        self,
        marks: np.ndarray,
        selected: np.ndarray,
        examples: list[ExampleTokens],
        device: torch.device,
        virtual_tokens: int = 0,
        may_crop: bool = True,
        may_widen: bool = True,
    ) -> None:
        self.rows, self.length, self.channels = marks.shape
        self.virtual_tokens, self.may_crop, self.may_widen = virtual_tokens, may_crop, may_widen
        rows, positions = np.nonzero(selected)
        self.start, self.end = int(positions.min()), int(positions.max()) + 1
        needed_rows, query_needed_rows = np.unique(rows, return_inverse=True)
        self.needed_row_count = len(needed_rows)

        pieces = []
        for row, tokens in examples:
            chosen = np.flatnonzero(selected[row, tokens])
            if len(chosen):
                pieces.append(row * self.length + tokens[: chosen[-1] + 1])
        self.longest_example = max(map(len, pieces))
        needed_tokens = np.concatenate(pieces)
        arrays = (
            marks,
            rows,
            positions,
            needed_rows,
            query_needed_rows,
            needed_tokens,
            np.searchsorted(needed_tokens, rows * self.length + positions),
            np.cumsum([0, *map(len, pieces)], dtype=np.int32),
        )
        self._indices = Indices(*(torch.from_numpy(np.ascontiguousarray(array)).to(device) for array in arrays))

    def on(self, device: torch.device) -> Indices:
        """The layers of a model that is spread over devices each need the indices where they are."""
        return Indices(*(tensor.to(device, non_blocking=device.type != "cpu") for tensor in self._indices))

    def fits(self, rows: int, queries: int, keys: int) -> bool:
        """Whether an attention of this shape runs over the batch's tokens."""
        lengths = (self.length, self.length + self.virtual_tokens)
        return rows == self.rows and queries in lengths and keys in lengths
