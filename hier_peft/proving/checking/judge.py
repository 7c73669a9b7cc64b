"""Verdicts on whole answers, from Lean processes that stay warm between calls."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import PathLike, digest
from hier_peft.common.settings import Option, Positive
from hier_peft.data.prompts.answers import with_first_line_aligned
from hier_peft.lean import Failure, Lean, Proved, Statement, TheoremError, find_toolchain
from hier_peft.lean.pool import LeanPool, PoolOptions
from hier_peft.lean.results import CUT, FailureKind
from hier_peft.lean.theorems import imports_of
from hier_peft.proving.search.result import UNPOSED, Ending

_REMEMBERED = 20_000
_ANSWERS_WORTH_A_START = 8
"""A process can import only once. It is started again to help with other imports only if so many answers wait."""
_TRIES_ALONE = 2
_MISREAD = (FailureKind.SYNTAX, FailureKind.ERROR)


@dataclass(frozen=True, kw_only=True)
class JudgeOptions(PoolOptions):
    project: Annotated[PathLike | None, Option("The Lake project that has the imports.", str)] = None
    timeout: Annotated[Positive, Option("Seconds for one answer.")] = 120.0
    trust_remote_code: Annotated[bool, Option("Let headers and statements run code. An answer never may.")] = False


class Answer(NamedTuple):
    theorem: Statement
    code: tuple[str, ...]
    """What `code_in_answer` gives."""
    is_cut: bool = False
    """Whether it stopped at its limit of tokens, and so is no proof whatever it holds."""


class Verdict(NamedTuple):
    """Either the steps of the proof; or the kind of failure, and why."""

    proof: tuple[str, ...] = ()
    failure: str | None = None
    message: str | None = None

    @property
    def is_unposed(self) -> bool:
        return self.failure in UNPOSED


class Judge:
    """For one thread at a time. After `close`, or an error, the next call starts new processes."""

    def __init__(self, options: JudgeOptions) -> None:
        self.options, self.toolchain = options, find_toolchain(options.project)
        self._pool: LeanPool | None = None
        self._known: OrderedDict[str, Verdict] = OrderedDict()

    def judge(self, answers: Sequence[Answer], on_verdict: Callable[[int, Verdict], object]) -> None:
        """`on_verdict` gets each answer's index, in any order. Raises if the machine keeps one from being judged."""
        places: dict[str, list[int]] = {}
        for index, (theorem, code, is_cut) in enumerate(answers):
            places.setdefault(digest(theorem.text(), () if is_cut else code), []).append(index)

        def report(key: str, verdict: Verdict) -> None:
            self._known[key] = verdict
            self._known.move_to_end(key)
            if len(self._known) > _REMEMBERED:
                self._known.popitem(last=False)
            for index in places.pop(key):
                on_verdict(index, verdict)

        for key in [key for key in places if key in self._known]:
            report(key, self._known[key])
        try:
            self._judge_new({key: answers[indices[0]] for key, indices in places.items()}, report)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        self._pool = None

    def _judge_new(self, answers: dict[str, Answer], report: Callable[[str, Verdict], None]) -> None:
        if self._pool is None:
            self._pool = LeanPool(self.toolchain, self.options, trust_remote_code=self.options.trust_remote_code)
        disturbed: list[str] = []
        unposed: dict[Statement, Verdict | None] = {}

        texts = {key: answer.theorem.text() for key, answer in answers.items()}
        # Neighbours then share their header and statement.
        keys = sorted(answers, key=texts.__getitem__)
        backlog = self._pool.backlog(keys, lambda key: imports_of(texts[key]), _ANSWERS_WORTH_A_START)

        def judge(lean: Lean) -> Iterator[tuple[str, Verdict | None]]:
            while key := backlog.take(lean):
                lean.machine_faults.clear()
                verdict = self._verdict(answers[key], lean, unposed)
                yield key, None if lean.machine_faults else verdict

        def take(outcome: tuple[str, Verdict | None]) -> None:
            key, verdict = outcome
            if verdict is None:
                disturbed.append(key)
            else:
                report(key, verdict)

        self._pool.run(judge, take)
        for key in disturbed:
            report(key, self._verdict_alone(answers[key]))

    def _verdict(self, answer: Answer, lean: Lean, unposed: dict[Statement, Verdict | None]) -> Verdict:
        """`unposed` keeps, for each statement that has been posed, the verdict on all its answers if that failed."""
        theorem = answer.theorem
        if known := unposed.get(theorem):
            return known
        try:
            outcome = CUT if answer.is_cut else self._check(theorem, answer.code, lean)
            if isinstance(outcome, Failure) and theorem not in unposed and (lean.pid or answer.is_cut):
                lean.pose(theorem)  # The fault may be the statement's.
                unposed[theorem] = None
        except TheoremError as error:
            verdict = Verdict((), Ending.of(error).value, str(error).removeprefix(f"{theorem.name}: "))
            if not lean.machine_faults:
                unposed[theorem] = verdict
            return verdict
        finally:
            lean.release(theorem)
        if isinstance(outcome, Failure):
            return Verdict((), outcome.kind.value, outcome.message)
        return Verdict(outcome.tactics)

    def _check(self, theorem: Statement, code: tuple[str, ...], lean: Lean) -> Proved | Failure:
        lean.prepare(theorem, "".join(code))
        outcome = lean.check_answer(theorem, code, self.options.timeout)
        if isinstance(outcome, Failure) and outcome.kind in _MISREAD and (aligned := with_first_line_aligned(code[-1])):
            return lean.check_answer(theorem, (*code[:-1], aligned), self.options.timeout) or outcome
        return outcome

    def _verdict_alone(self, answer: Answer) -> Verdict:
        """In a new process, while no other works. If memory then runs out that was free before it, it is to blame."""
        assert self._pool is not None
        for _ in range(_TRIES_ALONE):
            lean = self._pool.leans[0]
            lean.close()
            lean.machine_faults.clear()
            with contextlib.suppress(TheoremError):
                lean.pose(answer.theorem)
            has_room = not lean.machine_faults and lean.memory_mb() < self.options.memory_limit / 2
            verdict = self._verdict(answer, lean, {})
            is_greedy = verdict.failure == FailureKind.MEMORY or "out of memory" in str(verdict.message)
            if not lean.machine_faults or (has_room and is_greedy):
                return verdict
        raise HierPeftError(
            f"The machine kept an answer to {answer.theorem.name} from being judged: "
            f"{lean.machine_faults[-1].rstrip('.')}. If memory was short, raise memory_limit or use fewer workers."
        )
