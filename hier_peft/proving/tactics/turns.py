"""Telling a request's own time at a shared generator from the time that it waits for other workers' requests."""

import threading
import time
from collections.abc import Sequence
from typing import Any

from hier_peft.proving.tactics.generator import Candidate, Generator, Request


class _TakingTurns:
    """A server does not say how long a request queued. Until its last answer to another, it was at work on that."""

    def __init__(self, generator: Generator) -> None:
        self._generator = generator
        self._last_answer = 0.0
        self._lock = threading.Lock()

    def generate(self, request: Request) -> Sequence[Candidate]:
        start = time.monotonic()
        try:
            return self._generator.generate(request)
        finally:
            with self._lock:
                request.on_wait(max(self._last_answer - start, 0.0))
                self._last_answer = time.monotonic()

    def describe(self) -> dict[str, Any]:
        return self._generator.describe()


def reporting_waits(generator: Generator) -> Generator:
    """The generator, for all workers to share, such that it tells each request's `on_wait` of the others' turns."""
    return generator if getattr(generator, "reports_waits", False) else _TakingTurns(generator)
