"""Making a proof as short as a reviewer wants it. These are only proposals, of which Lean runs each."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from hier_peft.common.lean_text.proofs import one_for_all, outside_brackets
from hier_peft.common.lean_text.syntax import COMMENT, mask
from hier_peft.lean import Failure, Lean, ProofState, TheoremError
from hier_peft.lean.results import Closed
from hier_peft.lean.theorems import Theorem
from hier_peft.proving.search.state import Check
from hier_peft.proving.search.tidy_proofs import is_quiet

_SECONDS_TO_SHORTEN = 10.0
_TAKES_LIST = re.compile(r"\b(?:simp\w*|grind|solve_by_elim|norm_num|field_simp|n?linarith)\b[^\[\n;<]*? \[")
_OPTIONAL = re.compile(
    r"""\ \+\w+  # A flag
    | \ generalizing(?:\ [\w']+)+(?=\ <;>|$)
    | \ at\ \*$
    | \Arename_i\ .*\n
    | (?:open\ [\w.]+|set_option\ \S+\ \w+)\ in\ (?!\n)
    | (?<![\w.'])[A-Z]\w*\.(?=[^\W\d])  # A namespace""",
    re.VERBOSE,
)
_UNFOLDS = re.compile(r"unfold ([\w.']+)")
_SIMPLIFIES = re.compile(r"\b(?:simp|grind|unfold)")
_NAMED_ARMS = re.compile(r" with\s+\|.*", re.DOTALL)
_ONLY_BLANKS = re.compile(r"exact ([^\s()]+)(?: _){2,}$")
_ALTERNATIVE = re.compile(r"\((.*); done\)")


class SourcedTactic(NamedTuple):
    tactic: str
    source: str


class Proof(NamedTuple):
    closed: Closed
    sources: list[str]
    states: list[ProofState]
    """Before each step."""


def shortened(lean: Lean, found: Proof, check: Check, slowest: float, timeout: float) -> Proof:
    """The shortest proof that passes `check`. `slowest` is the time that the found one's slowest step took."""
    limit = min(0.4 + 2 * slowest, timeout)  # Nobody wants a shorter proof that is much slower.
    for check_of_trials in (Closed, check):  # It may be slow, and seldom rejects one.
        steps = _Shortening(lean, found, check_of_trials, limit).run()
        if (tactics := tuple(step.tactic for step in steps)) == found.closed.tactics:
            break
        states = _states_before(lean, found.states[0], tactics, timeout)
        if states and isinstance(closed := check(tactics), Closed):
            return Proof(closed, [step.source for step in steps], states)
    return found


def _states_before(lean: Lean, root: ProofState, tactics: Sequence[str], timeout: float) -> list[ProofState]:
    """Empty unless they are a proof. In the trials, states that print alike have stood for each other."""
    states = [root]
    for tactic in tactics:
        if isinstance(after := lean.step(states[-1], tactic, timeout), Failure):
            return []
        states.append(after)
    return [] if states[-1].goals else states[:-1]


def proof_of_all(lean: Lean, goals: Sequence[Theorem], proofs: Sequence[list[str]], timeout: float) -> list[str]:
    """For a hole with several goals, from a proof of each: one of those if it does for all."""

    def closes(goal: Theorem, proof: list[str]) -> bool:
        with suppress(TheoremError):
            after = lean.step(lean.pose(goal), "\n".join(proof), timeout)
            return isinstance(after, ProofState) and not after.goals and is_quiet(after)
        return False

    for proof in sorted(proofs, key=len):
        if all(own == proof or closes(goal, proof) for goal, own in zip(goals, proofs, strict=True)):
            return proof
    return one_for_all(proofs)


class _Shortening:
    def __init__(self, lean: Lean, found: Proof, check: Check, limit: float) -> None:
        self._lean, self._root, self._check, self._limit = lean, found.states[0], check, limit
        self._deadline = lean.clock() + _SECONDS_TO_SHORTEN
        self._steps = list(map(SourcedTactic, found.closed.tactics, found.sources))
        states = [*found.states, replace(self._root, tactics=found.closed.tactics, goals=())]
        self._goal_counts = [len(state.goals) for state in states]
        """Before each step, and after the last."""
        self._outcomes: dict[tuple[tuple[str, ...], str], ProofState | Failure] = {
            (before.goals, after.tactics[-1]): after for before, after in pairwise(states)
        }

    def run(self) -> list[SourcedTactic]:
        self._join_steps()
        for at in range(len(self._steps)):
            self._simplify(at)
        self._join_steps()
        return self._steps

    def _take(self, steps: list[SourcedTactic]) -> bool:
        """Whether they are a proof, which is then the one to shorten."""
        if self._lean.clock() > self._deadline:
            return False
        states = [self._root]
        for tactic, _ in steps:
            if not states[-1].goals:
                return False
            if (key := (states[-1].goals, tactic)) not in self._outcomes:
                self._outcomes[key] = self._lean.step(states[-1], tactic, self._limit)
            if isinstance(after := self._outcomes[key], Failure) or not is_quiet(after):
                return False
            states.append(after)
        if states[-1].goals or not self._check(tuple(step.tactic for step in steps)):
            return False
        self._steps, self._goal_counts = steps, [len(state.goals) for state in states]
        return True

    def _join_steps(self) -> None:
        """From the last step to the first, so that arms are as short as they get when they are compared."""
        for at in reversed(range(len(self._steps))):
            while True:
                end, arms = self._end_of(at), self._arms_of(at)
                before, after = self._steps[:at], self._steps[end:]
                if not any(self._take([*before, *fewer, *after]) for fewer in _fewer_steps(self._steps[at], arms)):
                    break

    def _end_of(self, at: int) -> int:
        """Of the proof of the goal that this step is run on."""
        counts = self._goal_counts
        return next(later for later in range(at + 1, len(counts)) if counts[later] < counts[at])

    def _arms_of(self, at: int) -> list[list[SourcedTactic]]:
        """The proofs of the goals that this step leaves."""
        starts = [at + 1]
        while starts[-1] < self._end_of(at):
            starts.append(self._end_of(starts[-1]))
        return [self._steps[start:stop] for start, stop in pairwise(starts)]

    def _simplify(self, at: int) -> None:
        needed: set[str] = set()  # What a step cannot do without, it seldom can once more is gone.
        while True:
            step = self._steps[at]
            for dropped, tactic in simpler_forms(step.tactic):
                if dropped not in needed:
                    if self._take([*self._steps[:at], step._replace(tactic=tactic), *self._steps[at + 1 :]]):
                        break
                    needed.add(dropped)
            else:
                return


def _fewer_steps(first: SourcedTactic, arms: list[list[SourcedTactic]]) -> Iterator[list[SourcedTactic]]:
    """For the proof of one goal."""
    if not (rest := [step for arm in arms for step in arm]):
        return
    longest = sorted(dict.fromkeys(rest), key=lambda step: -len(step.tactic))[:3]
    closers = dict.fromkeys([arms[0][0], rest[-1], *longest, *_united([first, *rest])])
    on_one_line = [closer for closer in closers if "\n" not in closer.tactic]
    yield from ([closer] for closer in on_one_line)
    if len(arms) == 1:
        yield rest
        return
    yield from ([_for_all_arms(first, closer)] for closer in on_one_line)
    # What the long arms start with may be all that the short ones need.
    if len(starts := {arm[0] for arm in arms if len(arm) > 1}) == 1 and "\n" not in (start := starts.pop()).tactic:
        yield [_for_all_arms(first, start), *(step for arm in arms for step in arm[1:])]


def _for_all_arms(first: SourcedTactic, then: SourcedTactic) -> SourcedTactic:
    opening = _NAMED_ARMS.sub("", first.tactic)
    source = "+".join(sorted({*first.source.split("+"), *then.source.split("+")}))
    return SourcedTactic(f"{opening} <;> {then.tactic}", source)


def _united(steps: list[SourcedTactic]) -> Iterator[SourcedTactic]:
    """One tactic with all that the steps unfold or rewrite by."""
    text = "\n".join(step.tactic for step in steps)
    items = [*_UNFOLDS.findall(text), *(item for _, _, listed in _lists_in(text) for item in listed)]
    listed = ", ".join(dict.fromkeys(item for item in items if item != "*"))
    for tactic in ("simp_all", "grind +lax") if _SIMPLIFIES.search(text) else ():
        yield SourcedTactic(f"{tactic} [{listed}]" if listed else tactic, steps[-1].source)


def _lists_in(tactic: str) -> Iterator[tuple[int, int, list[str]]]:
    """Where each list of lemmas starts, with the space before it, where it ends, and its items."""
    for found in _TAKES_LIST.finditer(mask(tactic)):
        inside = tactic[found.end() :]
        ends = (at for at, char in enumerate(inside) if char == "]")
        if length := next((at for at in ends if inside.count("[", 0, at) == inside.count("]", 0, at)), 0):
            commas = [-1, *outside_brackets(inside[:length], ","), length]
            items = [inside[before + 1 : after].strip() for before, after in pairwise(commas)]
            yield found.end() - 2, found.end() + length + 1, items


def simpler_forms(tactic: str) -> Iterator[tuple[str, str]]:
    """Each after what it has dropped."""
    if COMMENT in mask(tactic):
        return
    if "\n" not in tactic:
        for at in outside_brackets(tactic, " <;> "):
            yield f"all before {tactic[at:]}", tactic[at + len(" <;> ") :]
            yield tactic[at:], tactic[:at]
        before, has_choice, choices = tactic.partition("first | ")
        bars = [-3, *outside_brackets(choices, r" \| "), len(choices)] if has_choice else []
        for choice in (choices[start + 3 : stop] for start, stop in pairwise(bars)):
            yield f"all but {choice}", before + _ALTERNATIVE.sub(r"\1", choice)
    if _ONLY_BLANKS.search(tactic):
        yield "blanks", _ONLY_BLANKS.sub(r"apply \1", tactic)
    for number, (start, stop, items) in enumerate(_lists_in(tactic)):
        for dropped in _parts_of(items):
            kept = ", ".join(item for item in items if item not in dropped)
            yield f"{number}: {dropped}", tactic[:start] + (f" [{kept}]" if kept else "") + tactic[stop:]
    for found in _OPTIONAL.finditer(mask(tactic)):
        name = tactic[found.start() :].split()[0].rstrip(",])")
        yield name, tactic[: found.start()] + tactic[found.end() :]


def _parts_of(items: list[str]) -> Iterator[list[str]]:
    """The whole, its halves, their halves and so on. Of a long list, few items are needed."""
    parts = [items]
    for part in parts:
        yield part
        if len(part) > 1:
            parts += [part[len(part) // 2 :], part[: len(part) // 2]]
