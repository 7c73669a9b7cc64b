"""Beam search and sampling, one token at a time, for one request each. Several can share the model's passes."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hier_peft.common.errors import HierPeftError
from hier_peft.models.decoding.continuations import Pass, Rows, Tree

_BLOCK = 256

Tokens = tuple[int, ...]


class Hypothesis(NamedTuple):
    tokens: Tokens
    log_probability: float

    def then(self, token: int, log_probability: float) -> "Hypothesis":
        return Hypothesis((*self.tokens, token), self.log_probability + log_probability)


class StopRule(NamedTuple):
    """`has_ended` tells whether the last token ends the answer, and `is_past_end` whether it is the first after it."""

    max_new_tokens: int
    has_ended: Callable[[Tokens], bool]
    is_past_end: Callable[[Tokens], bool] | None = None

    def answer(self, before: Hypothesis, longer: Hypothesis) -> Hypothesis | None:
        """The finished answer, if the token that makes `before` into `longer` gives one."""
        if self.is_past_end and before.tokens and self.is_past_end(longer.tokens):
            return before
        return longer if len(longer.tokens) == self.max_new_tokens or self.has_ended(longer.tokens) else None


class Decoder:
    """`width` is the most hypotheses that can be open at once."""

    def __init__(self, width: int, ending: StopRule) -> None:
        self.width, self.ending = width, ending
        self.open = [Hypothesis((), 0.0)]
        self.is_abandoned: Callable[[], bool] | None = None
        """Once it is true, decoding stops with what it has."""
        self.allowed_after: Callable[[Tokens], list[int] | None] | None = None
        """If set, it names the only tokens that may follow, or None for all."""

    def restricted(self, rows: list[int], log_probabilities: Tensor) -> Tensor:
        for place, row in enumerate(rows):
            if self.allowed_after and (allowed := self.allowed_after(self.open[row].tokens)):
                kept = log_probabilities[place, allowed]
                log_probabilities[place] = -torch.inf
                log_probabilities[place, allowed] = kept
        return log_probabilities

    def read(self, rows: list[int], log_probabilities: Tensor) -> None:
        """Takes what follows these rows of `open`, and keeps only the little of it that `advance` needs."""
        raise NotImplementedError

    def advance(self) -> list[int]:
        """Once all of `open` is read, replaces it, and returns the row that each new one continues."""
        raise NotImplementedError

    def finished(self) -> list[Hypothesis]:
        raise NotImplementedError


class BeamSearch(Decoder):
    def __init__(self, width: int, ending: StopRule) -> None:
        super().__init__(width, ending)
        self.best: list[Hypothesis] = []
        self.likeliest: dict[int, tuple[Tensor, Tensor]] = {}

    def read(self, rows: list[int], log_probabilities: Tensor) -> None:
        # Twice the width, so that the beam stays full when some of the best ones end.
        values, tokens = log_probabilities.topk(min(2 * self.width, log_probabilities.shape[1]))
        self.likeliest.update(zip(rows, zip(values.cpu().double(), tokens.cpu(), strict=True), strict=True))

    def advance(self) -> list[int]:
        count = self.width
        values, tokens = map(torch.stack, zip(*map(self.likeliest.pop, range(len(self.open))), strict=True))
        totals = values + torch.tensor([one.log_probability for one in self.open], dtype=torch.float64)[:, None]
        growing, rank = [], 0
        # Many tokens can follow one finished answer. It takes one place, so the ranking has to reach further.
        reach = totals.numel() if self.ending.is_past_end else min(2 * count, totals.numel())
        for index in totals.flatten().topk(reach).indices.tolist():
            row, column = divmod(index, values.shape[1])
            hypothesis = self.open[row].then(int(tokens[row, column]), float(values[row, column]))
            if hypothesis.log_probability == -math.inf:
                break
            if (answer := self.ending.answer(self.open[row], hypothesis)) is None:
                growing.append((row, hypothesis))
            elif answer is not hypothesis and answer in self.best:
                continue
            elif rank < count:
                self.best.append(answer)
            if (rank := rank + 1) == 2 * count:
                break
        self.best = sorted(self.best, key=lambda one: -one.log_probability)[:count]
        # A log-probability only falls, so a beam below all of a full list can never enter it.
        floor = self.best[-1].log_probability if len(self.best) == count else -float("inf")
        growing = [(row, one) for row, one in growing[:count] if one.log_probability > floor]
        self.open = [one for _, one in growing]
        return [row for row, _ in growing]

    def finished(self) -> list[Hypothesis]:
        return self.best


class Sampling(Decoder):
    """Independent samples, one for each number in `samples`. Those that agree so far share a row."""

    def __init__(
        self, samples: range, ending: StopRule, seed: int = 0, temperature: float = 1.0, top_p: float = 1.0
    ) -> None:
        super().__init__(len(samples), ending)
        self.temperature, self.top_p = temperature, top_p
        self.row_of = dict.fromkeys(samples, 0)
        # With random numbers of its own, a sample is the same whichever others are drawn beside it.
        self.random = {sample: np.random.default_rng([sample, seed % 2**64]) for sample in samples}
        self.drawn: dict[int, tuple[int, float]] = {}
        self.ended: dict[int, Hypothesis] = {}

    def read(self, rows: list[int], log_probabilities: Tensor) -> None:
        weights = (log_probabilities / self.temperature).softmax(-1)
        if self.top_p < 1:
            ordered, order = weights.sort(descending=True)
            weights = weights.scatter(1, order, ordered * (ordered.cumsum(-1) - ordered < self.top_p))
        place_of = {row: place for place, row in enumerate(rows)}
        samples = [sample for sample, row in self.row_of.items() if row in place_of]
        places = [place_of[self.row_of[sample]] for sample in samples]
        tokens = self._draw(weights, places, samples)
        drawn = zip(tokens.tolist(), log_probabilities[places, tokens].tolist(), strict=True)
        self.drawn.update(zip(samples, drawn, strict=True))

    def advance(self) -> list[int]:
        earlier, earlier_rows, self.open, self.row_of = self.open, self.row_of, [], {}
        new_rows: dict[tuple[int, int], int] = {}
        for sample, row in earlier_rows.items():
            token, log_probability = self.drawn.pop(sample)
            hypothesis = earlier[row].then(token, log_probability)
            if (row, token) not in new_rows:
                if answer := self.ending.answer(earlier[row], hypothesis):
                    self.ended[sample] = answer
                    continue
                new_rows[row, token] = len(self.open)
                self.open.append(hypothesis)
            self.row_of[sample] = new_rows[row, token]
        return [row for row, _ in new_rows]

    def finished(self) -> list[Hypothesis]:
        return [self.ended[sample] for sample in sorted(self.ended)]

    def _draw(self, weights: Tensor, rows: list[int], samples: list[int]) -> Tensor:
        """A token for each of `rows`: a race among blocks of the vocabulary, then one within the winning block.

        Rounding depends on what shares the batch, and hardly ever changes a race's winner, as it would move a draw
        from the cumulative sum. Two short races need a hundredth of the random numbers of one long one.
        """
        blocks = torch.nn.functional.pad(weights, (0, -weights.shape[1] % _BLOCK)).unflatten(1, (-1, _BLOCK))
        block = self._race(blocks.sum(-1)[rows], samples)
        return block * _BLOCK + self._race(blocks[rows, block], samples)

    def _race(self, weights: Tensor, samples: list[int]) -> Tensor:
        delays = np.stack([self.random[one].standard_exponential(weights.shape[1], np.float32) for one in samples])
        return (weights / torch.from_numpy(delays).clamp_(min=1e-20).to(weights.device)).argmax(-1)


@torch.inference_mode()
def decode(
    model: Any,
    layout: type[Tree | Rows],
    prompts: list[list[int]],
    decoders: Sequence[Decoder],
    batch_size: int | None = None,
) -> None:
    """Run each decoder to its end. They share the passes for each token, which take `batch_size` rows, or all."""
    continuations = layout(model, prompts, batch_size or sum(decoder.width for decoder in decoders))
    passes: Iterable[Pass] = [continuations.first]
    while True:
        _hand_out(passes, decoders)
        parents: list[int] = []
        start = 0
        for decoder in decoders:
            if size := len(decoder.open):
                rows = decoder.advance()
                if decoder.is_abandoned and decoder.is_abandoned():
                    rows, decoder.open = [], []
                parents += [start + row for row in rows]
                start += size
        if not parents:
            return
        passes = continuations.extend(parents, [one.tokens[-1] for decoder in decoders for one in decoder.open])


def _hand_out(passes: Iterable[Pass], decoders: Sequence[Decoder]) -> None:
    """Let each decoder read its rows of each pass."""
    owners = [(decoder, row) for decoder in decoders for row in range(len(decoder.open))]
    for rows, logits in passes:
        log_probabilities = logits.float().log_softmax(-1)
        if log_probabilities[:, 0].isnan().any():
            raise HierPeftError("The model's logits are not finite. If it runs in float16, choose another dtype.")
        start = 0
        for decoder, owned in groupby((owners[row] for row in rows), key=lambda owner: owner[0]):
            own_rows = [row for _, row in owned]
            decoder.read(own_rows, decoder.restricted(own_rows, log_probabilities[start : start + len(own_rows)]))
            start += len(own_rows)
