"""From an editor's question to ranked suggestions, with a bounded queue and a time limit."""

import asyncio
import math
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any, NamedTuple

from hier_peft.common.errors import HierPeftError
from hier_peft.common.terminal import warn
from hier_peft.data.prompts.examples import ProofContext
from hier_peft.lean.facts import Facts
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.serving.project import EditedProject
from hier_peft.proving.tactics.request import Candidate, PromptTooLongError, Request, ServerError, Situation, Stage
from hier_peft.proving.tactics.source import TacticSource


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Suggestion:
    tactic: str
    score: float
    """The model's probability of it, from 0 to 1."""


class StateInFile(NamedTuple):
    """Where a state stands: its file, that file's text above its declaration, and Lean's facts about its first goal."""

    file: str
    above: str
    facts: Facts


class Suggester:
    """Each question in progress has a thread, so a local model finds those that arrived together and batches them."""

    def __init__(
        self, source: TacticSource, settings: SearchSettings, queue: int, project: EditedProject | None = None
    ) -> None:
        self._source, self._settings, self._queue, self._project = source, settings, queue, project
        self._threads = ThreadPoolExecutor(queue)
        self._in_progress: set[threading.Event] = set()
        """For each question, what is set once nobody waits for its answer."""

    @property
    def in_progress(self) -> int:
        return len(self._in_progress)

    async def suggest(
        self,
        state: str,
        prefix: str,
        context: ProofContext,
        hang_up: Callable[[], Awaitable[object]],
        place: StateInFile | None = None,
    ) -> list[Suggestion]:
        """`hang_up` returns when the client has gone."""
        if self.in_progress >= self._queue:
            raise Refusal(
                HTTPStatus.SERVICE_UNAVAILABLE, f"{self._queue} requests are waiting already. Try again soon."
            )
        abandoned, settings = threading.Event(), self._settings
        request = Request(
            state, settings.samples, settings.seed, settings, context, "", prefix.lstrip(), abandoned.is_set
        )
        self._in_progress.add(abandoned)
        job = self._threads.submit(self._ranked, request, prefix, place)
        job.add_done_callback(lambda _: self._in_progress.discard(abandoned))
        answer, gone = asyncio.wrap_future(job), asyncio.ensure_future(hang_up())
        either: list[asyncio.Future[Any]] = [answer, gone]
        try:
            await asyncio.wait(either, timeout=settings.time_limit, return_when=asyncio.FIRST_COMPLETED)
            if not answer.done():
                raise Refusal(HTTPStatus.GATEWAY_TIMEOUT, f"The model took more than {settings.time_limit:g} s.")
            return answer.result()
        finally:
            abandoned.set()
            gone.cancel()
            answer.cancel()

    def close(self) -> None:
        for abandoned in list(self._in_progress):
            abandoned.set()
        self._threads.shutdown(cancel_futures=True)

    def _in_place(self, request: Request, place: StateInFile) -> Request:
        request = replace(request, situation=Situation(facts=place.facts, is_for_editor=True))
        if self._project is None or request.context is None:
            return request
        try:
            offer = self._project.offer(place.file, place.above, request.text, place.facts.mentions)
        except HierPeftError as error:
            if self._source.shows_context:
                raise
            warn(f"A goal gets no earlier steps and no lemmas: {error}")
            return request
        situation = replace(request.situation, offer=offer)
        return replace(request, situation=situation, context=replace(request.context, background=offer.text))

    def _ranked(self, request: Request, prefix: str, place: StateInFile | None) -> list[Suggestion]:
        try:
            request = self._in_place(request, place) if place else request
            source = self._source if place else self._source.for_bare_state
            candidates: list[Candidate] = []
            for stage in dict.fromkeys(Stage.WHOLE if one == Stage.WHOLE else Stage.DEEP for one in source.stages):
                try:
                    candidates += source.generate(replace(request, situation=replace(request.situation, stage=stage)))
                except (PromptTooLongError, ServerError) as error:
                    if source.stages == (Stage.WHOLE,) or stage != Stage.WHOLE:
                        raise
                    warn(f"A goal gets no suggestion from the chat model: {error}")
        except HierPeftError as error:
            is_long = isinstance(error, PromptTooLongError)
            status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE if is_long else HTTPStatus.INTERNAL_SERVER_ERROR
            raise Refusal(status, str(error)) from error
        indent = prefix.removesuffix(request.prefix)
        scores: dict[str, float] = {}
        for candidate in sorted(candidates, key=lambda one: -one.log_probability):
            if candidate.text and candidate.text.startswith(request.prefix):
                scores.setdefault(indent + candidate.text, math.exp(min(candidate.log_probability, 0.0)))
        return [Suggestion(*entry) for entry in scores.items()]
