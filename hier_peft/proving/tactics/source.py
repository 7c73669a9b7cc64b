"""What a search knows of a source of tactics. A user's own needs only the two methods of `Generator`."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, runtime_checkable

from hier_peft.data.prompts.formats import PromptFormat
from hier_peft.proving.tactics.request import Candidate, Request, Stage


@runtime_checkable
class Generator(Protocol):
    def generate(self, request: Request) -> Sequence[Candidate]:
        """Up to `count` candidates; samples come in the order drawn, repeats included. Called from many threads."""

    def describe(self) -> dict[str, Any]:
        """For the manifest. A run resumes only if all but `location` and `training` is the same."""


class TacticSource(ABC):
    """A generator that declares what it is. One whose requests wait for each other tells their `on_wait` of that."""

    stages: tuple[Stage, ...] = (Stage.DEEP,)
    """Those at which it is asked."""
    is_instant = False
    """Whether it answers at once, as a source with no model does."""
    ignores_count = False
    """Whether it gives all that it has, however many candidates are asked for."""
    has_beam = True
    needs_project = False
    """Whether it reads Lean's facts and the project's offer in a request's situation."""
    format: PromptFormat | None = None
    """That of its model's prompts."""
    seen_theorems: Container[str] = ()
    """Those that its model has been trained on."""

    @abstractmethod
    def generate(self, request: Request) -> Sequence[Candidate]: ...

    @abstractmethod
    def describe(self) -> dict[str, Any]: ...

    @property
    def prompt_fields(self) -> Sequence[str]:
        """What its prompts show besides the state."""
        return self.format.fields if self.format else ()

    @property
    def shows_context(self) -> bool:
        return "context" in self.prompt_fields

    @property
    def uses_context(self) -> bool:
        return self.needs_project or self.shows_context

    @property
    def for_bare_state(self) -> "TacticSource":
        """What to ask for a client that sends only a state, and may show the answers without trying them."""
        return self


class Turns:
    """For a source that does not say how long a request queued. Until its last answer to another, it worked on that."""

    def __init__(self) -> None:
        self._last_answer = 0.0
        self._lock = threading.Lock()

    @contextmanager
    def answering(self, request: Request) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            with self._lock:
                if self._last_answer > start:
                    request.on_wait(self._last_answer - start)
                self._last_answer = time.monotonic()


class _UsersGenerator(TacticSource):
    def __init__(self, generator: Generator) -> None:
        self._generator, self._turns = generator, Turns()
        self.needs_project = getattr(generator, "uses_context", False)  # The one attribute that the manual offers.

    def generate(self, request: Request) -> Sequence[Candidate]:
        with self._turns.answering(request):
            return self._generator.generate(request)

    def describe(self) -> dict[str, Any]:
        return self._generator.describe()


def as_source(generator: Generator) -> TacticSource:
    return generator if isinstance(generator, TacticSource) else _UsersGenerator(generator)
