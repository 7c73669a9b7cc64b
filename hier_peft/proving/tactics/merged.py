"""Several sources of tactics as one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from hier_peft.proving.tactics.request import Candidate, PromptTooLongError, Request, Stage
from hier_peft.proving.tactics.settings import BEAM
from hier_peft.proving.tactics.source import TacticSource

_SHARE_BESIDE_AUTOMATION = 0.2
"""Of the limit for a tactic. A step that was quick where it came from and is slow here seldom works."""


class Merged(TacticSource):
    """The sources take turns, each giving its best candidate that no other has given, until there are enough.

    Their probabilities do not compare, so a candidate's follows from its turn alone. A model, if any, is the first.
    Automation is not counted, and keeps its own costs.
    """

    def __init__(self, sources: Sequence[TacticSource]) -> None:
        self.sources = sources
        self.needs_project = any(source.uses_context for source in sources)
        self.is_instant = all(source.is_instant for source in sources)
        stages = {stage for source in sources for stage in source.stages}
        if stages != {Stage.DEEP} or not self.is_instant:
            # Those with no model get a stage of their own, in which they search as they would alone.
            stages = {_alone(stage) if source.is_instant else stage for source in sources for stage in source.stages}
        self.stages = tuple(stage for stage in Stage if stage in stages)
        self.seen_theorems, self.format = sources[0].seen_theorems, sources[0].format

    @property
    def for_bare_state(self) -> TacticSource:
        return self if self.sources[0].is_instant else self.sources[0]

    def generate(self, request: Request) -> list[Candidate]:
        asked = [place for place, source in enumerate(self.sources) if _joins(source, request.situation.stage)]
        answers = {place: self._ranked(place, request) for place in asked}
        if len(answers) == 1:
            return list(answers[asked[0]])
        uncounted = [one for place in asked if self.sources[place].ignores_count for one in answers.pop(place)]
        counted = list(answers.values())
        # With fewer places than sources, another source is first each time.
        first = request.seed % len(counted) if request.count < len(counted) else 0
        chosen = list(islice(_in_turns(counted[first:] + counted[:first]), request.count))
        if uncounted and not request.situation.stage.may_ask_model:
            chosen = [replace(one, share_of_timeout=_SHARE_BESIDE_AUTOMATION) for one in chosen]
        return sorted([*uncounted, *chosen], key=lambda one: -one.log_probability)

    def _ranked(self, place: int, request: Request) -> Sequence[Candidate]:
        is_ranked = request.settings.decoding == BEAM or self.sources[place].is_instant
        situation = replace(request.situation, is_ranked=is_ranked)
        try:
            candidates = self.sources[place].generate(replace(request, situation=situation))
        except PromptTooLongError:
            if request.situation.stage == Stage.WHOLE:
                raise
            return []  # The others can still answer.
        return sorted(candidates, key=lambda one: -one.log_probability) if is_ranked else candidates

    def describe(self) -> dict[str, Any]:
        described = [source.describe() for source in self.sources]
        return {**described[0], "kind": "+".join(str(one.get("kind", "generator")) for one in described)}


def _alone(stage: Stage) -> Stage:
    return Stage.STEPS if stage == Stage.DEEP else stage


def _joins(source: TacticSource, stage: Stage) -> bool:
    return stage in source.stages or (source.is_instant and stage not in (Stage.QUICK, Stage.WHOLE))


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
