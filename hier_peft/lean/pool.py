"""`LeanPool`: all the Lean processes of a job, which it lends for searching, indexing, judging and checking."""

import os
import queue
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Self, TypeVar, cast

import psutil

from hier_peft.common.settings import Count, Option, Settings
from hier_peft.lean.backlog import Backlog
from hier_peft.lean.client import Lean
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.worker import DEFAULT_MEMORY_LIMIT_MB

MAX_DEFAULT_WORKERS = 8
MEGABYTES_A_WORKER = 1500
"""With Mathlib, a process holds about 1 GB of its own before it has run a tactic."""
_FILES_A_PROCESS = 3
_SECONDS_TO_STOP = 10.0
Kind = TypeVar("Kind", bound=Lean)
Job = TypeVar("Job")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True, kw_only=True)
class PoolOptions(Settings):
    workers: Annotated[
        Count | None,
        Option(
            f"The most Lean processes alive. Default: one a core, as memory allows, {MAX_DEFAULT_WORKERS} at most.",
            panel="Machine",
        ),
    ] = None
    memory_limit: Annotated[Count, Option("Megabytes for each Lean process.", panel="Machine")] = (
        DEFAULT_MEMORY_LIMIT_MB
    )


def own_cores() -> int:
    """This rank's share of the machine's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(cores // _local_ranks(), 1)


def default_workers() -> int:
    fitting = psutil.virtual_memory().available // (MEGABYTES_A_WORKER * 2**20 * _local_ranks())
    return max(min(own_cores(), fitting, MAX_DEFAULT_WORKERS), 1)


def _local_ranks() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


class PoolStopped(Exception):
    """Ends a worker's thread once the pool has stopped."""


class LeanPool:
    """It has one process a worker, which starts when first needed and keeps what it has loaded between jobs.

    A job may itself call `each`, as a search does for the index. That work then gets the job's own process, and those
    that are idle. An error in any job, or Ctrl-C, stops the pool for good: all requests to Lean fail at once, and no
    work that was cut short is reported. `limits` are keywords of `Lean`.
    """

    def __init__(self, toolchain: Toolchain, options: PoolOptions, **limits: Any) -> None:
        self.toolchain, self._limits, self._stop = toolchain, limits, threading.Event()
        self.leans = [
            Lean(toolchain, memory_limit_mb=options.memory_limit, stop=self._stop, **limits)
            for _ in range(options.workers or default_workers())
        ]
        """One for each process. While no job runs, the caller may use any of them."""
        self._idle, self._returned = list(self.leans), threading.Condition()
        self._thread = threading.local()
        self._loaded: dict[Lean, Hashable] = dict.fromkeys(self.leans)
        self._for_files: dict[Lean, OrderedDict[Hashable, Lean]] = {lean: OrderedDict() for lean in self.leans}

    def beside(self, lean: Lean, make: Callable[..., Kind]) -> Kind:
        """A Lean of another kind or toolchain, in the process of one of ours. `make` takes the keywords of `Lean`."""
        return make(process=lean.process, **self._limits)

    def for_file(self, lean: Lean, file: Hashable, make: Callable[..., Kind]) -> Kind:
        """As `beside`, but the same one again for the last few files, with all that it has elaborated."""
        kept = self._for_files[lean]
        if file not in kept:
            kept[file] = self.beside(lean, make)
        kept.move_to_end(file)
        if len(kept) > _FILES_A_PROCESS:
            kept.popitem(last=False)[1].unload()
        return cast(Kind, kept[file])

    def backlog(
        self, jobs: Iterable[Job], needs: Callable[[Job], Hashable], worth_loading: int = 1
    ) -> Backlog[Lean, Job]:
        """For `run`: it gives each process the jobs that need what that has loaded, in this call or an earlier one."""
        return Backlog(jobs, needs, self._loaded, worth_loading)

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
        callers_own: Lean | None = getattr(self._thread, "lean", None)

        def report(lean: Lean) -> None:
            self._thread.lean, last = lean, None
            try:
                for outcome in work(lean):
                    self.clock()
                    reports.put((outcome,))
            except BaseException as error:
                last = error
            if lean is not callers_own:
                self._give_back(lean)
            reports.put(last)

        # Daemons, since one may be waiting for a model, which nothing can hurry.
        threads = [threading.Thread(target=report, args=(lean,), daemon=True) for lean in self._borrow(callers_own)]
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

    def _borrow(self, callers_own: Lean | None) -> list[Lean]:
        """All that are idle. A caller that has none of its own waits for one."""
        with self._returned:
            self._returned.wait_for(lambda: callers_own or self._idle)
            borrowed, self._idle = sorted(self._idle, key=self.leans.index), []
        return [*borrowed, callers_own] if callers_own else borrowed

    def _give_back(self, lean: Lean) -> None:
        with self._returned:
            self._idle.append(lean)
            self._returned.notify_all()

    def clock(self) -> float:
        """That of the calling worker's Lean. A search looks at it all the time, and so ends with the pool."""
        if self._stop.is_set():
            raise PoolStopped
        lean: Lean = getattr(self._thread, "lean", self.leans[0])
        return lean.clock()

    def stop(self) -> None:
        """For good, from any thread."""
        self._stop.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for lean in self.leans:
            lean.close()
