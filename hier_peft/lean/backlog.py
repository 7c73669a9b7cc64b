"""Handing out jobs so that a Lean process seldom has to load what it has not loaded already."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

Job = TypeVar("Job")
Worker = TypeVar("Worker", bound=Hashable)


class Backlog(Generic[Worker, Job]):
    """Jobs for which `needs` gives the same, such as a file or a list of imports, are a group and keep their order.

    `loaded` has for each worker the group that it last worked on, or None, and is kept up to date. A worker gives that
    up for a group that nobody has, or to help with one in which at least `worth_loading` jobs wait.
    """

    def __init__(
        self,
        jobs: Iterable[Job],
        needs: Callable[[Job], Hashable],
        loaded: dict[Worker, Hashable],
        worth_loading: int = 1,
    ) -> None:
        self._groups: dict[Hashable, deque[Job]] = {}
        self._needs, self._loaded, self._worth_loading = needs, loaded, worth_loading
        self._lock = threading.Lock()
        self.add(jobs)

    def add(self, jobs: Iterable[Job]) -> None:
        with self._lock:
            for job in jobs:
                self._groups.setdefault(self._needs(job), deque()).append(job)

    def take(self, worker: Worker) -> Job | None:
        """None once there is nothing more for this worker to do."""
        with self._lock:
            if self._loaded[worker] not in self._groups and not self._choose_group(worker):
                return None
            group = self._groups[self._loaded[worker]]
            if len(group) == 1:
                del self._groups[self._loaded[worker]]
            return group.popleft()

    def peek(self, worker: Worker) -> Job | None:
        """The next job of the worker's present group."""
        with self._lock:
            group = self._groups.get(self._loaded[worker])
            return group[0] if group else None

    def _choose_group(self, worker: Worker) -> bool:
        if not self._groups:
            return False
        loaded = list(self._loaded.values())
        free = [key for key in self._groups if key not in loaded]
        largest = max(self._groups, key=lambda key: len(self._groups[key]))
        has_nothing = self._loaded[worker] is None
        # Workers that have loaded nothing get the free groups first.
        if free and (has_nothing or len(free) > loaded.count(None)):
            self._loaded[worker] = free[0]
        elif has_nothing or len(self._groups[largest]) >= self._worth_loading:
            self._loaded[worker] = largest
        else:
            return False
        return True
