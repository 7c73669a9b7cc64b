"""Make a step's prompt fit, giving up first what matters least.

A tactic works on the first goal, so that is kept longest. But the flow loss acts mostly where a later goal begins, and
its first line is enough for a limited pair. So that line outlasts the first goal's earliest locals.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from hier_peft.data.prompts.background import entry_ends
from hier_peft.data.prompts.examples import ProofContext

_FIRST_CONCLUSION = re.compile(r"^(?P<indent> {0,8})(?:(?P<lean>⊢)|====|goal \()", re.MULTILINE)  # or Coq, Isabelle
# A `case` line or a local, but no more of it than a few tokens.
_LATER_GOAL_START = re.compile(r"\n\n *+(?!⊢)\S[^\n]{0,40}[^\s]{0,20}")

Shown = tuple[str, ProofContext | None]
_Stage = tuple[Sequence[int], Callable[[int], Shown]]
"""Places to cut, each of which gives a shorter prompt than the one before, and what is shown after such a cut."""


def shorten(state: str, context: ProofContext | None, fits: Callable[[Shown], bool]) -> Shown | None:
    """As much of a state and its context as `fits`, or None if nothing of the state would."""
    for cuts, shown in _stages(state, context):
        if cuts and fits(shown(cuts[-1])):
            return shown(cuts[bisect_left(cuts, True, hi=len(cuts) - 1, key=lambda cut: fits(shown(cut)))])
    return None


def _stages(state: str, context: ProofContext | None) -> Iterator[_Stage]:
    if context and (background := context.background):
        whole = context
        yield entry_ends(background)[::-1], lambda cut: (state, replace(whole, background=background[:cut].rstrip()))
        context = replace(context, background="")
    least_context = context and replace(context, header="", proof_so_far=context.proof_so_far and ())
    conclusion = _FIRST_CONCLUSION.search(state)
    if conclusion is None:
        yield from _context_stages(state, context)
        yield range(1, len(state)), lambda cut: (state[cut:], least_context)
        return

    first_end = len(state) if (blank := state.find("\n\n", conclusion.start())) < 0 else blank
    first_goal, entry_break = state[:first_end], rf"(?<!\n)\n+{conclusion['indent']}(?=\S)"
    later_start = _LATER_GOAL_START.search(state, first_end) if conclusion["lean"] else None
    breaks = re.compile(entry_break if later_start else "\n\n")
    ends = [found.start() for found in breaks.finditer(state, later_start.end() if later_start else first_end)]
    yield ends[::-1], lambda cut: (state[:cut], context)

    signal = later_start[0] if later_start else ""
    yield from _context_stages(first_goal + signal, context)
    starts = [0, *(found.end() for found in re.compile(entry_break).finditer(state, 0, conclusion.end()))]
    if signal:
        yield starts, lambda cut: (first_goal[cut:] + signal, least_context)
    yield starts, lambda cut: (first_goal[cut:], least_context)
    yield range(first_end - 1, starts[-1], -1), lambda cut: (state[starts[-1] : cut], least_context)


def _context_stages(state: str, context: ProofContext | None) -> Iterator[_Stage]:
    yield [0], lambda _: (state, context)
    if context is not None:
        done = context.proof_so_far
        yield (
            range(len(done or ()) + 1),
            lambda cut: (state, replace(context, header="", proof_so_far=done and done[cut:])),
        )
