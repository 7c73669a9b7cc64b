"""Which stages a search goes through, with how much time and how many attempts, and what is made of their outcome.

`prove` runs all stages of a theorem at once. `fill` runs them in rounds, each over all holes, so that an easy hole
never waits for a hard one. Either way, one `Search` has the one budget.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from hier_peft.data.prompts.examples import ProofContext
from hier_peft.lean import Failure, Lean, ProofState, Proved, TheoremError
from hier_peft.lean.drafts import DraftGoal
from hier_peft.lean.results import Closed
from hier_peft.proving.search.budget import OutOfTime
from hier_peft.proving.search.closest import closest_state
from hier_peft.proving.search.goal_by_goal import goal_by_goal
from hier_peft.proving.search.pairs import failed_steps, preference_pairs
from hier_peft.proving.search.plan import SearchPlan
from hier_peft.proving.search.result import NOT_HEARD, PROMPT_TOO_LONG, Ending, Result
from hier_peft.proving.search.settings import BEST_FIRST, SAMPLING, WHOLE_PROOF
from hier_peft.proving.search.shortening import Proof, shortened
from hier_peft.proving.search.state import Check, Search
from hier_peft.proving.search.strategies import best_first, single_pass, whole_proof
from hier_peft.proving.search.tidy_proofs import as_written
from hier_peft.proving.search.trials import Trials
from hier_peft.proving.search.whole_answers import answer_and_repair
from hier_peft.proving.tactics.request import Stage

Round = tuple[Stage, ...]
_ROUNDS = ((Stage.QUICK,), (Stage.LEMMAS,), (Stage.STEPS, Stage.WHOLE, Stage.DEEP))
_SHARES_OF_TIME = {Stage.QUICK: 0.12, Stage.LEMMAS: 0.3}
_MESSAGES = {
    Ending.EXHAUSTED: "no state was left to expand",
    Ending.BUDGET: "the budget was used up",
    Ending.TIME: "the time limit was reached",
    Ending.CUT: "every reply was cut at its limit of tokens",
}


def rounds_of(stages: Sequence[Stage]) -> list[Round]:
    rounds = (tuple(stage for stage in together if stage in stages) for together in _ROUNDS)
    return [one for one in rounds if one]


def prove_theorem(search: Search, lean: Lean) -> Result:
    """All stages, with the gate as the judge."""
    return run(search, lean, partial(lean.check, search.theorem))


def run(search: Search, lean: Lean, check: Check, stages: Round | None = None) -> Result:
    """Go on with the search for one round, or else through all of its stages. Its states stay in Lean.

    A result is `proved` only if `check` is the gate's. With another, it may have a `proof` all the same.

    A round that the machine disturbed counts only if it found a proof. Otherwise it is made once more, in a new
    process, and then ends as `Ending.MACHINE`.
    """
    seconds_before = search.budget.used
    for _ in range(2):
        faults = len(lean.machine_faults)
        with lean.searching():
            _run_stages(search, lean, check, stages or search.plan.stages)
        result, search.scope = search.result, None  # A hole that waits for its next round must not hold the index.
        if result.proof:
            return result
        if len(lean.machine_faults) == faults:
            cause = f"{NOT_HEARD}: {search.unanswered}"
            return replace(result, failure=Ending.SERVER, message=cause) if search.unanswered else result
        search.start_again(seconds_before)
    return replace(result, failure=Ending.MACHINE, message=lean.machine_faults[-1])


def _run_stages(search: Search, lean: Lean, check: Check, stages: Round) -> None:
    result, trace, shared = search.result, search.trace, search.shared
    try:
        with search.loading():
            shared.posed = shared.posed or (lean.pose(search.theorem), _first_context(search, lean))
        root, trace.context = shared.posed
        for stage in stages:
            expansions_before = result.expansions
            limit = None if stage.may_ask_model else search.plan.seconds_without_model
            with search.budget.stage(_SHARES_OF_TIME.get(stage, 1.0), limit):
                trials, outcome = _run_attempts(Trials(search, lean, check, stage, attempt=1), root)
            result.counted_seconds = search.budget.used
            if isinstance(outcome, Closed):
                _record_proof(trials, root, outcome)
                break
    except TheoremError as error:
        result.failure, result.message = Ending.of(error), str(error)
        return
    if search.plan.pair_format:
        trace.failed = failed_steps(search, root)
    if not isinstance(outcome, Closed):
        _record_failure(search, root, outcome)
        if stage.may_ask_model and stage != search.plan.stages[0] and result.expansions == expansions_before:
            result.message = "the time limit was reached before the model's turn"


def _first_context(search: Search, lean: Lean) -> ProofContext:
    if search.surroundings:
        return search.surroundings
    posed, informal = lean.statement(search.theorem, short_header=True), search.informal
    # Lean takes a doc comment as a part of the declaration, so extracted steps have it there.
    doc, comment = (informal, "") if informal.startswith("/--") else ("", informal)
    return ProofContext(search.theorem.name, posed.header + comment, doc + posed.statement, ())


def _run_attempts(first: Trials, root: ProofState) -> tuple[Trials, Closed | Ending]:
    """Those of one stage. Returns the last with its outcome."""
    is_automation = first.search.plan.has_automation and not first.stage.may_ask_model
    attempts = 1 if is_automation else first.search.settings.attempts
    try:
        for attempt in range(1, attempts + 1):
            trials = replace(first, attempt=attempt)
            if isinstance(outcome := _strategy_of(trials)(trials, root), Closed):
                return trials, outcome
        first.search.budget.left()  # The last tactic may have been cut short.
    except OutOfTime:
        return trials, Ending.TIME
    return trials, outcome


def _strategy_of(trials: Trials) -> Callable[[Trials, ProofState], Closed | Ending]:
    if trials.stage == Stage.WHOLE:
        return partial(answer_and_repair, search_part=partial(_search_part, trials))
    has_automation, strategy = trials.search.plan.has_automation, trials.search.settings.strategy
    if has_automation and (trials.stage != Stage.DEEP or strategy == BEST_FIRST):
        return goal_by_goal
    return {BEST_FIRST: best_first, SAMPLING: single_pass, WHOLE_PROOF: whole_proof}[strategy]


def _search_part(trials: Trials, goal: DraftGoal, seconds: float) -> Search:
    """By the sources that go step by step, if there are any."""
    whole, scope = trials.search, trials.search.scope
    stages = tuple(stage for stage in whole.plan.stages if stage != Stage.WHOLE)
    find_scope = (lambda *_: scope) if scope else None
    plan = SearchPlan(stages, find_scope, is_tidy=True, refuses_warnings=whole.plan.refuses_warnings)
    settings = replace(whole.settings, time_limit=seconds)
    context = whole.trace.context
    part = Search(
        goal,
        whole.generator,
        settings,
        plan,
        surroundings=context,
        avoided=whole.avoided,
        hints=whole.hints,
        clock=whole.clock,
    )
    if stages:
        run(part, trials.lean, Closed)
    return part


def _record_proof(trials: Trials, root: ProofState, found: Closed) -> None:
    search, lean = trials.search, trials.lean
    result, trace, timeout = search.result, search.trace, search.settings.tactic_timeout
    paths = [found.tactics[:depth] for depth in range(len(found.tactics) + 1)]
    sources = [search.sources.get(path, search.sources[found.tactics]) for path in paths[1:]]
    reached = search.reached(root)
    states = [] if search.settings.strategy == WHOLE_PROOF else [reached[path] for path in paths[:-1]]
    if search.plan.is_tidy and states:
        outcomes = search.shared.outcomes.values()
        seconds = [spent for one, spent in outcomes if not isinstance(one, Failure) and one.tactics in paths]
        proof = Proof(found, sources, states)
        found, sources, states = shortened(lean, proof, trials.check, max(seconds, default=0.0), timeout)
        trace.written = as_written(lean, states, found.tactics, timeout)
    result.proof, result.sources, result.attempt = list(found.tactics), sources, trials.attempt
    result.failure = result.message = trace.closest = None
    if isinstance(found, Proved):
        result.proved, result.source = True, found.source
    trace.states = [state.text for state in states]
    if search.plan.keeps_contexts:
        trace.contexts = [trials.offer(state, lean.facts(state).mentions).text for state in states]
    if search.plan.pair_format:
        trace.pairs = list(preference_pairs(search, root, states))


def _record_failure(search: Search, root: ProofState, ending: Ending) -> None:
    result = search.result
    if ending != Ending.TIME and result.rejected.keys() == {Ending.CUT} and len(search.reached(root)) == 1:
        ending = Ending.CUT
    result.failure, result.message = ending, _MESSAGES[ending]
    search.trace.closest, search.trace.is_progress = closest_state(search.reached(root))
    if (facts := search.facts.get(())) and (unknown := [one for one in search.hints if one not in facts.hints]):
        result.message += f"; the hint `{unknown[0]}` names nothing that is in scope"
    if result.was_never_asked:
        result.message = f"every prompt was too long: {result.reasons[PROMPT_TOO_LONG]}"
