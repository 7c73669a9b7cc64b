"""The three ways to look for one theorem's proof. None of them knows a model, a file or another theorem."""

import heapq
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from hier_peft.context.scope import Offer, Scope
from hier_peft.files import digest
from hier_peft.generation.generator import Candidate, Generator, PromptTooLongError, Request
from hier_peft.lean import Failure, Lean, ProofState, Proved, RestsOnSorryError, TheoremError
from hier_peft.lean.results import FailureKind
from hier_peft.lean.theorems import Theorem
from hier_peft.prompts.examples import ProofContext
from hier_peft.prompts.questions import Code
from hier_peft.proving.results import PROMPT_TOO_LONG, Ending, Result
from hier_peft.proving.settings import BEST_FIRST, SAMPLING, WHOLE_PROOF, SearchSettings

# Tries at one state are independent, so drawing several at once changes only how often the prompt is read.
DRAWS_AT_ONCE = 8

_MESSAGES = {
    Ending.EXHAUSTED: "no state was left to expand",
    Ending.BUDGET: "the budget was used up",
    Ending.TIME: "the time limit was reached",
}


Answer = str | Code


def _answer_of(candidate: Candidate) -> Answer:
    return candidate.code or candidate.text


Outcome = ProofState | Proved | Failure
FindScope = Callable[[Theorem, Lean], Scope]


@dataclass
class SharedWork:
    """What Lean has done for one theorem, which each further prover with the same limits can take over."""

    posed: tuple[ProofState, ProofContext] | None = None
    outcomes: dict[tuple[tuple[str, ...], Answer], tuple[Outcome, float]] = field(default_factory=dict)
    """Each with the seconds that it took."""


class _OutOfTime(Exception):
    pass


def search(
    theorem: Theorem,
    lean: Lean,
    generator: Generator,
    settings: SearchSettings,
    *,
    name: str | None = None,
    informal: str = "",
    clock: Callable[[], float] = time.monotonic,
    context: ProofContext | None = None,
    shared: SharedWork | None = None,
    find_scope: FindScope | None = None,
) -> Result:
    """`name` is the theorem's name in the run, and seeds it. `informal` is a comment above the statement in prompts.

    `context` is what prompts show of the first state's surroundings, where that is not the start of a theorem. With
    `shared`, the theorem's states stay in Lean, and the caller releases them. With `find_scope`, each request has what
    the project offers its state.

    A search that the machine disturbed counts only if it found a proof. Otherwise it is made once more, in a new
    process, and then ends as `Ending.MACHINE`.
    """
    try:
        for _ in range(2):
            result, faults, work = Result(name or theorem.name), len(lean.machine_faults), shared or SharedWork()
            _Search(theorem, lean, generator, settings, result, informal, clock, work).run(context, find_scope)
            if result.proved or len(lean.machine_faults) == faults:
                return result
        return replace(result, failure=Ending.MACHINE, message=lean.machine_faults[-1])
    finally:
        if shared is None:
            lean.release(theorem)


class _Search:
    def __init__(
        self,
        theorem: Theorem,
        lean: Lean,
        generator: Generator,
        settings: SearchSettings,
        result: Result,
        informal: str,
        clock: Callable[[], float],
        shared: SharedWork,
    ) -> None:
        self.theorem, self.lean, self.generator, self.settings = theorem, lean, generator, settings
        self.result, self.informal, self.clock, self.shared = result, informal, clock, shared
        self.attempt = 0
        self.deadline = 0.0
        self.context = ProofContext()
        self.scope: Scope | None = None
        self.offers: dict[tuple[str, ...], Offer] = {}
        self.sources: dict[tuple[str, ...], str] = {}
        """Both by the tactics that lead to a state: what it was offered, and which source gave the last of them."""
        # Samples repeat, within an attempt and across them, and Lean would only give the same answer again.
        self.outcomes: dict[tuple[tuple[str, ...], Answer], Outcome] = {}

    def run(self, context: ProofContext | None, find_scope: FindScope | None) -> None:
        try:
            with self.timed("load_seconds"):
                self.shared.posed = self.shared.posed or (self.lean.pose(self.theorem), context or self.first_context())
                self.scope = find_scope(self.theorem, self.lean) if find_scope else None
            root, self.context = self.shared.posed
            # The limit starts here, or a theorem would pay for being the first to need its imports.
            self.deadline = self.clock() + self.settings.time_limit
            outcome = self.attempts(root)
        except TheoremError as error:
            self.result.failure = Ending.RESTS_ON_SORRY if isinstance(error, RestsOnSorryError) else Ending.STATEMENT
            self.result.message = str(error)
            return
        except _OutOfTime:
            outcome = Ending.TIME
        if isinstance(outcome, Proved):
            self.result.proof = list(outcome.tactics)
            self.result.proved, self.result.attempt, self.result.source = True, self.attempt, outcome.source
            self.result.context = self.context
            paths = [outcome.tactics[:depth] for depth in range(len(outcome.tactics) + 1)]
            self.result.sources = [self.sources.get(path, self.sources[outcome.tactics]) for path in paths[1:]]
            if self.settings.strategy != WHOLE_PROOF:
                texts = {
                    one.tactics: one.text for one in (root, *self.outcomes.values()) if isinstance(one, ProofState)
                }
                self.result.states = [texts[path] for path in paths[:-1]]
                self.result.contexts = [self.offers[path].text for path in paths[:-1] if self.scope]
        else:
            self.result.failure, self.result.message = outcome, _MESSAGES[outcome]
            if self.result.was_never_asked:
                self.result.message = f"every prompt was too long: {self.result.reasons[PROMPT_TOO_LONG]}"

    def first_context(self) -> ProofContext:
        posed = self.lean.statement(self.theorem, short_header=True)
        # Lean takes a doc comment as a part of the declaration, so extracted steps have it there.
        doc, comment = (self.informal, "") if self.informal.startswith("/--") else ("", self.informal)
        return ProofContext(self.theorem.name, posed.header + comment, doc + posed.statement, ())

    def attempts(self, root: ProofState) -> Proved | Ending:
        strategies = {BEST_FIRST: self.best_first, SAMPLING: self.single_pass, WHOLE_PROOF: self.whole_proof}
        while True:
            self.attempt += 1
            outcome = strategies[self.settings.strategy](root)
            if isinstance(outcome, Proved):
                return outcome
            if self.attempt == self.settings.attempts:
                self.time_left()  # the last tactic may have been cut short
                return outcome

    def best_first(self, root: ProofState) -> Proved | Ending:
        arrival = itertools.count()
        queue = [(0.0, next(arrival), root)]
        lowest_cost = {root.goals: 0.0}
        expanded: set[tuple[str, ...]] = set()
        while queue:
            cost, _, state = heapq.heappop(queue)
            if state.goals in expanded:
                continue
            if len(expanded) == self.settings.expansions:
                return Ending.BUDGET
            expanded.add(state.goals)
            self.result.expansions += 1
            for candidate, tactic_cost in self.ranked(self.ask(state, self.settings.samples, len(expanded))):
                outcome = self.apply(state, candidate)
                if isinstance(outcome, Proved):
                    return outcome
                if outcome is None:
                    continue
                total = cost + tactic_cost
                if outcome.goals in expanded or lowest_cost.get(outcome.goals, float("inf")) <= total:
                    self.reject("repeated")
                else:
                    lowest_cost[outcome.goals] = total
                    heapq.heappush(queue, (total, next(arrival), outcome))
        return Ending.EXHAUSTED

    def single_pass(self, state: ProofState) -> Proved | Ending:
        visited = {state.goals}
        drawn: list[Candidate] = []
        for tries in range(self.settings.expansions):
            if not drawn:
                drawn = list(self.ask(state, min(DRAWS_AT_ONCE, self.settings.expansions - tries), tries))
                if not drawn:
                    return Ending.EXHAUSTED
            self.result.expansions += 1
            outcome = self.apply(state, drawn.pop(0))
            if isinstance(outcome, Proved):
                return outcome
            if outcome is None:
                continue
            if outcome.goals in visited:
                self.reject("repeated")
            else:
                visited.add(outcome.goals)
                state, drawn = outcome, []
        return Ending.BUDGET

    def whole_proof(self, root: ProofState) -> Proved | Ending:
        with self.timed("lean_seconds"):
            posed = self.lean.statement(self.theorem)
        statement = self.informal + posed.statement
        self.result.expansions += 1
        candidates = self.ask(root, self.settings.samples, 0, posed.header + statement)
        if not candidates and posed.header:  # in a long file, all that precedes the theorem does not fit
            candidates = self.ask(root, self.settings.samples, 0, statement)
        for proof, _ in self.ranked(candidates):
            if isinstance(outcome := self.apply(root, proof), Proved):
                return outcome
        return Ending.BUDGET

    def ask(self, state: ProofState, count: int, position: int, statement: str = "") -> Sequence[Candidate]:
        """Tactics for the state; or, with a `statement`, whole proofs of that."""
        self.time_left()
        seed = int(digest(self.settings.seed, self.result.name, self.attempt, position), 16) % 2**31
        offer, so_far = self.offer_for(state), (*(self.context.proof_so_far or ()), *state.tactics)
        context = replace(self.context, proof_so_far=so_far, background=offer.text if offer else None)
        text, first_state = (statement, state.text) if statement else (state.text, "")
        waits: list[float] = []
        request = Request(text, count, seed, self.settings, context, first_state, on_wait=waits.append, offer=offer)
        before = self.result.model_seconds
        try:
            with self.timed("model_seconds"):
                return self.generator.generate(request)
        except PromptTooLongError as error:
            self.reject(PROMPT_TOO_LONG)
            self.result.reasons.setdefault(PROMPT_TOO_LONG, str(error))
            return []
        finally:
            self.deadline += min(sum(waits), self.result.model_seconds - before)

    def offer_for(self, state: ProofState) -> Offer | None:
        if self.scope and state.tactics not in self.offers:
            with self.timed("model_seconds"):
                self.offers[state.tactics] = self.scope.offer(state.text, self.lean.mentions(state))
        return self.offers.get(state.tactics)

    def ranked(self, candidates: Sequence[Candidate]) -> list[tuple[Candidate, float]]:
        """Each answer once with its cost, the likeliest first."""
        best: dict[Answer, tuple[Candidate, float]] = {}
        for candidate in candidates:
            cost = -candidate.log_probability / (max(candidate.tokens, 1) if self.settings.normalize_length else 1)
            if (answer := _answer_of(candidate)) not in best or cost < best[answer][1]:
                best[answer] = candidate, cost
        return sorted(best.values(), key=lambda entry: entry[1])

    def apply(self, state: ProofState, candidate: Candidate) -> ProofState | Proved | None:
        is_whole, answer = self.settings.strategy == WHOLE_PROOF, _answer_of(candidate)
        if isinstance(answer, Code) and not is_whole:
            with self.timed("lean_seconds"):
                answer = self.lean.tactics_in(state, answer.pieces[-1], answer.only_first_tactic)
        pieces = answer.pieces if isinstance(answer, Code) else (answer,)
        if not any(piece.strip() for piece in pieces):
            self.reject("empty")
            return None
        key = (state.tactics, answer)
        if key not in self.outcomes:
            self.outcomes[key] = self.outcome_of(state, answer, pieces)
        outcome = self.outcomes[key]
        if isinstance(outcome, Failure):
            self.reject(outcome.kind.value)
            if is_whole:
                self.result.reasons.setdefault(outcome.kind.value, outcome.message)
            return None
        self.sources.setdefault(outcome.tactics, candidate.source)
        return outcome

    def outcome_of(self, state: ProofState, answer: Answer, pieces: Sequence[str]) -> Outcome:
        is_whole = self.settings.strategy == WHOLE_PROOF
        full_limit = self.lean.check_timeout if is_whole else self.settings.tactic_timeout
        time_left, key = self.time_left(), (state.tactics, answer)
        if (known := self.shared.outcomes.get(key)) and known[1] <= time_left:
            # It costs this prover the time that it would have taken alone.
            self.deadline -= known[1]
            self.result.lean_seconds += known[1]
            return known[0]
        limit, before, faults = min(time_left, full_limit), self.result.lean_seconds, len(self.lean.machine_faults)
        with self.timed("lean_seconds"):
            if is_whole:
                outcome: Outcome = self.lean.check_answer(self.theorem, pieces, limit)
            else:
                outcome = self.lean.run(state, pieces[0], limit)
        was_cut_short = isinstance(outcome, Failure) and outcome.kind == FailureKind.TIMEOUT and limit < full_limit
        if not was_cut_short and len(self.lean.machine_faults) == faults:
            self.shared.outcomes[key] = outcome, self.result.lean_seconds - before
        return outcome

    def reject(self, reason: str) -> None:
        self.result.rejected[reason] = self.result.rejected.get(reason, 0) + 1

    def time_left(self) -> float:
        if (seconds := self.deadline - self.clock()) <= 0:
            raise _OutOfTime
        return seconds

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = self.clock()
        try:
            yield
        finally:
            setattr(self.result, name, getattr(self.result, name) + self.clock() - start)
