"""Carrying a tactic over from the goal that it was written for to a similar one."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher

from hier_peft.lean_text.goals import WORD, Goal
from hier_peft.lean_text.syntax import mask

# Not a field, as in `x.h`, a constructor, as in `.h`, or a named argument, as in `(h := …)`.
_NAME = re.compile(r"(?<![\w.'!?])(?:(?<!\()|(?![\w']+ :=))[^\W\d][\w'!?]*")
_INACCESSIBLE = "✝"
_MAX_WORDS = 200
"""Aligning takes quadratic time."""
_LEAST_LIKENESS = 0.5


def carried_over(tactic: str, old: Goal, new: Goal) -> str | None:
    """The tactic with the old goal's locals named as in the new one. None if it needs one that has no counterpart."""
    used = [found for found in _NAME.finditer(mask(tactic)) if found[0] in old.names]
    names = _counterparts(old, new, {found[0] for found in used}) if used else {}
    for found in reversed(used):
        if (name := names.get(found[0])) is None:
            return None
        tactic = tactic[: found.start()] + name + tactic[found.end() :]
    return tactic


def _counterparts(old: Goal, new: Goal, wanted: set[str]) -> dict[str, str]:
    """Locals correspond if they stand at the same places of the conclusions, or else if their types are alike."""
    names: dict[str, str] = {}
    for (before, now), _ in Counter(_aligned(old, new)).most_common():
        if before not in names and now not in names.values():
            names[before] = now
    types = {local.name: WORD.findall(local.type)[:_MAX_WORDS] for local in new.locals}
    for local in old.locals:
        if local.name in names or not wanted - names.keys():
            continue
        declared = [names.get(word, word) for word in WORD.findall(local.type)[:_MAX_WORDS]]
        likeness = {
            name: _overlap(declared, words) + _LEAST_LIKENESS / 2 * (name == local.name)
            for name, words in types.items()
            if name not in names.values()
        }
        if likeness and likeness[best := max(likeness, key=likeness.__getitem__)] >= _LEAST_LIKENESS:
            names[local.name] = best
    usable: Mapping[str, str] = {before: now for before, now in names.items() if _INACCESSIBLE not in now}
    return {**{name: name for name in wanted & new.names}, **usable}


def _aligned(old: Goal, new: Goal) -> Iterator[tuple[str, str]]:
    before, now = (WORD.findall(goal.conclusion)[:_MAX_WORDS] for goal in (old, new))
    old_shape = ["" if word in old.names else word for word in before]
    new_shape = ["" if word in new.names else word for word in now]
    for first, second, size in SequenceMatcher(None, old_shape, new_shape, autojunk=False).get_matching_blocks():
        pairs = zip(before[first : first + size], now[second : second + size], strict=True)
        yield from (pair for pair in pairs if size > 1 and pair[0] in old.names)


def _overlap(first: list[str], second: list[str]) -> float:
    return 2 * (Counter(first) & Counter(second)).total() / max(len(first) + len(second), 1)
