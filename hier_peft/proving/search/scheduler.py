"""One theorem's search: its stages and attempts, and what is made of their outcome."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from hier_peft.common.lean_text.goals import Goal
from hier_peft.data.prompts.examples import ProofContext
from hier_peft.lean import Lean, ProofState, Proved, TheoremError
from hier_peft.lean.results import Closed
from hier_peft.lean.sketches import SketchGoal
from hier_peft.lean.theorems import Theorem
from hier_peft.proving.search.pairs import failed_steps, preference_pairs
from hier_peft.proving.search.plan import SearchPlan
from hier_peft.proving.search.result import PROMPT_TOO_LONG, Ending, Result
from hier_peft.proving.search.settings import SAMPLING, WHOLE_PROOF, SearchSettings
from hier_peft.proving.search.strategies import best_first, single_pass, whole_proof
from hier_peft.proving.search.tidy_proofs import as_written, shortened
from hier_peft.proving.search.trials import OutOfTime, SharedWork, Trials
from hier_peft.proving.search.whole_answers import answer_and_repair
from hier_peft.proving.tactics.generator import Generator
from hier_peft.proving.tactics.stages import Stage

_SECONDS_FOR_A_SKETCHS_PART = 30.0
_PLAIN = SearchPlan()
_MESSAGES = {
    Ending.EXHAUSTED: "no state was left to expand",
    Ending.BUDGET: "the budget was used up",
    Ending.TIME: "the time limit was reached",
    Ending.CUT: "every reply was cut at its limit of tokens",
}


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
    plan: SearchPlan = _PLAIN,
) -> Result:
    """`name` is the theorem's name in the run, and seeds it. `informal` is a comment above the statement in prompts.

    `context` is what prompts show of the first state's surroundings, where that is not the start of a theorem. With
    `shared`, the theorem's states stay in Lean, and the caller releases them.

    For a hole or a sketch's goal, a result with a `proof` is not `proved`: the gate sees only the whole.

    A search that the machine disturbed counts only if it found a proof. Otherwise it is made once more, in a new
    process, and then ends as `Ending.MACHINE`.
    """
    try:
        for _ in range(2):
            result, faults = Result(name or theorem.name), len(lean.machine_faults)
            _run(
                Trials(theorem, lean, generator, settings, plan, result, shared or SharedWork(), clock),
                context,
                informal,
            )
            if result.proof or len(lean.machine_faults) == faults:
                return result
        return replace(result, failure=Ending.MACHINE, message=lean.machine_faults[-1])
    finally:
        if shared is None:
            lean.release(theorem)


def _run(trials: Trials, context: ProofContext | None, informal: str) -> None:
    result, shared = trials.result, trials.shared
    try:
        with trials.timed("load_seconds"):
            shared.posed = shared.posed or (
                trials.lean.pose(trials.theorem),
                context or _first_context(trials, informal),
            )
        root, trials.context = shared.posed
        # The limit starts here, or a theorem would pay for being the first to need its imports.
        trials.deadline = trials.clock() + trials.settings.time_limit - trials.plan.seconds_used
        for stage in trials.plan.stages:
            outcome = _stage(trials, stage, root, informal)
            result.counted_seconds = trials.settings.time_limit - (trials.deadline - trials.clock())
            if isinstance(outcome, Closed):
                _record_proof(trials, root, outcome)
                break
    except TheoremError as error:
        result.failure, result.message = Ending.of(error), str(error)
        return
    result.failed = failed_steps(trials, root) if trials.plan.pair_format else []
    if isinstance(outcome, Closed):
        return
    if outcome != Ending.TIME and result.rejected.keys() == {Ending.CUT} and len(trials.reached(root)) == 1:
        outcome = Ending.CUT
    result.failure, result.message, result.closest = outcome, _MESSAGES[outcome], _closest(trials, root)
    if result.was_never_asked:
        result.message = f"every prompt was too long: {result.reasons[PROMPT_TOO_LONG]}"


def _first_context(trials: Trials, informal: str) -> ProofContext:
    posed = trials.lean.statement(trials.theorem, short_header=True)
    # Lean takes a doc comment as a part of the declaration, so extracted steps have it there.
    doc, comment = (informal, "") if informal.startswith("/--") else ("", informal)
    return ProofContext(trials.theorem.name, posed.header + comment, doc + posed.statement, ())


def _stage(trials: Trials, stage: Stage, root: ProofState, informal: str) -> Closed | Ending:
    settings, trials.stage = trials.settings, stage
    trials.reserve = (
        0 if stage.share == 1 else max(trials.deadline - trials.clock() - stage.share * settings.time_limit, 0)
    )
    strategy: Callable[[Trials, ProofState], Closed | Ending] = best_first
    if stage == Stage.WHOLE:
        strategy = partial(answer_and_repair, search_part=partial(_search_part, trials))
    elif stage == Stage.DEEP and settings.strategy in (SAMPLING, WHOLE_PROOF):
        strategy = single_pass if settings.strategy == SAMPLING else partial(whole_proof, informal=informal)
    try:
        for trials.attempt in range(1, (settings.attempts if stage in (Stage.WHOLE, Stage.DEEP) else 1) + 1):
            if isinstance(outcome := strategy(trials, root), Closed):
                return outcome
        trials.time_left()  # the last tactic may have been cut short
    except OutOfTime:
        return Ending.TIME
    return outcome


def _search_part(trials: Trials, goal: SketchGoal) -> Result:
    """By the sources that go step by step, if there are any."""
    if Stage.DEEP not in trials.plan.stages:
        return Result(goal.name)
    stages, scope = tuple(stage for stage in Stage if stage != Stage.WHOLE), trials.scope
    find_scope = (lambda *_: scope) if scope else None
    plan = SearchPlan(stages, find_scope, is_tidy=True, refuses_warnings=trials.plan.refuses_warnings)
    settings = replace(trials.settings, time_limit=min(trials.time_left(), _SECONDS_FOR_A_SKETCHS_PART))
    with trials.timed("lean_seconds"):
        return search(
            goal, trials.lean, trials.generator, settings, clock=trials.clock, context=trials.context, plan=plan
        )


def _record_proof(trials: Trials, root: ProofState, found: Closed) -> None:
    result, lean, timeout = trials.result, trials.lean, trials.settings.tactic_timeout
    paths = [found.tactics[:depth] for depth in range(len(found.tactics) + 1)]
    sources = [trials.sources.get(path, trials.sources[found.tactics]) for path in paths[1:]]
    reached = trials.reached(root)
    states = [] if trials.settings.strategy == WHOLE_PROOF else [reached[path] for path in paths[:-1]]
    if trials.plan.is_tidy and states:
        steps, before = shortened(lean, root, list(zip(found.tactics, sources, strict=True)), timeout)
        end = replace(root, tactics=tuple(tactic for tactic, _ in steps), goals=())
        if before and isinstance(shorter := lean.finish(end), Closed):
            found, sources, states = shorter, [source for _, source in steps], before
        result.written = as_written(lean, states, found.tactics, timeout)
    result.proof, result.sources = list(found.tactics), sources
    if isinstance(found, Proved):
        result.proved, result.source = True, found.source
    result.attempt, result.context, result.states = trials.attempt, trials.context, [state.text for state in states]
    if trials.plan.keeps_contexts:
        result.contexts = [trials.offer(state, lean.facts(state).mentions).text for state in states]
    if trials.plan.pair_format:
        result.pairs = list(preference_pairs(trials, root, states))


def _closest(trials: Trials, root: ProofState) -> ProofState | None:
    """Of the states that were reached, the one with the least left to prove. `False` is short, but no progress."""

    def size(state: ProofState) -> int:
        conclusions = (Goal.read(goal).conclusion for goal in state.goals)
        return sum(len(root.text if conclusion == "False" else conclusion) for conclusion in conclusions)

    reached = [one for one in trials.outcomes.values() if isinstance(one, ProofState) and one.goals != root.goals]
    return min(reached, key=lambda state: (size(state), len(state.tactics)), default=None)
