"""Searching for many theorems at once: a thread and a Lean process for each, which all provers take turns on."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hier_peft.generation.generator import Candidate, FixedTactics, Generator, Request
from hier_peft.generation.turns import reporting_waits
from hier_peft.lean import FileTheorem, Lean
from hier_peft.proving.found_steps import Row, marked, step_rows
from hier_peft.proving.problems import Problem
from hier_peft.proving.results import Result
from hier_peft.proving.search import SharedWork, search
from hier_peft.proving.settings import SearchSettings

_SECONDS_TO_STOP = 10.0


class _Stopped(Exception):
    pass


class Backlog:
    """Hands out theorems so that a worker seldom has to load other imports, or a file that another has loaded."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self._groups: dict[str, deque[Problem]] = {}
        for problem in problems:
            self._groups.setdefault(problem.environment, deque()).append(problem)
        self._group_of: dict[int, str] = {}
        self._lock = threading.Lock()

    def take(self, worker: int) -> Problem | None:
        with self._lock:
            if not self._groups:
                return None
            if self._group_of.get(worker) not in self._groups:
                free = (key for key in self._groups if key not in self._group_of.values())
                self._group_of[worker] = next(free, max(self._groups, key=lambda key: len(self._groups[key])))
            key = self._group_of[worker]
            problem = self._groups[key].popleft()
            if not self._groups[key]:
                del self._groups[key]
            return problem

    def peek(self, worker: int) -> Problem | None:
        """The next theorem in the worker's present file or imports."""
        with self._lock:
            group = self._groups.get(self._group_of[worker])
            return group[0] if group else None


@dataclass(frozen=True)
class Contender:
    """One generator's part in a search. `pending` names the theorems that it has yet to try."""

    generator: Generator
    settings: SearchSettings
    pending: Container[str]
    on_result: Callable[[Result], None]
    is_local_model: bool = False


class _LoadingAhead:
    """A generator during whose work Lean, which would be idle, elaborates on towards the next theorem of its file."""

    def __init__(self, lean: Lean, following: Problem | None) -> None:
        self.generator: Any = None
        self.is_instant = False
        self.seconds = 0.0
        """Spent waiting for Lean to end a command after the model had answered. No search pays for them."""
        self._lean, self._target = lean, following and following.theorem

    def generate(self, request: Request) -> Sequence[Candidate]:
        if not isinstance(self._target, FileTheorem) or self.is_instant:
            return self.generator.generate(request)
        has_answered = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            has_more = pool.submit(self._lean.load_towards, self._target, has_answered.is_set)
            try:
                return self.generator.generate(request)
            finally:
                has_answered.set()
                start = time.monotonic()
                self._target = self._target if has_more.result() else None
                self.seconds += time.monotonic() - start

    def describe(self) -> dict[str, Any]:
        return self.generator.describe()


@contextmanager
def sharing_cores(provers: Sequence[Contender], workers: int) -> Iterator[None]:
    """Divide torch's threads among the local models that can run at once. Each would otherwise ask for every core."""
    at_once = min(workers, sum(prover.is_local_model for prover in provers))
    if at_once < 2:
        yield
        return
    import torch  # Only a local model brings in torch.

    threads = torch.get_num_threads()
    torch.set_num_threads(max(threads // at_once, 1))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def search_all(problems: Sequence[Problem], leans: Sequence[Lean], provers: Sequence[Contender]) -> None:
    """`on_result` runs in the calling thread. An error or Ctrl-C stops every search, and none cut short is reported."""
    problems = [problem for problem in problems if any(problem.name in prover.pending for prover in provers)]
    backlog = Backlog(problems)
    outcomes: queue.SimpleQueue[tuple[Contender, Result] | BaseException] = queue.SimpleQueue()
    stop = threading.Event()
    shared_generators = [reporting_waits(prover.generator) for prover in provers]

    def take_turns(problem: Problem, lean: Lean, ahead: _LoadingAhead) -> None:
        def clock() -> float:
            # A search looks at the time before and after all that it does.
            if stop.is_set():
                raise _Stopped
            return time.monotonic() - ahead.seconds

        options: dict[str, Any] = {"name": problem.name, "informal": problem.informal, "shared": SharedWork()}
        for prover, generator in zip(provers, shared_generators, strict=True):
            if problem.name not in prover.pending:
                continue
            ahead.generator, ahead.is_instant = generator, isinstance(prover.generator, FixedTactics)
            waited = ahead.seconds
            result = search(problem.theorem, lean, ahead, prover.settings, clock=clock, **options)
            result.load_seconds += ahead.seconds - waited
            result.steps = _steps_of(result, problem, lean)
            clock()
            outcomes.put((prover, result))
        lean.release(problem.theorem)

    def work(worker: int, lean: Lean) -> None:
        try:
            while problem := backlog.take(worker):
                take_turns(problem, lean, _LoadingAhead(lean, backlog.peek(worker)))
        except BaseException as error:
            outcomes.put(error)

    threads = [threading.Thread(target=work, args=pair, daemon=True) for pair in enumerate(leans[: len(problems)])]
    try:
        for thread in threads:
            thread.start()
        for _ in range(sum(problem.name in prover.pending for problem in problems for prover in provers)):
            if isinstance(outcome := outcomes.get(), BaseException):
                raise outcome
            outcome[0].on_result(outcome[1])
    except BaseException:
        stop.set()
        for lean in leans:
            lean.interrupt()
        raise
    finally:
        deadline = time.monotonic() + _SECONDS_TO_STOP
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(max(deadline - time.monotonic(), 0))


def _steps_of(result: Result, problem: Problem, lean: Lean) -> list[Row]:
    if result.source is None or result.context is None:
        return []
    if not result.states:
        return marked(lean.steps_of(problem.theorem, result.source), problem.is_held_out)
    line = problem.theorem.line if isinstance(problem.theorem, FileTheorem) else result.context.header.count("\n") + 1
    return marked(step_rows(result.context, result.states, result.proof, line), problem.is_held_out)
