"""Changes that put a `sorry` in place of what does not work, for a search to fill."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hier_peft.lean.excerpts import column_of, past_comment
from hier_peft.lean.syntax_tree import SEQUENCE, TACTIC, Node
from hier_peft.proving.search.drafts.changes import Change, Rule, after_step, in_place_of, is_aligned, rewritten
from hier_peft.proving.search.drafts.draft import Draft

_MISSING_ARM = re.compile(r"alternative [`'](\S+)[`'] has not been provided", re.IGNORECASE)
_MOST_BULLETS, _MOST_ENDS = 6, 8
_FROM_THE_STEP = Rule("search from the failing step")


class Cut(NamedTuple):
    """Of its `changes`, the first with which the rest works is searched, for a share of the time that is left."""

    changes: list[Change]
    share: float


def all_cuts(draft: Draft) -> Iterator[Cut]:
    """The smallest first."""
    yield from inner_cuts(draft)
    yield _of_the_whole(draft)


def main_cuts(draft: Draft) -> Iterator[Cut]:
    """For a model, whose answers are dear."""
    if draft.is_located:
        yield _at_the_error(draft)
    yield _of_the_whole(draft)


def inner_cuts(draft: Draft) -> Iterator[Cut]:
    """Those that keep some of the draft."""
    if not draft.is_located:
        return
    terms = [one for one in draft.wrong_terms if (one.is_argument or one.is_value) and one is not draft.root]
    yield Cut([rewritten(Rule("search for a term"), term, "sorry") for term in terms], 0.4)
    yield _at_the_error(draft)
    step = draft.mark_before(draft.unfinished.steps[-1] if draft.unfinished else draft.failing)[0]
    steps = step.sequence.steps if step.sequence else []
    before = steps[: steps.index(step) + bool(draft.unfinished)] if steps else []
    for earlier in dict.fromkeys(before[-1:] + before[:1]):
        yield Cut(_keeping_some(draft, _from(draft, earlier, Rule("search from an earlier step"))), 0.4)


def _of_the_whole(draft: Draft) -> Cut:
    root, rule = draft.root, Rule("search for the whole proof")
    if root.role != SEQUENCE:
        return Cut([in_place_of(rule, root, root, "sorry")], 1.0)
    return Cut(list(_from(draft, root.steps[0], rule))[-1:], 1.0)


def _at_the_error(draft: Draft) -> Cut:
    return Cut(_keeping_some(draft, _changes_at_the_error(draft)), 0.5)


def _keeping_some(draft: Draft, changes: Iterable[Change]) -> list[Change]:
    return [one for one in changes if one.start > draft.root.start or one.stop < draft.root.stop]


def _changes_at_the_error(draft: Draft) -> Iterator[Change]:
    if arm := _missing_arm(draft):
        yield arm
    elif sequence := draft.unfinished:
        mark = draft.mark_after(sequence)
        holes = _holes(mark.goal_count if mark else 0, is_aligned=True)
        yield after_step(Rule("search for the goals that are left"), sequence.steps[-1], holes)
    elif draft.failing.role == TACTIC:
        if draft.failing.sequence is None:
            yield in_place_of(_FROM_THE_STEP, draft.failing, draft.failing, "sorry")
        for step in (one for one in draft.failing.outwards() if one.sequence):
            yield from _from(draft, step, _FROM_THE_STEP)
            if step is draft.mark_before(draft.failing)[0]:
                break


def _from(draft: Draft, first: Node, rule: Rule) -> Iterator[Change]:
    """With several goals, the later steps may be for the other goals, and can stay."""
    assert first.sequence is not None
    steps = first.sequence.steps
    step, mark = draft.mark_before(first)
    count, rest = mark.goal_count if step is first else 0, steps[steps.index(first) :]
    for last in rest[:-1][:_MOST_ENDS] if count != 1 else ():
        yield in_place_of(rule, first, last, "sorry")
    if not count:
        yield in_place_of(rule, first, rest[-1], "sorry")
    yield in_place_of(rule, first, rest[-1], _holes(count, is_aligned(first)))


def _holes(count: int, is_aligned: bool) -> str:
    """For so many goals. 0 stands for a number that is not known."""
    if count == 1:
        return "sorry"
    return "\n".join(["· sorry"] * count) if is_aligned and 0 < count <= _MOST_BULLETS else "all_goals sorry"


def _missing_arm(draft: Draft) -> Change | None:
    missing = _MISSING_ARM.search(draft.fault.message)
    arms = [one for one in draft.failing.walk(enters=()) if one.kind == "inductionAlt"]
    if not (missing and arms):
        return None
    end = past_comment(draft.data, arms[-1].stop)
    text = f"\n{' ' * column_of(draft.data, arms[0].start)}| {missing[1]} => sorry"
    return Change(Rule("add the arm {}", missing[1]), draft.failing, end, end, text, is_called_for=True)
