"""What every strategy does for one theorem: ask for candidates, run them in Lean, and keep time and count."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from hier_peft.common.files import digest
from hier_peft.data.prompts.examples import ProofContext
from hier_peft.data.prompts.questions import Code
from hier_peft.lean import Failure, Lean, ProofState
from hier_peft.lean.index.scope import Offer, Scope
from hier_peft.lean.results import CUT, Closed, FailureKind
from hier_peft.lean.theorems import Theorem
from hier_peft.proving.search.plan import SearchPlan
from hier_peft.proving.search.result import PROMPT_TOO_LONG, Result
from hier_peft.proving.search.settings import WHOLE_PROOF, SearchSettings
from hier_peft.proving.search.tidy_proofs import tidy_step
from hier_peft.proving.tactics.generator import Candidate, Generator, PromptTooLongError, Request
from hier_peft.proving.tactics.stages import Stage
from hier_peft.taggers.lean import LeanTagger
from hier_peft.taggers.tokens import has_limited_pair

Answer = str | Code
Outcome = ProofState | Closed | Failure
Tried = tuple[tuple[str, ...], Answer]
"""The tactics that lead to a state, and what was run on it."""


def _answer_of(candidate: Candidate) -> Answer:
    return candidate.code or candidate.text


def _is_timeout(outcome: Outcome) -> bool:
    return isinstance(outcome, Failure) and outcome.kind == FailureKind.TIMEOUT


@dataclass
class SharedWork:
    """What Lean has done for one theorem, which each further prover with the same limits can take over."""

    posed: tuple[ProofState, ProofContext] | None = None
    outcomes: dict[tuple[Tried, bool], tuple[Outcome, float]] = field(default_factory=dict)
    """By whether the search was tidy, each with the seconds that it took."""
    is_paid_for: bool = False
    """Whether all of it was done for this same prover, whose time has been counted."""


class OutOfTime(Exception):
    pass


@dataclass
class Trials:
    theorem: Theorem
    lean: Lean
    generator: Generator
    settings: SearchSettings
    plan: SearchPlan
    result: Result
    shared: SharedWork
    clock: Callable[[], float] = time.monotonic

    def __post_init__(self) -> None:
        self.attempt, self.stage = 0, Stage.DEEP
        self.deadline = self.reserve = 0.0
        """The `reserve` is the seconds before the deadline that later stages get."""
        self.context = ProofContext()
        self.scope: Scope | None = None
        self.statement = ""
        """That of the last request for whole proofs."""
        # Samples repeat, within an attempt and across them, and Lean would only give the same answer again.
        self.outcomes: dict[Tried, Outcome] = {}
        self.sources: dict[tuple[str, ...], str] = {}
        """By the tactics that lead to a state: which source gave the last of them."""

    def ask(
        self, state: ProofState, count: int, position: int, statement: str = "", **more: Any
    ) -> Sequence[Candidate]:
        """Tactics for the state; or, with a `statement`, whole proofs of that. `more` are fields of the request."""
        self.time_left()
        self.result.most_goals = max(self.result.most_goals, len(state.goals))
        self.result.met_limited_pair |= has_limited_pair(span.level for span in LeanTagger().tag(state.text))
        seed = int(digest(self.settings.seed, self.result.name, self.attempt, position), 16) % 2**31
        context, self.statement = self.context_at(state), statement
        text, first_state = (statement, state.text) if statement else (state.text, "")
        if self.plan.find_scope:
            with self.timed("lean_seconds"):
                more["facts"] = self.lean.facts(state)
            if self.stage != Stage.QUICK:
                more["offer"] = self.offer(state, more["facts"].mentions)
                context = replace(context, background=more["offer"].text)
        waits: list[float] = []
        more |= {"on_wait": waits.append, "stage": self.stage, "steps": state.tactics}
        before = self.result.model_seconds
        try:
            with self.timed("model_seconds"):
                answers = self.generator.generate(
                    Request(text, count, seed, self.settings, context, first_state, **more)
                )
            self.result.cut_replies += sum(answer.is_cut for answer in answers)
            return answers
        except PromptTooLongError as error:
            self.reject(PROMPT_TOO_LONG)
            self.result.reasons.setdefault(PROMPT_TOO_LONG, str(error))
            return []
        finally:
            self.deadline += min(sum(waits), self.result.model_seconds - before)

    def context_at(self, state: ProofState) -> ProofContext:
        return replace(self.context, proof_so_far=(*(self.context.proof_so_far or ()), *state.tactics))

    def reached(self, root: ProofState) -> dict[tuple[str, ...], ProofState]:
        """By the tactics that lead to them."""
        return {one.tactics: one for one in (root, *self.outcomes.values()) if isinstance(one, ProofState)}

    def offer(self, state: ProofState, mentions: Sequence[str]) -> Offer:
        if self.scope is None:
            assert self.plan.find_scope is not None
            with self.loading():
                self.scope = self.plan.find_scope(self.theorem, self.lean)
        with self.timed("model_seconds"):
            return self.scope.offer(state.text, mentions)

    def ranked(self, candidates: Sequence[Candidate]) -> list[tuple[Candidate, float]]:
        """Each answer once with its cost, the likeliest first."""
        best: dict[tuple[Answer, bool], tuple[Candidate, float]] = {}
        for candidate in candidates:
            cost = -candidate.log_probability / (max(candidate.tokens, 1) if self.settings.normalize_length else 1)
            if (answer := (_answer_of(candidate), candidate.is_cut)) not in best or cost < best[answer][1]:
                best[answer] = candidate, cost
        return sorted(best.values(), key=lambda entry: entry[1])

    def apply(self, state: ProofState, candidate: Candidate) -> Outcome:
        is_whole, answer = self.settings.strategy == WHOLE_PROOF, _answer_of(candidate)
        if candidate.is_cut and (is_whole or self.stage == Stage.WHOLE):  # One step is whole if Lean takes it.
            self.reject(CUT.kind.value)
            self.result.reasons.setdefault(CUT.kind.value, CUT.message)
            return CUT
        if isinstance(answer, Code) and not is_whole:
            with self.timed("lean_seconds"):
                answer = self.lean.tactics_in(state, answer.pieces[-1], answer.only_first_tactic)
        pieces = answer.pieces if isinstance(answer, Code) else (answer,)
        if not any(piece.strip() for piece in pieces):
            self.reject(CUT.kind.value if candidate.is_cut else "empty")
            return CUT if candidate.is_cut else Failure(FailureKind.SYNTAX, "the answer has no tactic")
        key = (state.tactics, answer)
        if key not in self.outcomes or self._deserves_longer(self.outcomes[key]):
            if not self.shared.is_paid_for or (key, self.plan.is_tidy) not in self.shared.outcomes:
                self.result.tried[candidate.source] = self.result.tried.get(candidate.source, 0) + 1
            found = self._outcome_of(state, key, pieces, candidate.share_of_timeout)
            self.outcomes[key] = CUT if candidate.is_cut and isinstance(found, Failure) else found
        if isinstance(outcome := self.outcomes[key], Failure):
            self.reject(outcome.kind.value)
            if is_whole:
                self.result.reasons.setdefault(outcome.kind.value, outcome.message)
        else:
            self.sources.setdefault(outcome.tactics, candidate.source)
        return outcome

    def _outcome_of(self, state: ProofState, tried: Tried, pieces: Sequence[str], share: float) -> Outcome:
        is_whole, key = self.settings.strategy == WHOLE_PROOF, (tried, self.plan.is_tidy)
        is_long = is_whole or self.stage == Stage.WHOLE
        full_limit = self.lean.check_timeout if is_long else share * self.settings.tactic_timeout
        time_left = self.time_left()
        known = self.shared.outcomes.get(key)
        if known and not self._deserves_longer(known[0]) and (self.shared.is_paid_for or known[1] <= time_left):
            seconds = 0.0 if self.shared.is_paid_for else known[1]  # the time that it would have taken alone
            self.deadline -= seconds
            self.result.lean_seconds += seconds
            return known[0]
        with self.loading():
            self.lean.prepare(state, pieces[-1])
        limit, before, faults = min(time_left, full_limit), self.result.lean_seconds, len(self.lean.machine_faults)
        with self.timed("lean_seconds"):
            outcome = self._run(state, pieces, limit)
        was_cut_short = _is_timeout(outcome) and limit < full_limit
        if not was_cut_short and len(self.lean.machine_faults) == faults:
            self.shared.outcomes[key] = outcome, self.result.lean_seconds - before
        return outcome

    def _deserves_longer(self, outcome: Outcome) -> bool:
        return self.stage == Stage.DEAR and _is_timeout(outcome)

    def _run(self, state: ProofState, pieces: Sequence[str], limit: float) -> Outcome:
        if self.settings.strategy == WHOLE_PROOF:
            return self.lean.check_answer(self.theorem, pieces, limit)
        if self.plan.is_tidy:
            after = tidy_step(self.lean, state, pieces[0], limit, self.plan.refuses_warnings)
        else:
            after = self.lean.step(state, pieces[0], limit)
        return self.lean.finish(after) if isinstance(after, ProofState) and not after.goals else after

    def reject(self, reason: str) -> None:
        self.result.rejected[reason] = self.result.rejected.get(reason, 0) + 1

    def time_left(self) -> float:
        if (seconds := self.deadline - self.reserve - self.clock()) <= 0:
            raise OutOfTime
        return seconds

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = self.clock()
        try:
            yield
        finally:
            setattr(self.result, name, getattr(self.result, name) + self.clock() - start)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """For work that a theorem must not pay for, since it is only the first to need it."""
        before = self.result.load_seconds
        with self.timed("load_seconds"):
            yield
        self.deadline += self.result.load_seconds - before
