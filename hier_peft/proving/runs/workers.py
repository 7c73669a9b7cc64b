"""Searching for many theorems at once: a thread and a Lean process for each, which all provers take turns on."""

import threading
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hier_peft.data.held_out import MARK
from hier_peft.data.step_rows import StepRow, marked
from hier_peft.lean import FileTheorem, Lean
from hier_peft.lean.index.retriever import Retriever
from hier_peft.lean.pool import LeanPool
from hier_peft.proving.runs.problems import Problem
from hier_peft.proving.search.found_steps import found_steps
from hier_peft.proving.search.plan import SearchPlan
from hier_peft.proving.search.result import Result, Trace, TrainingRows
from hier_peft.proving.search.scheduler import prove_theorem
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.search.state import Search, SharedWork
from hier_peft.proving.tactics.request import Candidate, Request
from hier_peft.proving.tactics.source import TacticSource
from hier_peft.taggers.lean import LeanTagger
from hier_peft.taggers.tokens import has_limited_pair


@dataclass(frozen=True)
class Contender:
    """One source's part in a search. `pending` names the theorems that it has yet to try."""

    source: TacticSource
    settings: SearchSettings
    pending: Container[str]
    on_result: Callable[[Result, TrainingRows], None]
    is_local_model: bool = False
    wants_pairs: bool = False
    wants_limited_pairs: bool = False


class _LoadingAhead:
    """While a model works, Lean, which would be idle, elaborates on towards the next theorem of its file."""

    def __init__(self, source: TacticSource, lean: Lean, following: Problem | None) -> None:
        self.seconds = 0.0
        """Spent waiting for Lean to end a command after the model had answered. No search pays for them."""
        self._source, self._lean, self._target = source, lean, following and following.theorem

    def generate(self, request: Request) -> Sequence[Candidate]:
        if not isinstance(self._target, FileTheorem) or self._source.is_instant:
            return self._source.generate(request)
        has_answered = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            has_more = pool.submit(self._lean.load_towards, self._target, has_answered.is_set)
            try:
                return self._source.generate(request)
            finally:
                has_answered.set()
                start = self._lean.clock()
                self._target = self._target if has_more.result() else None
                self.seconds += self._lean.clock() - start

    def describe(self) -> dict[str, Any]:
        return self._source.describe()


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
    wanted = [problem for problem in problems if any(problem.name in prover.pending for prover in provers)]
    backlog = pool.backlog(wanted, lambda problem: problem.environment)

    def take_turn(prover: Contender, problem: Problem, lean: Lean, shared: SharedWork) -> tuple[Result, TrainingRows]:
        ahead = _LoadingAhead(prover.source, lean, backlog.peek(lean))
        search = Search(
            problem.theorem,
            ahead,
            prover.settings,
            SearchPlan.of(prover.source, retriever, prover.wants_pairs),
            name=problem.name,
            informal=problem.informal,
            shared=shared,
            clock=lambda: pool.clock() - ahead.seconds,
        )
        result, trace = prove_theorem(search, lean), search.trace
        result.load_seconds += ahead.seconds
        if prover.wants_limited_pairs:
            result.met_limited_pair = any(map(_has_limited_pair, trace.expanded))
        for row in (*trace.failed, *trace.pairs):
            row |= {"theorem": problem.theorem.name, MARK: problem.is_held_out}
        return result, TrainingRows(_steps_of(result, trace, problem, lean), trace.failed, trace.pairs)

    def work(lean: Lean) -> Iterator[tuple[Contender, tuple[Result, TrainingRows]]]:
        while problem := backlog.take(lean):
            shared = SharedWork()
            for prover in provers:
                if problem.name in prover.pending:
                    yield prover, take_turn(prover, problem, lean, shared)
            lean.release(problem.theorem)

    pool.run(work, lambda outcome: outcome[0].on_result(*outcome[1]))


def _has_limited_pair(state: str) -> bool:
    return has_limited_pair(span.level for span in LeanTagger().tag(state))


def _steps_of(result: Result, trace: Trace, problem: Problem, lean: Lean) -> list[StepRow]:
    if result.source is None:
        return []
    if not trace.states:
        return marked(lean.steps_of(problem.theorem, result.source), problem.is_held_out)
    line = problem.theorem.line if isinstance(problem.theorem, FileTheorem) else trace.context.header.count("\n") + 1
    return marked(found_steps(trace.context, trace.states, result.proof, trace.contexts, line), problem.is_held_out)
