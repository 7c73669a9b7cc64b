"""Several sources of tactics as one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from hier_peft.proving.tactics.request import Candidate, PromptTooLongError, Request, Stage
from hier_peft.proving.tactics.settings import BEAM
from hier_peft.proving.tactics.source import TacticSource


class Merged(TacticSource):
    """The sources take turns, each giving its best candidate that no other has given, until there are enough.

    Their probabilities do not compare, so a candidate's follows from its turn alone. A model, if any, is the first.
    """

    def __init__(self, sources: Sequence[TacticSource]) -> None:
        self.sources = sources
        self.needs_project = any(source.uses_context for source in sources)
        self.is_instant = all(source.is_instant for source in sources)
        self.stages = tuple(stage for stage in Stage if any(stage in source.stages for source in sources))
        self.seen_theorems, self.format = sources[0].seen_theorems, sources[0].format

    @property
    def for_bare_state(self) -> TacticSource:
        return self if self.sources[0].is_instant else self.sources[0]

    def generate(self, request: Request) -> list[Candidate]:
        stages = {request.situation.stage}
        if Stage.LEMMAS in stages:  # A source that knows no stages joins the two that search step by step.
            stages.add(Stage.DEEP)
        asked = [place for place, source in enumerate(self.sources) if not stages.isdisjoint(source.stages)]
        answers = {place: self._ranked(place, request) for place in asked}
        if len(answers) == 1:
            return list(answers[asked[0]])
        uncounted = [answers.pop(place) for place in asked if self.sources[place].ignores_count]
        counted = list(answers.values())
        # With fewer places than sources, another source is first each time.
        first = request.seed % len(counted) if request.count < len(counted) else 0
        chosen = list(islice(_in_turns(counted[first:] + counted[:first]), request.count))
        return list(_in_turns([*uncounted, chosen])) if uncounted else chosen

    def _ranked(self, place: int, request: Request) -> Sequence[Candidate]:
        is_ranked = request.settings.decoding == BEAM or self.sources[place].is_instant
        situation = replace(request.situation, is_ranked=is_ranked)
        try:
            candidates = self.sources[place].generate(replace(request, situation=situation))
        except PromptTooLongError:
            return []  # The others can still answer.
        return sorted(candidates, key=lambda one: -one.log_probability) if is_ranked else candidates

    def describe(self) -> dict[str, Any]:
        described = [source.describe() for source in self.sources]
        return {**described[0], "kind": "+".join(str(one.get("kind", "generator")) for one in described)}


def _in_turns(rankings: Sequence[Sequence[Candidate]]) -> Iterator[Candidate]:
    queues, given, turn = list(map(iter, rankings)), {""}, 1
    while queues:
        turn += 1
        for queue in list(queues):
            if candidate := next((one for one in queue if one.text.strip() not in given), None):
                given.add(candidate.text.strip())
                yield replace(candidate, log_probability=-math.log(turn), tokens=1)
            else:
                queues.remove(queue)
