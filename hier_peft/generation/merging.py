"""Several sources of tactics as one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hier_peft.generation.generator import Candidate, Generator, PromptTooLongError, Request, uses_context
from hier_peft.generation.settings import BEAM
from hier_peft.generation.turns import reporting_waits


class Merged:
    """The sources take turns, each giving its best candidate that no other has given, until there are enough.

    Their probabilities do not compare, so a candidate's follows from its turn alone. A model, if any, is the first.
    """

    reports_waits = True

    def __init__(self, sources: Sequence[Generator]) -> None:
        self.sources = sources
        self.uses_context = any(map(uses_context, sources))
        self.is_instant = all(getattr(source, "is_instant", False) for source in sources)
        self.seen_theorems = getattr(sources[0], "seen_theorems", None)
        self.format = getattr(sources[0], "format", None)
        self._shared = list(map(reporting_waits, sources))

    def generate(self, request: Request) -> list[Candidate]:
        queues = [iter(self._ranked(source, request)) for source in self._shared]
        # With fewer places than sources, another source is first each time.
        first = request.seed % len(queues) if request.count < len(queues) else 0
        queues, chosen, turn = queues[first:] + queues[:first], dict[str, Candidate](), 1
        while queues and len(chosen) < request.count:
            turn += 1
            for queue in list(queues):
                if candidate := next((one for one in queue if one.text.strip() and one.text not in chosen), None):
                    chosen[candidate.text] = replace(candidate, log_probability=-math.log(turn), tokens=1)
                else:
                    queues.remove(queue)
        return list(chosen.values())[: request.count]

    def _ranked(self, source: Generator, request: Request) -> Sequence[Candidate]:
        try:
            candidates = source.generate(request)
        except PromptTooLongError:
            return []  # The others can still answer.
        return (
            sorted(candidates, key=lambda one: -one.log_probability)
            if request.settings.decoding == BEAM
            else candidates
        )

    def describe(self) -> dict[str, Any]:
        described = [source.describe() for source in self.sources]
        return {**described[0], "kind": "+".join(str(one.get("kind", "generator")) for one in described)}
