"""`LeanPool`: many Lean processes at work at once, each with a thread of its own."""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Self, TypeVar

from hier_peft.common.settings import Count, Option, Settings
from hier_peft.lean.client import Lean
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.worker import DEFAULT_MEMORY_LIMIT_MB

MAX_DEFAULT_WORKERS = 8
_SECONDS_TO_STOP = 10.0
Job = TypeVar("Job")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True, kw_only=True)
class PoolOptions(Settings):
    workers: Annotated[
        Count | None, Option(f"Lean processes. Default: one a core, {MAX_DEFAULT_WORKERS} at most.", panel="Machine")
    ] = None
    memory_limit: Annotated[Count, Option("Megabytes for each Lean process.", panel="Machine")] = (
        DEFAULT_MEMORY_LIMIT_MB
    )


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), MAX_DEFAULT_WORKERS), 1)


class _Stopped(Exception):
    """Ends a worker's thread once the pool has stopped."""


class LeanPool:
    """A process starts when it is first needed, and again if it is lost. It keeps what it has loaded between jobs.

    An error in any job, or Ctrl-C, stops the pool for good: all requests to Lean fail at once, and no work that was
    cut short is reported. `lean_options` are those of `Lean`.
    """

    def __init__(self, toolchain: Toolchain, options: PoolOptions, **lean_options: Any) -> None:
        self._options, self._stop = options, lean_options.get("stop") or threading.Event()
        self.lean_options = {**lean_options, "memory_limit_mb": options.memory_limit, "stop": self._stop}
        """A job that needs a Lean of another kind makes it with these, so that it is limited and stopped like ours."""
        self.leans = [Lean(toolchain, **self.lean_options) for _ in range(options.workers or default_workers())]

    def another(self, toolchain: Toolchain) -> "LeanPool":
        """A pool with the same limits, for work that one of this pool's jobs waits for. They stop together."""
        return LeanPool(toolchain, self._options, **self.lean_options)

    def each(
        self,
        jobs: Iterable[Job],
        do: Callable[[Job, Lean], Outcome],
        on_outcome: Callable[[Outcome], object] = lambda outcome: None,
    ) -> None:
        """Give the jobs, in their order, to whichever worker is free."""
        waiting, lock = iter(jobs), threading.Lock()

        def work(lean: Lean) -> Iterator[Outcome]:
            while True:
                with lock:
                    job = next(waiting, None)
                if job is None:
                    return
                yield do(job, lean)

        self.run(work, on_outcome)

    def run(self, work: Callable[[Lean], Iterable[Outcome]], on_outcome: Callable[[Outcome], object]) -> None:
        """Each worker goes through `work` once. What that yields reaches `on_outcome` in the calling thread."""
        # A worker's last entry is None, or the error that ended it.
        reports: queue.SimpleQueue[tuple[Outcome] | BaseException | None] = queue.SimpleQueue()

        def report(lean: Lean) -> None:
            try:
                for outcome in work(lean):
                    self.clock()
                    reports.put((outcome,))
                reports.put(None)
            except BaseException as error:
                reports.put(error)

        # Daemons, since one may be waiting for a model, which nothing can hurry.
        threads = [threading.Thread(target=report, args=(lean,), daemon=True) for lean in self.leans]
        try:
            for thread in threads:
                thread.start()
            for _ in threads:
                while (entry := reports.get()) is not None:
                    if isinstance(entry, BaseException):
                        raise entry
                    on_outcome(entry[0])
        except BaseException:
            self._stop.set()
            deadline = time.monotonic() + _SECONDS_TO_STOP
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(max(deadline - time.monotonic(), 0))
            raise

    def clock(self) -> float:
        """The time, for a search, which looks at it before and after all that it does, and so ends with the pool."""
        if self._stop.is_set():
            raise _Stopped
        return time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for lean in self.leans:
            lean.close()
