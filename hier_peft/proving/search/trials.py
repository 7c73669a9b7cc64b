"""What every strategy does in one attempt: ask for candidates, and run them in Lean."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hier_peft.common.files import digest
from hier_peft.data.prompts.questions import Code
from hier_peft.lean import Failure, Lean, ProofState
from hier_peft.lean.index.scope import Offer
from hier_peft.lean.results import CUT, FailureKind
from hier_peft.proving.search.result import PROMPT_TOO_LONG
from hier_peft.proving.search.settings import WHOLE_PROOF
from hier_peft.proving.search.state import Answer, Check, Outcome, Search, Tried
from hier_peft.proving.search.tidy_proofs import tidy_step
from hier_peft.proving.tactics.request import Candidate, PromptTooLongError, Request, Situation, Stage


def _answer_of(candidate: Candidate) -> Answer:
    return candidate.code or candidate.text


def _is_timeout(outcome: Outcome) -> bool:
    return isinstance(outcome, Failure) and outcome.kind == FailureKind.TIMEOUT


@dataclass(frozen=True)
class Trials:
    search: Search
    lean: Lean
    check: Check
    stage: Stage
    attempt: int

    def ask(
        self,
        state: ProofState,
        count: int,
        position: int,
        statement: str = "",
        failures: tuple[tuple[str, str], ...] = (),
    ) -> Sequence[Candidate]:
        """Tactics for the state; or, with a `statement`, whole proofs of that."""
        search, result = self.search, self.search.result
        search.budget.left()
        search.statement = statement
        search.trace.expanded.add(state.text)
        result.most_goals = max(result.most_goals, len(state.goals))
        seed = int(digest(search.settings.seed, result.name, self.attempt, position), 16) % 2**31
        situation, context = self._situation(state, failures), search.context_at(state)
        if situation.offer:
            context = replace(context, background=situation.offer.text)
        text, first_state = (statement, state.text) if statement else (state.text, "")
        waits: list[float] = []
        request = Request(
            text, count, seed, search.settings, context, first_state, on_wait=waits.append, situation=situation
        )
        before = result.model_seconds
        try:
            with search.timed("model_seconds"):
                answers = search.generator.generate(request)
            result.cut_replies += sum(answer.is_cut for answer in answers)
            return answers
        except PromptTooLongError as error:
            search.reject(PROMPT_TOO_LONG)
            result.reasons.setdefault(PROMPT_TOO_LONG, str(error))
            return []
        finally:
            search.budget.refund(min(sum(waits), result.model_seconds - before))

    def _situation(self, state: ProofState, failures: tuple[tuple[str, str], ...]) -> Situation:
        situation = Situation(self.stage, state.tactics, failures)
        if not self.search.plan.find_scope:
            return situation
        with self.search.timed("lean_seconds"):
            facts = self.lean.facts(state)
        offer = None if self.stage == Stage.QUICK else self.offer(state, facts.mentions)
        return replace(situation, facts=facts, offer=offer)

    def offer(self, state: ProofState, mentions: Sequence[str]) -> Offer:
        search = self.search
        if search.scope is None:
            assert search.plan.find_scope is not None
            with search.loading():
                search.scope = search.plan.find_scope(search.theorem, self.lean)
        with search.timed("model_seconds"):
            return search.scope.offer(state.text, mentions)

    def ranked(self, candidates: Sequence[Candidate]) -> list[tuple[Candidate, float]]:
        """Each answer once with its cost, the likeliest first."""
        best: dict[tuple[Answer, bool], tuple[Candidate, float]] = {}
        for candidate in candidates:
            cost, answer = -candidate.log_probability, (_answer_of(candidate), candidate.is_cut)
            if self.search.settings.normalize_length:
                cost /= max(candidate.tokens, 1)
            if answer not in best or cost < best[answer][1]:
                best[answer] = candidate, cost
        return sorted(best.values(), key=lambda entry: entry[1])

    def apply(self, state: ProofState, candidate: Candidate) -> Outcome:
        search, answer = self.search, _answer_of(candidate)
        if candidate.is_cut and self._wants_whole_answers:  # One step is whole if Lean takes it.
            search.reject(CUT.kind.value)
            search.result.reasons.setdefault(CUT.kind.value, CUT.message)
            return CUT
        if isinstance(answer, Code) and not self._wants_whole_proofs:
            with search.timed("lean_seconds"):
                answer = self.lean.tactics_in(state, answer.pieces[-1], answer.only_first_tactic)
        pieces = answer.pieces if isinstance(answer, Code) else (answer,)
        if not any(piece.strip() for piece in pieces):
            search.reject(CUT.kind.value if candidate.is_cut else "empty")
            return CUT if candidate.is_cut else Failure(FailureKind.SYNTAX, "the answer has no tactic")
        key = (state.tactics, answer)
        if key not in search.outcomes or key in search.cut_short or self._deserves_longer(search.outcomes[key]):
            found = self._outcome_of(state, key, pieces, candidate.share_of_timeout)
            search.trace.tried[candidate.source] += 1
            search.outcomes[key] = CUT if candidate.is_cut and isinstance(found, Failure) else found
        if isinstance(outcome := search.outcomes[key], Failure):
            search.reject(outcome.kind.value)
            if self._wants_whole_proofs:
                search.result.reasons.setdefault(outcome.kind.value, outcome.message)
        else:
            search.sources.setdefault(outcome.tactics, candidate.source)
        return outcome

    @property
    def _wants_whole_proofs(self) -> bool:
        return self.search.settings.strategy == WHOLE_PROOF

    @property
    def _wants_whole_answers(self) -> bool:
        return self._wants_whole_proofs or self.stage == Stage.WHOLE

    def _outcome_of(self, state: ProofState, tried: Tried, pieces: Sequence[str], share: float) -> Outcome:
        search, result, key = self.search, self.search.result, (tried, self.search.plan.is_tidy)
        full_limit = self.lean.check_timeout if self._wants_whole_answers else share * search.settings.tactic_timeout
        time_left = search.budget.left()
        search.cut_short.discard(tried)
        known = search.shared.outcomes.get(key)
        if known and not self._deserves_longer(known[0]) and known[1] <= time_left:
            search.budget.charge(known[1])  # It would have taken as long alone.
            result.lean_seconds += known[1]
            return known[0]
        with search.loading():
            self.lean.prepare(state, pieces[-1])
        limit, before, faults = min(time_left, full_limit), result.lean_seconds, len(self.lean.machine_faults)
        with search.timed("lean_seconds"):
            outcome = self._run(state, pieces, limit)
        if _is_timeout(outcome) and limit < full_limit:
            search.cut_short.add(tried)
        elif len(self.lean.machine_faults) == faults:
            search.shared.outcomes[key] = outcome, result.lean_seconds - before
        return outcome

    def _deserves_longer(self, outcome: Outcome) -> bool:
        return self.stage == Stage.LEAN_SEARCHES and _is_timeout(outcome)

    def _run(self, state: ProofState, pieces: Sequence[str], limit: float) -> Outcome:
        plan = self.search.plan
        if self._wants_whole_proofs:
            return self.lean.check_answer(self.search.theorem, pieces, limit)
        if plan.is_tidy:
            after = tidy_step(self.lean, state, pieces[0], limit, plan.refuses_warnings)
        else:
            after = self.lean.step(state, pieces[0], limit)
        return self.check(after.tactics) if isinstance(after, ProofState) and not after.goals else after
