"""Changes that drop what is no longer needed: a step, an arm, an argument or a lemma of a list."""

import re
from collections.abc import Iterator
from dataclasses import replace

from hier_peft.lean.syntax_tree import TACTIC, TERM, Node
from hier_peft.proving.search.drafts.changes import Change, Rule, rewritten, without_item, without_steps
from hier_peft.proving.search.drafts.draft import Draft, is_chain

_NO_GOALS = re.compile(r"no goals", re.IGNORECASE)
_DOES_NOTHING = re.compile(r"no goals|no progress|never executed|tactic does nothing", re.IGNORECASE)
_MOST_ITEMS = 12
_STEP, _ARM, _ITEM = "drop {}", "drop the arm {}", "drop the argument {}"


def drops_at_fault(draft: Draft) -> Iterator[Change]:
    failing, message = draft.failing, draft.fault.message.partition("\n")[0]
    if draft.unfinished:
        return
    if _NO_GOALS.search(message):
        yield from (replace(change, is_called_for=True) for change in _without_the_rest(failing))
    around = draft.root.covering(draft.fault.start, draft.fault.stop).outwards()
    for part in (one for one in around if one.start > failing.start and one.stop <= failing.stop):
        if part.kind in ("inductionAlt", "matchAlt") and part.parent and len(part.parent.parts) > 1:
            yield without_item(Rule(_ARM, part.text.partition("=>")[0]), part, failing)
        elif part.is_argument or part in items_of(failing):
            yield without_item(Rule(_ITEM, part.text), part, failing)
    is_idle = bool(_DOES_NOTHING.search(message))
    yield from (replace(change, is_called_for=is_idle, is_guess=not is_idle) for change in without_tactic(failing))


def without_tactic(tactic: Node) -> Iterator[Change]:
    rule, chain = Rule(_STEP, tactic.text.partition("\n")[0]), tactic.parent
    if chain and is_chain(chain):
        if tactic is chain.parts[0]:
            yield Change(rule, chain, tactic.start, chain.parts[-1].start, "")
        else:
            yield Change(rule, chain, chain.parts[0].stop, tactic.stop, "")
            yield rewritten(Rule("put `try` before {}", rule.argument), tactic, _tried(tactic, chain))
    elif tactic.role == TACTIC and chain and not chain.role:
        if change := without_steps(rule, tactic, tactic):
            yield change
        elif (outer := _tactic_around(tactic)) and outer.text.startswith(("(", "all_goals", "any_goals", "try")):
            yield from without_tactic(outer)


def without_each_item(tactic: Node) -> Iterator[Change]:
    """A lemma may now loop, or undo another's work."""
    for item in items_of(tactic)[:_MOST_ITEMS]:
        yield without_item(Rule(_ITEM, item.text), item, tactic)


def items_of(tactic: Node) -> list[Node]:
    """What it lists in square brackets or after `at`, and the names that it binds."""
    groups = (one for one in tactic.walk(enters=()) if one.kind == "null" and one.token_before)
    lists = [one for one in groups if one.token_before and one.token_before.text in ("[", "at", "intro", "rename_i")]
    innermost = [one for one in lists if len(one.parts) > 1 or not any(part in lists for part in one.walk(enters=()))]
    return [item for group in innermost for item in group.parts if item.text != ","]


def _without_the_rest(tactic: Node) -> Iterator[Change]:
    """An earlier step now closes the goal."""
    while tactic.parent and is_chain(tactic.parent) and tactic is tactic.parent.parts[0]:
        tactic = tactic.parent
    if sequence := tactic.sequence:
        rule = Rule(
            "drop {} and what follows" if tactic is not sequence.steps[-1] else _STEP, tactic.text.split("\n")[0]
        )
        if change := without_steps(rule, tactic, sequence.steps[-1]):
            yield change
        elif outer := _tactic_around(tactic):
            yield from _without_the_rest(outer)


def _tactic_around(tactic: Node) -> Node | None:
    sequence = tactic.sequence
    return sequence.parent if sequence and sequence.parent and sequence.parent.role not in ("", TERM) else None


def _tried(tactic: Node, chain: Node) -> str:
    """`try` takes in all that follows it."""
    is_last = chain.sequence is not None and b";" not in tactic.data[tactic.stop :].partition(b"\n")[0]
    return f"try {tactic.text}" if is_last else f"(try {tactic.text})"
