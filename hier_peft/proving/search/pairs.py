"""What a search has tried in vain, as training data: the failed steps, and preference pairs in TRL's format."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from hier_peft.data.prompts.questions import Code
from hier_peft.lean import Failure, ProofState, Proved
from hier_peft.lean.results import FailureKind
from hier_peft.proving.search.state import Answer, Search
from hier_peft.proving.tactics.request import Request

# A step that met a limit, or that we do not allow, may well be right.
_REJECTIONS = (FailureKind.SYNTAX, FailureKind.ERROR, FailureKind.UNSOUND, FailureKind.OTHER_STATEMENT)


def failed_steps(search: Search, root: ProofState) -> list[dict[str, Any]]:
    return [
        {"state": state.text, "tactic": _text(answer), "failure": failure.kind.value, "message": failure.message}
        for state, answer, failure in _failures(search, root)
    ]


def preference_pairs(search: Search, root: ProofState, states: Sequence[ProofState]) -> Iterator[dict[str, Any]]:
    """For a search that has found a proof. `states` are those before its steps, and none if it was written whole."""
    prompt_format, result = search.plan.pair_format, search.result
    assert prompt_format is not None
    rejected: dict[tuple[str, ...], dict[Answer, None]] = {}
    for state, answer, failure in _failures(search, root):
        if failure.kind in _REJECTIONS:
            rejected.setdefault(state.goals, {})[answer] = None
    chosen: Sequence[Answer] = result.proof
    if not states:
        chosen = [answer for (_, answer), outcome in search.outcomes.items() if isinstance(outcome, Proved)][:1]
    for step, (state, better) in enumerate(zip(states or [root], chosen, strict=True)):
        background = search.trace.contexts[step] if search.trace.contexts else None
        context = replace(search.context_at(state), background=background)
        text, first_state = (state.text, "") if states else (search.statement, root.text)
        question = Request(text, 1, 0, search.settings, context, first_state).question(prompt_format)
        worse = [answer for answer in rejected.get(state.goals, ()) if answer != better]
        if question.ends_early:  # After one step, it would teach the model to end the proof there.
            better = "\n".join(result.proof[step:])
        yield from (question.pair(better, answer) for answer in worse)


def _failures(search: Search, root: ProofState) -> Iterator[tuple[ProofState, Answer, Failure]]:
    reached = search.reached(root)
    for (path, answer), outcome in search.outcomes.items():
        if isinstance(outcome, Failure) and path in reached:
            yield reached[path], answer, outcome


def _text(answer: Answer) -> str:
    return "\n".join(answer.pieces) if isinstance(answer, Code) else answer
