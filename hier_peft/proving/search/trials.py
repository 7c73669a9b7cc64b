"""What every strategy does in one attempt: ask for candidates, and run them in Lean."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hier_peft.common.files import digest
from hier_peft.data.prompts.questions import Code
from hier_peft.lean import Failure, Lean, ProofState
from hier_peft.lean.facts import Fit
from hier_peft.lean.index.scope import Offer
from hier_peft.lean.questions import fits_of, index_theorems, likely_lemmas
from hier_peft.lean.results import CUT, FailureKind
from hier_peft.proving.search.result import PROMPT_TOO_LONG
from hier_peft.proving.search.settings import WHOLE_PROOF
from hier_peft.proving.search.state import Answer, Check, Outcome, Search, Tried
from hier_peft.proving.search.tidy_proofs import tidy_step
from hier_peft.proving.tactics.request import (
    Candidate,
    NoAnswerError,
    PromptTooLongError,
    Request,
    ServerError,
    Situation,
    Stage,
)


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
        steps: tuple[str, ...] | None = None,
    ) -> Sequence[Candidate]:
        """Tactics for the state; or, with a `statement`, whole proofs of that. `Situation` explains the rest."""
        search, result = self.search, self.search.result
        search.budget.left()
        search.statement = statement
        search.trace.expanded.add(state.text)
        result.most_goals = max(result.most_goals, len(state.goals))
        seed = int(digest(search.settings.seed, result.name, self.attempt, position), 16) % 2**31
        situation = self._with_findings(
            Situation(self.stage, state.tactics if steps is None else steps, failures, search.broken), state
        )
        context = search.context_at(state)
        if situation.offer:
            context = replace(context, background=situation.offer.text)
        text, first_state = (statement, state.text) if statement else (state.text, "")
        waits: list[float] = []
        request = Request(
            text, count, seed, search.settings, context, first_state, "", self.lean.is_late, waits.append, situation
        )
        before = result.model_seconds
        try:
            if search.plan.lost_servers and self.stage.may_ask_model:
                raise NoAnswerError(search.plan.lost_servers[0])
            with search.timed("model_seconds"):
                answers = search.generator.generate(request)
            result.cut_replies += sum(answer.is_cut for answer in answers)
            return answers
        except PromptTooLongError as error:
            search.reject(PROMPT_TOO_LONG)
            result.reasons.setdefault(PROMPT_TOO_LONG, str(error))
            if search.plan.is_to_help and self.stage == Stage.WHOLE:
                search.unanswered = f"the prompt is too long: {error}"
            return []
        except ServerError as error:
            if not isinstance(error, NoAnswerError):
                if not search.plan.is_to_help:
                    raise
                search.plan.lost_servers.append(str(error))
            search.unanswered = str(error)
            return []
        finally:
            search.budget.refund(min(sum(waits), result.model_seconds - before))

    def _with_findings(self, situation: Situation, state: ProofState) -> Situation:
        search = self.search
        if not search.plan.find_scope:
            return situation
        if state.tactics not in search.facts:
            with search.timed("lean_seconds"):
                search.facts[state.tactics] = self.lean.facts(state, search.hints)
        situation = replace(situation, facts=(facts := search.facts[state.tactics]))
        if self.stage == Stage.QUICK:
            return situation
        offer = self.offer(state, facts.mentions)
        if self.stage.may_ask_model and not offer.is_whole:  # Automation has its own lemmas from Lean.
            with search.loading():
                offer = offer.with_lemmas(likely_lemmas(self.lean, state, facts.mentions))
        return replace(situation, offer=offer, fits=self._fits(state) if search.plan.has_automation else ())

    def _fits(self, state: ProofState) -> tuple[Fit, ...]:
        search = self.search
        if state.tactics not in search.fits:
            with search.loading():
                index_theorems(self.lean, state)
            with search.timed("lean_seconds"):
                search.fits[state.tactics] = fits_of(self.lean, state, search.hints)
        return tuple(fit for fit in search.fits[state.tactics] if fit.declaration not in search.avoided)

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
        limit = candidate.share_of_timeout * search.settings.tactic_timeout
        limit = self.lean.check_timeout if self._wants_whole_answers else limit
        if key not in search.outcomes or search.timed_out.get(key, limit) < limit:
            found = self._outcome_of(state, key, pieces, limit)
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

    def _outcome_of(self, state: ProofState, tried: Tried, pieces: Sequence[str], full_limit: float) -> Outcome:
        search, result, key = self.search, self.search.result, (tried, self.search.plan.is_tidy, full_limit)
        time_left = search.budget.left()
        limit = min(time_left, full_limit)
        known = search.shared.outcomes.get(key)
        if known and known[1] <= time_left:
            outcome, seconds = known
            search.budget.charge(seconds)  # It would have taken as long alone.
            result.lean_seconds += seconds
        else:
            with search.loading():
                self.lean.prepare(state, pieces[-1])
            before, faults = result.lean_seconds, len(self.lean.machine_faults)
            with search.timed("lean_seconds"):
                outcome = self._run(state, pieces, limit)
            is_cut_short = _is_timeout(outcome) and limit < full_limit
            if not is_cut_short and len(self.lean.machine_faults) == faults:
                search.shared.outcomes[key] = outcome, result.lean_seconds - before
        search.timed_out.pop(tried, None)
        if _is_timeout(outcome):
            search.timed_out[tried] = limit
        return outcome

    def _run(self, state: ProofState, pieces: Sequence[str], limit: float) -> Outcome:
        plan = self.search.plan
        if self._wants_whole_proofs:
            return self.lean.check_answer(self.search.theorem, pieces, limit)
        if plan.is_tidy:
            after = tidy_step(self.lean, state, pieces[0], limit, plan.refuses_warnings)
        else:
            after = self.lean.step(state, pieces[0], limit)
        return self.check(after.tactics) if isinstance(after, ProofState) and not after.goals else after
