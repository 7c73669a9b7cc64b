"""Carrying a tactic over from the goal that it was written for to a similar one."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Literal

from hier_peft.common.lean_text.goals import WORD, Goal
from hier_peft.common.lean_text.syntax import mask

# Not a field, as in `x.h`, a constructor, as in `.h`, or a named argument, as in `(h := …)`.
_NAME = re.compile(r"(?<![\w.'!?])(?:(?<!\()|(?![\w']+ :=))[^\W\d][\w'!?]*")
_PART_OF_NAME = re.compile(r"[^\W_]+[?!']*")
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


def by_analogy(tactic: str, old: Goal, new: Goal) -> str:
    """Where the new conclusion has `max` in place of the old one's `min`, `min_comm` becomes `max_comm`."""
    remaining = set(WORD.findall(new.conclusion))
    pairs = (pair for pair in _aligned(old, new, "replace") if pair[0] not in old.names and pair[1] not in new.names)
    counted = Counter(pair for pair in pairs if pair[0] not in remaining and all(word[0].isalpha() for word in pair))
    words = dict(pair for pair, _ in reversed(counted.most_common()))
    return _PART_OF_NAME.sub(lambda part: words.get(part[0], part[0]), tactic) if words else tactic


def _counterparts(old: Goal, new: Goal, wanted: set[str]) -> dict[str, str]:
    """Locals correspond if they stand at the same places of the conclusions, or else if their types are alike."""
    names: dict[str, str] = {}
    for (before, now), _ in Counter(_aligned(old, new, "equal")).most_common():
        if before in old.names and before not in names and now not in names.values():
            names[before] = now
    types = {local.name: WORD.findall(local.type)[:_MAX_WORDS] for local in new.locals}
    for local in old.locals:
        if local.name in names or not wanted - names.keys():
            continue
        declared = [names.get(word, word) for word in WORD.findall(local.type)[:_MAX_WORDS]]
        likeness = {name: _overlap(declared, words) for name, words in types.items() if name not in names.values()}
        if local.name in likeness:
            likeness[local.name] += _LEAST_LIKENESS / 2
        if likeness and likeness[best := max(likeness, key=likeness.__getitem__)] >= _LEAST_LIKENESS:
            names[local.name] = best
    usable = {before: now for before, now in names.items() if _INACCESSIBLE not in now}
    return {**{name: name for name in wanted & new.names}, **usable}


def _aligned(old: Goal, new: Goal, kind: Literal["equal", "replace"]) -> Iterator[tuple[str, str]]:
    """Pairs of words at the same place of both conclusions. Any local equals any other, if a neighbour agrees too."""
    before, now = (WORD.findall(goal.conclusion)[:_MAX_WORDS] for goal in (old, new))
    old_shape = ["" if word in old.names else word for word in before]
    new_shape = ["" if word in new.names else word for word in now]
    for tag, start, stop, new_start, new_stop in SequenceMatcher(None, old_shape, new_shape, False).get_opcodes():
        if tag == kind and stop - start == new_stop - new_start > (kind == "equal"):
            yield from zip(before[start:stop], now[new_start:new_stop], strict=True)


def _overlap(first: list[str], second: list[str]) -> float:
    return 2 * (Counter(first) & Counter(second)).total() / max(len(first) + len(second), 1)
