"""What a search has tried in vain, as training data: the failed steps, and preference pairs in TRL's format."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from hier_peft.data.prompts.questions import Code
from hier_peft.lean import Failure, ProofState, Proved
from hier_peft.lean.results import FailureKind
from hier_peft.proving.search.trials import Answer, Trials
from hier_peft.proving.tactics.generator import Request

# A step that met a limit, or that we do not allow, may well be right.
_REJECTIONS = (FailureKind.SYNTAX, FailureKind.ERROR, FailureKind.UNSOUND, FailureKind.OTHER_STATEMENT)


def failed_steps(trials: Trials, root: ProofState) -> list[dict[str, Any]]:
    return [
        {"state": state.text, "tactic": _text(answer), "failure": failure.kind.value, "message": failure.message}
        for state, answer, failure in _failures(trials, root)
    ]


def preference_pairs(trials: Trials, root: ProofState, states: Sequence[ProofState]) -> Iterator[dict[str, Any]]:
    """For a search that has found a proof. `states` are those before its steps, and none if it was written whole."""
    prompt_format, result = trials.plan.pair_format, trials.result
    assert prompt_format is not None
    rejected: dict[tuple[str, ...], dict[Answer, None]] = {}
    for state, answer, failure in _failures(trials, root):
        if failure.kind in _REJECTIONS:
            rejected.setdefault(state.goals, {})[answer] = None
    chosen: Sequence[Answer] = result.proof
    if not states:
        chosen = [answer for (_, answer), outcome in trials.outcomes.items() if isinstance(outcome, Proved)][:1]
    for step, (state, better) in enumerate(zip(states or [root], chosen, strict=True)):
        background = result.contexts[step] if result.contexts else None
        context = replace(trials.context_at(state), background=background)
        text, first_state = (state.text, "") if states else (trials.statement, root.text)
        question = Request(text, 1, 0, trials.settings, context, first_state).question(prompt_format)
        worse = [answer for answer in rejected.get(state.goals, ()) if answer != better]
        if question.ends_early:  # After one step, it would teach the model to end the proof there.
            better = "\n".join(result.proof[step:])
        yield from (question.pair(better, answer) for answer in worse)


def _failures(trials: Trials, root: ProofState) -> Iterator[tuple[ProofState, Answer, Failure]]:
    reached = trials.reached(root)
    for (path, answer), outcome in trials.outcomes.items():
        if isinstance(outcome, Failure) and path in reached:
            yield reached[path], answer, outcome


def _text(answer: Answer) -> str:
    return "\n".join(answer.pieces) if isinstance(answer, Code) else answer
