"""Verdicts on whole answers, from Lean processes that stay warm between calls."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Any

from hier_peft.common.files import PathLike, as_path, digest
from hier_peft.common.settings import Option, Positive
from hier_peft.lean import Lean, Toolchain, find_toolchain
from hier_peft.lean.dispatcher import Dispatcher
from hier_peft.lean.pool import LeanPool, PoolOptions
from hier_peft.lean.theorems import imports_of
from hier_peft.proving.checking.verdict import Answer, Verdict, verdict_in_new_process, verdict_on

_REMEMBERED = 20_000
_ANSWERS_WORTH_A_START = 8
"""A process can import only once. It is started again to help with other imports only if so many answers wait."""


@dataclass(frozen=True, kw_only=True)
class JudgeOptions(PoolOptions):
    project: Annotated[PathLike | None, Option("The Lake project that has the imports.", str)] = None
    timeout: Annotated[Positive, Option("Seconds for one answer.")] = 120.0
    trust_remote_code: Annotated[bool, Option("Let headers and statements run code. An answer never may.")] = False


class _KnownVerdicts:
    """The latest ones. A statement that cannot be posed has one verdict for all its answers."""

    def __init__(self) -> None:
        self._verdicts: OrderedDict[str, Verdict] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, answer: Answer) -> Verdict | None:
        keys = _key(answer), digest(answer.theorem.text())
        with self._lock:
            return next((self._verdicts[key] for key in keys if key in self._verdicts), None)

    def add(self, answer: Answer, verdict: Verdict) -> None:
        key = digest(answer.theorem.text()) if verdict.is_unposed else _key(answer)
        with self._lock:
            self._verdicts[key] = verdict
            self._verdicts.move_to_end(key)
            if len(self._verdicts) > _REMEMBERED:
                self._verdicts.popitem(last=False)


class Judge:
    """Any number of threads may call it at once. A copy or a pickle has the options, and processes of its own."""

    def __init__(self, options: JudgeOptions) -> None:
        # A copy may be in a process with another working folder.
        self.options = replace(options, project=options.project and as_path(options.project).absolute())
        self._known, self._lock = _KnownVerdicts(), threading.Lock()
        self._dispatcher: Dispatcher | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.options,)

    @cached_property
    def toolchain(self) -> Toolchain:
        return find_toolchain(self.options.project)

    def judge(self, answers: Sequence[Answer], on_verdict: Callable[[int, Verdict], object]) -> None:
        """`on_verdict` gets each answer's index, in any order. Raises if the machine keeps one from being judged."""
        places: dict[str, list[int]] = {}
        for index, answer in enumerate(answers):
            if (verdict := self._known.get(answer)) is None:
                places.setdefault(_key(answer), []).append(index)
            else:
                on_verdict(index, verdict)
        # Neighbours then share their header and statement.
        groups = sorted(places.values(), key=lambda indices: answers[indices[0]].theorem.text())
        dispatcher = self._open_dispatcher()
        judge_one = partial(_judge_one, self.options, self._known, dispatcher)
        new = (answers[indices[0]] for indices in groups)
        futures = dispatcher.submit((imports_of(one.theorem.text()), partial(judge_one, one)) for one in new)
        places_of = dict(zip(futures, groups, strict=True))
        try:
            for future in as_completed(futures):
                for index in places_of[future]:
                    on_verdict(index, future.result())
        finally:
            for future in futures:
                future.cancel()

    def close(self) -> None:
        """A call that another thread is making fails. A later one starts new processes."""
        if self._dispatcher is not None:
            self._dispatcher.close()

    def _open_dispatcher(self) -> Dispatcher:
        with self._lock:
            if self._dispatcher is None or not self._dispatcher.is_open:
                pool = LeanPool(self.toolchain, self.options, trust_remote_code=self.options.trust_remote_code)
                self._dispatcher = Dispatcher(pool, _ANSWERS_WORTH_A_START)
                weakref.finalize(self, self._dispatcher.close)
            return self._dispatcher


def _key(answer: Answer) -> str:
    return digest(answer.theorem.text(), () if answer.is_cut else answer.code)


def _judge_one(
    options: JudgeOptions, known: _KnownVerdicts, dispatcher: Dispatcher, answer: Answer, lean: Lean
) -> Verdict:
    """It has no hold on the `Judge`, whose processes end when it is dropped."""
    if (verdict := known.get(answer)) is not None:  # It may have come while this answer waited.
        return verdict
    verdict = verdict_on(answer, lean, options.timeout)
    if lean.machine_faults:
        with dispatcher.alone():
            verdict = verdict_in_new_process(answer, lean, options.timeout, options.memory_limit)
    if dispatcher.is_open:
        known.add(answer, verdict)
    return verdict
