"""Making what a search has found fit for review: no tactic that searches, and nothing that is not needed."""

import re
import textwrap
import time
from collections.abc import Iterator, Sequence
from itertools import pairwise

from hier_peft.common.lean_text.proofs import outside_brackets, structured
from hier_peft.common.lean_text.syntax import COMMENT, mask
from hier_peft.lean import Failure, Lean, ProofState
from hier_peft.lean.results import FailureKind, Remark

Steps = list[tuple[str, str]]
"""Tactics, each with its source."""

_SECONDS_TO_SHORTEN = 15.0
_SUGGESTION = re.compile(r"\n\s*\[apply\] |\n• ")
_TAKES_LIST = re.compile(r"\b(?:simp\w*|grind|norm_num|field_simp|n?linarith)\b[^\[\n;<]*?(?P<list> \[)")
_OPTIONAL = re.compile(r" \+\w+| generalizing(?: [\w']+)+(?= <;>|$)|(?<=[\[ ])[A-Z]\w*\.(?=[\w.'?!]+(?:[,\]]|$))")
"""A flag, the variables to generalize, and a lemma's namespace."""


def tidy_step(
    lean: Lean, state: ProofState, tactic: str, timeout: float, refuses_warnings: bool
) -> ProofState | Failure:
    """In place of a step that makes a suggestion, what it suggests is run.

    A step that still warns or suggests is taken as it is, as any search would take it, unless warnings are refused.
    """
    after = lean.step(state, tactic, timeout)
    if isinstance(after, Failure) or _is_quiet(after):
        return after
    if any(map(_suggested, after.remarks)):
        reason = "what it suggests does not work as written"
        for text in _as_found(after.tactics[-1], after.remarks):
            found = lean.step(state, text, timeout)
            if isinstance(found, ProofState) and _is_quiet(found) and len(found.goals) <= len(after.goals):
                return found
    else:
        reason = next(remark.text for remark in after.remarks if remark.is_warning)
    return Failure(FailureKind.REFUSED, reason) if refuses_warnings else after


def _is_quiet(state: ProofState) -> bool:
    return not any(one.is_warning or _suggested(one) for one in state.remarks)


def _suggested(remark: Remark) -> list[str]:
    if remark.is_warning or not remark.text.startswith(("Try this:", "Try these:")):
        return []
    texts = _SUGGESTION.split(remark.text)[1:] or [remark.text.partition(":")[2]]
    lines = (text.strip().partition("\n") for text in texts)
    return [
        f"{first}\n{textwrap.indent(textwrap.dedent(rest), _hanging(first, rest))}".rstrip() for first, _, rest in lines
    ]


def _hanging(first: str, rest: str) -> str:
    """A message indents a suggestion's later lines by two more than they are."""
    return " " * max(min((len(line) - len(line.lstrip()) for line in rest.splitlines() if line), default=0) - 2, 0)


def _as_found(tactic: str, remarks: Sequence[Remark]) -> Iterator[str]:
    """With each searching part's first suggestion, then with its second, and so on; and last without the `?`."""
    by_range: dict[tuple[int, int], list[list[str]]] = {}
    for remark in filter(_suggested, remarks):
        by_range.setdefault(remark.range, []).append(_suggested(remark))
    for choice in range(max(len(texts) for runs in by_range.values() for texts in runs)):
        data = tactic.encode()
        for (start, stop), runs in sorted(by_range.items(), reverse=True):
            texts = list(dict.fromkeys(texts[min(choice, len(texts) - 1)] for texts in runs))
            # Lean may point at the keyword alone, where it means the tactic with its arguments.
            rest = data[stop:].decode(errors="replace")
            stop += len(rest[: next(outside_brackets(rest, r"\n| <;>|;| \|"), len(rest))].rstrip(")").encode())
            text = texts[0] if len(texts) == 1 else f"first | {' | '.join(f'({one}; done)' for one in texts)}"
            column = len(data[:start].decode(errors="replace").rpartition("\n")[2])
            data = data[:start] + text.replace("\n", "\n" + " " * column).encode() + data[stop:]
        yield data.decode(errors="replace")
    yield re.sub(r"\b(simp\w*|grind|aesop)\?", r"\1", tactic)


def shortened(lean: Lean, root: ProofState, steps: Steps, timeout: float) -> tuple[Steps, list[ProofState]]:
    """The proof without each step and argument that it can do without, and the state before each step."""
    known: dict[tuple[str, ...], ProofState | Failure] = {(): root}
    deadline = time.monotonic() + _SECONDS_TO_SHORTEN

    def states_of(trial: Steps) -> list[ProofState] | None:
        states, tactics = [root], tuple(tactic for tactic, _ in trial)
        for count, tactic in enumerate(tactics, 1):
            if (path := tactics[:count]) not in known:
                known[path] = lean.step(states[-1], tactic, timeout)
            after = known[path]
            if isinstance(after, Failure) or not _is_quiet(after) or not states[-1].goals:
                return None
            states.append(after)
        return None if states[-1].goals else states[:-1]

    states, tried = None, 0
    # A trial that has failed seldom works after another has, so the list is gone through about once.
    while time.monotonic() < deadline and (trial := next(iter(list(_shorter(steps))[tried:]), None)):
        if shorter_states := states_of(trial):
            steps, states, tried = trial, shorter_states, 0 if len(trial) != len(steps) else tried
        else:
            tried += 1
    return steps, states or []


def _shorter(steps: Steps) -> Iterator[Steps]:
    for at, (tactic, source) in enumerate(steps):
        variants: list[list[str]] = [[]] if steps[1:] else []
        variants += _simpler(tactic) if COMMENT not in mask(tactic) else ()
        yield from ([*steps[:at], *((text, source) for text in texts), *steps[at + 1 :]] for texts in variants)


def _simpler(tactic: str) -> Iterator[list[str]]:
    if "\n" not in tactic:
        for at in outside_brackets(tactic, " <;> "):
            first, rest = tactic[:at], tactic[at + len(" <;> ") :]
            yield from ([rest], [first], [first, rest])
    for found in _TAKES_LIST.finditer(mask(tactic)):
        start, inside = found.end(), tactic[found.end() :]
        length = next(
            (
                at
                for at in range(len(inside))
                if inside[at] == "]" and inside.count("[", 0, at) == inside.count("]", 0, at)
            ),
            0,
        )
        commas = [-1, *outside_brackets(inside[:length], ","), length]
        items = [inside[before + 1 : after].strip() for before, after in pairwise(commas)]
        for kept in [[], *([*items[:at], *items[at + 1 :]] for at in range(len(items)) if items[1:])] if length else ():
            listed = f" [{', '.join(kept)}]" if kept else ""
            yield [tactic[: start - 2] + listed + inside[length + 1 :]]
    for found in _OPTIONAL.finditer(mask(tactic)):
        yield [tactic[: found.start()] + tactic[found.end() :]]


def as_written(lean: Lean, states: Sequence[ProofState], tactics: Sequence[str], timeout: float) -> list[str]:
    """With arms and bullets, if it works so."""
    written = structured(tactics, [len(state.goals) for state in states])
    if written == list(tactics):
        return written
    after = lean.step(states[0], "\n".join(written), timeout * len(tactics))
    return written if isinstance(after, ProofState) and not after.goals else list(tactics)
