"""`Dispatcher`: one pool of Lean processes for any number of threads, whose jobs wait in one backlog."""

import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

from hier_peft.common.errors import HierPeftError
from hier_peft.lean.backlog import Backlog
from hier_peft.lean.client import Lean
from hier_peft.lean.pool import LeanPool

Outcome = TypeVar("Outcome")


class _Job(NamedTuple):
    needs: Hashable
    do: Callable[[Lean], Any]
    future: Future[Any]


class Dispatcher:
    """A process has a thread only while there is work for it. An error ends its own job, and no other."""

    def __init__(self, pool: LeanPool, worth_loading: int) -> None:
        self._pool, self._owner, self._is_closed = pool, os.getpid(), False
        self._backlog: Backlog[Lean, _Job] = pool.backlog((), lambda job: job.needs, worth_loading)
        self._threads: dict[Lean, threading.Thread] = {}
        self._changed = threading.Condition()
        self._running = self._wanting_to_be_alone = 0

    @property
    def is_open(self) -> bool:
        """In a forked process it is not, since the threads and the Lean processes stay with the parent."""
        return not self._is_closed and self._owner == os.getpid()

    def submit(self, jobs: Iterable[tuple[Hashable, Callable[[Lean], Outcome]]]) -> list[Future[Outcome]]:
        """Each job comes with what it needs a process to have loaded. Cancel a future to drop a job that waits."""
        added = [_Job(needs, do, Future()) for needs, do in jobs]
        with self._changed:
            self._backlog.add(added)
            for lean in self._pool.leans:
                if lean not in self._threads and (job := self._backlog.take(lean)):
                    self._threads[lean] = threading.Thread(target=self._work, args=(lean, job), daemon=True)
                    self._threads[lean].start()
        return [job.future for job in added]

    @contextmanager
    def alone(self) -> Iterator[None]:
        """For a job: wait until no other runs, and let none begin."""
        with self._changed:
            self._wanting_to_be_alone += 1
            self._running -= 1
            self._changed.wait_for(lambda: not self._running)
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._wanting_to_be_alone -= 1

    def close(self) -> None:
        """End the processes. Every job that is not done fails."""
        if self._owner != os.getpid():
            return
        with self._changed:
            self._is_closed = True
            self._pool.stop()
            # The garbage collector may call this in one of our own threads.
            self._changed.wait_for(lambda: set(self._threads.values()) <= {threading.current_thread()})
            self._pool.close()

    def _work(self, lean: Lean, job: _Job | None) -> None:
        while job:
            with self._changed:
                self._changed.wait_for(lambda: not self._wanting_to_be_alone)
                self._running += 1
            report = self._do(job, lean) if job.future.set_running_or_notify_cancel() else None
            with self._changed:
                self._running -= 1
                if not (job := self._backlog.take(lean)):
                    del self._threads[lean]
                self._changed.notify_all()
            if report:  # Only now, so that the caller's next job finds this process free.
                report()

    def _do(self, job: _Job, lean: Lean) -> Callable[[], None]:
        """Returns what tells the job's future how it went."""
        try:
            report = partial(job.future.set_result, None if self._is_closed else job.do(lean))
        except BaseException as error:
            report = partial(job.future.set_exception, error)
        if self._is_closed:  # To the job, that looked like a crash of Lean.
            return partial(job.future.set_exception, HierPeftError("Lean was closed while work was waiting for it."))
        return report
