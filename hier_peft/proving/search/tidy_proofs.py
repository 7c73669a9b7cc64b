"""Making what a search has found fit for review: no tactic that searches, and each goal's proof in its place."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from hier_peft.common.lean_text.proofs import outside_brackets, structured
from hier_peft.lean import Failure, Lean, ProofState
from hier_peft.lean.results import FailureKind, Remark

_SUGGESTION = re.compile(r"\n\s*\[apply\] |\n• ")
_PROSE = re.compile(r"\n[ \t]*\n(?s:.*)|(?:\s+-- .*)+\Z")
"""What may follow a suggestion's tactics: another paragraph, or a comment."""


def tidy_step(
    lean: Lean, state: ProofState, tactic: str, timeout: float, refuses_warnings: bool
) -> ProofState | Failure:
    """In place of a step that makes a suggestion, what it suggests is run. An argument that draws a warning goes.

    A step that still warns or suggests is taken as it is, as any search would take it, unless warnings are refused.
    """
    after = lean.step(state, tactic, timeout)
    if isinstance(after, Failure) or is_quiet(after) or after.goals == state.goals:
        return after  # A search that fails may suggest how far it got.
    if any(map(_suggested, after.remarks)):
        reason = "what it suggests does not work as written"
        for text in _as_found(after.tactics[-1], after.remarks):
            found = lean.step(state, text, timeout)
            if isinstance(found, ProofState) and is_quiet(found) and len(found.goals) <= len(after.goals):
                return found
    elif (fewer := _without_warned_arguments(after.tactics[-1], after.remarks)) != after.tactics[-1] and (
        found := tidy_step(lean, state, fewer, timeout, refuses_warnings)
    ):
        return found
    else:
        reason = next(remark.text for remark in after.remarks if remark.is_warning)
    return Failure(FailureKind.REFUSED, reason) if refuses_warnings else after


def is_quiet(state: ProofState) -> bool:
    return not any(one.is_warning or _suggested(one) for one in state.remarks)


def _without_warned_arguments(tactic: str, remarks: Sequence[Remark]) -> str:
    """Such as a lemma that `grind` has anyway."""
    data = tactic.encode()
    for start, stop in sorted({remark.range for remark in remarks if remark.is_warning}, reverse=True):
        before, after = data[:start], data[stop:]
        if before.endswith(b", ") and after.startswith((b",", b"]")):
            data = before.removesuffix(b", ") + after
        elif before.endswith(b"[") and after.startswith(b", "):
            data = before + after.removeprefix(b", ")
        elif before.endswith(b" [") and after.startswith(b"]"):
            data = before.removesuffix(b" [") + after.removeprefix(b"]")
    return data.decode(errors="replace")


def _suggested(remark: Remark) -> list[str]:
    if remark.is_warning or not remark.text.startswith(("Try this:", "Try these:")):
        return []
    texts = _SUGGESTION.split(remark.text)[1:] or [remark.text.partition(":")[2]]
    lines = (_PROSE.sub("", text.strip()).partition("\n") for text in texts)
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


def as_written(lean: Lean, states: Sequence[ProofState], tactics: Sequence[str], timeout: float) -> list[str]:
    """With arms and bullets, if it works so."""
    written = structured(tactics, [len(state.goals) for state in states])
    if written == list(tactics):
        return written
    after = lean.step(states[0], "\n".join(written), timeout * len(tactics))
    return written if isinstance(after, ProofState) and not after.goals else list(tactics)
