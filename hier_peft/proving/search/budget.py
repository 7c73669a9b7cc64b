"""`TimeBudget`: the one count of the time that a theorem or a hole has had."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class OutOfTime(Exception):
    pass


class TimeBudget:
    """Time counts only during a stage, so nothing is paid for loading, or for other holes between two rounds."""

    def __init__(self, limit: float, clock: Callable[[], float]) -> None:
        self._limit, self._clock = limit, clock
        self._charged, self._stage_end = 0.0, limit
        self._running_since: float | None = None

    @property
    def used(self) -> float:
        if self._running_since is None:
            return self._charged
        return self._charged + self._clock() - self._running_since

    def left(self) -> float:
        """Of the present stage. Raises `OutOfTime` if that is nothing."""
        if (seconds := self._stage_end - self.used) <= 0:
            raise OutOfTime
        return seconds

    def extend_if_used_up(self, seconds: float) -> bool:
        """Whether it was, in which case the present stage has so many more."""
        if is_used_up := self.used >= self._stage_end:
            self._stage_end = self.used + seconds
        return is_used_up

    def charge(self, seconds: float) -> None:
        """For work that was done earlier, and is taken over."""
        self._charged += seconds

    def refund(self, seconds: float) -> None:
        """For time that was not spent on this search."""
        if self._running_since is not None:
            self._charged -= seconds

    @contextmanager
    def stage(self, share: float, lower_limit: float | None = None) -> Iterator[None]:
        """It may take that share of the limit, if so much is left."""
        limit = min(lower_limit or self._limit, self._limit)
        self._stage_end = min(self._charged + share * limit, limit)
        self._running_since = self._clock()
        try:
            yield
        finally:
            self._charged, self._running_since = self.used, None
