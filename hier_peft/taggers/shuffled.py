"""A control for experiments: the same examples are penalised as with `lean`, but in the wrong places."""

import random

from hier_peft.common.levels import Span
from hier_peft.taggers.lean import LeanTagger
from hier_peft.taggers.spans import spans_from_marks


class ShuffledLeanTagger:
    """Deals a state's levels out again among its spans, all but the first and the last, which holds the tactic."""

    def tag(self, text: str) -> list[Span]:
        spans = list(LeanTagger().tag(text))
        true_levels = [span.level for span in spans[1:-1]]
        if true_levels == sorted(true_levels):
            return spans
        # The tactic is left out of the seed, so that it does not change the state's levels.
        generator, levels = random.Random(text[: spans[-1].start].encode(errors="replace")), true_levels.copy()
        for _ in range(100):
            generator.shuffle(levels)
            if levels not in (true_levels, sorted(levels)):
                break
        dealt = [spans[0].level, *levels, spans[-1].level]
        return spans_from_marks(zip((span.start for span in spans), dealt, strict=True), len(text))
