"""Searching for many theorems at once: a thread and a Lean process for each, which all provers take turns on."""

import threading
import time
from collections import deque
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hier_peft.lean.index.retriever import Retriever
from hier_peft.data.held_out import MARK
from hier_peft.data.step_rows import StepRow, marked
from hier_peft.proving.tactics.generator import Candidate, Generator, Request
from hier_peft.proving.tactics.turns import reporting_waits
from hier_peft.lean import FileTheorem, Lean
from hier_peft.lean.pool import LeanPool
from hier_peft.proving.search.found_steps import found_steps
from hier_peft.proving.search.plan import SearchPlan
from hier_peft.proving.runs.problems import Problem
from hier_peft.proving.search.result import Result
from hier_peft.proving.search.scheduler import search
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.search.trials import SharedWork


class Backlog:
    """Hands out theorems so that a worker seldom has to load other imports, or a file that another has loaded."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self._groups: dict[str, deque[Problem]] = {}
        for problem in problems:
            self._groups.setdefault(problem.environment, deque()).append(problem)
        self._group_of: dict[Hashable, str] = {}
        self._lock = threading.Lock()

    def take(self, worker: Hashable) -> Problem | None:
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

    def peek(self, worker: Hashable) -> Problem | None:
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
    wants_pairs: bool = False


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


def search_all(problems: Sequence[Problem], pool: LeanPool, provers: Sequence[Contender], retriever: Retriever) -> None:
    """Each prover's `on_result` runs in the calling thread."""
    backlog = Backlog([problem for problem in problems if any(problem.name in prover.pending for prover in provers)])
    shared_generators = [reporting_waits(prover.generator) for prover in provers]

    def take_turns(problem: Problem, lean: Lean, ahead: _LoadingAhead) -> Iterator[tuple[Contender, Result]]:
        def clock() -> float:
            return pool.clock() - ahead.seconds

        options: dict[str, Any] = {"name": problem.name, "informal": problem.informal, "shared": SharedWork()}
        for prover, generator in zip(provers, shared_generators, strict=True):
            if problem.name not in prover.pending:
                continue
            ahead.generator, ahead.is_instant = generator, getattr(prover.generator, "is_instant", False)
            options["plan"] = SearchPlan.of(prover.generator, retriever, prover.wants_pairs)
            waited = ahead.seconds
            result = search(problem.theorem, lean, ahead, prover.settings, clock=clock, **options)
            result.load_seconds += ahead.seconds - waited
            result.steps = _steps_of(result, problem, lean)
            for row in (*result.failed, *result.pairs):
                row |= {"theorem": problem.theorem.name, MARK: problem.is_held_out}
            yield prover, result
        lean.release(problem.theorem)

    def work(lean: Lean) -> Iterator[tuple[Contender, Result]]:
        while problem := backlog.take(lean):
            yield from take_turns(problem, lean, _LoadingAhead(lean, backlog.peek(lean)))

    pool.run(work, lambda outcome: outcome[0].on_result(outcome[1]))


def _steps_of(result: Result, problem: Problem, lean: Lean) -> list[StepRow]:
    if result.source is None or result.context is None:
        return []
    if not result.states:
        return marked(lean.steps_of(problem.theorem, result.source), problem.is_held_out)
    line = problem.theorem.line if isinstance(problem.theorem, FileTheorem) else result.context.header.count("\n") + 1
    return marked(found_steps(result.context, result.states, result.proof, result.contexts, line), problem.is_held_out)
