"""`Mender`: keep the steps of a draft that work, change those that do not, and search for what no change mends."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple, Self

from hier_peft.lean.client import Lean
from hier_peft.lean.drafts import DraftGoal, DraftRun, Hole, Ran
from hier_peft.lean.facts import Fit
from hier_peft.lean.questions import fits_of, index_theorems
from hier_peft.lean.results import Failure, FailureKind, ProofState, TheoremError
from hier_peft.lean.syntax_tree import Node
from hier_peft.lean.worker import RequestError
from hier_peft.proving.search.budget import OutOfTime, TimeBudget
from hier_peft.proving.search.drafts.changes import Change, Rule
from hier_peft.proving.search.drafts.cuts import Cut
from hier_peft.proving.search.drafts.draft import Draft
from hier_peft.proving.search.drafts.layout import forms_for, laid_out, without_stray_comments
from hier_peft.proving.search.drafts.memory import Memory
from hier_peft.proving.search.drafts.proposals import FINISH_WITH, Proposals, earlier_behaviours
from hier_peft.proving.search.shortening import proof_of_all

SearchPart = Callable[[DraftGoal, float], Sequence[str]]
"""It searches a goal for so many seconds, and returns the proof as it is to be written, if it finds one."""
_SHARE_FOR_CHANGES = 0.5
_FAR = 2
"""A change after which so many further steps work is taken to be right, whatever fails later."""
_PAIRS = 3
"""So many changes that get only to the next step are tried with a second one."""


class _Tried(NamedTuple):
    """A change that gets beyond the error."""

    change: Change
    ran: Ran
    is_solved: bool
    """Whether the block of the error has none left."""
    steps_passed: int
    """Of those after the failing one."""


class Mender:
    """No change cites one of the `avoided` declarations. Use it in a `with`, which frees what it has made Lean keep."""

    def __init__(
        self,
        lean: Lean,
        search_part: SearchPart,
        tactic_timeout: float,
        memory: Memory | None = None,
        avoided: frozenset[str] = frozenset(),
    ) -> None:
        self._lean, self._search_part, self._tactic_timeout = lean, search_part, tactic_timeout
        self._memory, self._avoided = memory or Memory(), avoided
        self._budget = TimeBudget(0.0, lean.clock)
        self._states: dict[DraftGoal, ProofState] = {}
        self._runs: list[DraftRun | DraftGoal] = []
        self._seen: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for kept in (*self._states, *self._runs):
            self._lean.release(kept)

    def read(self, run: DraftRun, changes: tuple[Rule, ...] = (), timeout: float = math.inf) -> Draft | Failure:
        lean, start = self._lean, self._lean.clock()
        self._runs.append(run)
        if isinstance(ran := lean.run_draft(run, min(timeout, lean.check_timeout)), Failure):
            return ran
        seconds = lean.clock() - start
        try:
            tree = lean.ask("draft_tree", run.state, lean.check_timeout, draft=run.fields())["tree"]
        except RequestError as error:
            return error.as_failure()
        return Draft(ran, Node.read(tree, run.text.encode()), seconds, changes)

    def state_at(self, goal: DraftGoal) -> ProofState:
        """Raises `TheoremError`."""
        if goal not in self._states:
            self._states[goal] = self._lean.pose(goal)
        return self._states[goal]

    def mend(self, draft: Draft, budget: TimeBudget, cuts_of: Callable[[Draft], Iterable[Cut]]) -> Draft:
        """As far as it gets in the budget's present stage. If that is not the end, the last doubtful changes go."""
        self._budget, self._seen, first, settled = budget, {draft.text}, draft, draft
        with suppress(OutOfTime, TheoremError), self._lean.searching():
            while not draft.works:
                if not (further := self._by_changes(draft) or self._by_search(draft, cuts_of(draft))):
                    break
                draft = further if further.works else self._for_all_errors(first) or further
                settled = draft if draft.works or _is_well_past(settled, draft) else settled
        for rule in settled.changes if settled.works else ():
            self._memory.add(rule)
        return settled

    def with_holes_filled(self, draft: Draft, budget: TimeBudget) -> str | Failure:
        """The text of a draft that works, with a proof for each `sorry`."""
        self._budget = budget
        return self._filled(draft, draft.ran, draft.ran.holes, 1.0)

    def _by_changes(self, draft: Draft) -> Draft | None:
        if not draft.is_located:
            return None
        deadline = self._budget.used + _SHARE_FOR_CHANGES * self._budget.left()
        proposals, partial = self._proposals(draft), list[_Tried]()
        return (
            self._by_one_of(draft, proposals.at_the_error(), deadline, partial)
            or self._by_two(draft, [one for one in partial if one.change.is_called_for], deadline)
            or self._by_one_of(draft, proposals.further(), deadline, partial)
            or self._by_two(draft, [one for one in partial if not one.change.is_called_for], deadline)
        )

    def _for_all_errors(self, first: Draft) -> Draft | None:
        """Several errors may have one cause, which one change to the `first` draft takes away."""
        for change in earlier_behaviours([first.first_step]):
            tried = self._try(first, change)
            if tried and not tried.ran.fault:
                return self._take(first, change)
        return None

    def _by_one_of(
        self, draft: Draft, changes: Iterable[Change], deadline: float, partial: list[_Tried]
    ) -> Draft | None:
        """The first that solves the block, or else one that gets well into it. The others join `partial`."""
        for change in changes:
            if self._budget.used > deadline:
                break
            if tried := self._try(draft, change):
                is_convincing = change.is_called_for or change.rule in self._memory or tried.steps_passed >= _FAR
                is_enough = tried.is_solved or (tried.steps_passed and is_convincing and not change.is_guess)
                if is_enough and (further := self._take(draft, change)):
                    return further
                if tried.steps_passed or not change.is_guess:
                    partial.append(tried)
        return None

    def _by_two(self, draft: Draft, firsts: list[_Tried], deadline: float) -> Draft | None:
        """One that gets only to the next step is taken if a second change gets on from there."""
        for change, _, _, steps_passed in sorted(firsts, key=lambda tried: -tried.steps_passed)[:_PAIRS]:
            if self._budget.left() < draft.seconds or (not steps_passed and self._budget.used > deadline):
                break
            further = self._take(draft, change)
            if further and not (steps_passed or further.works):
                second_tries: list[_Tried] = []
                first, changes = further, self._proposals(further).at_the_error()
                further = self._by_one_of(first, changes, deadline, second_tries) or self._by_two(
                    first, [one for one in second_tries if one.change.is_called_for], deadline
                )
            if further:
                return further
        return None

    def _by_search(self, draft: Draft, cuts: Iterable[Cut]) -> Draft | None:
        for changes, share in cuts:
            for change in changes:
                tried = self._try(draft, change)
                if not tried or not (tried.is_solved or tried.steps_passed or change.is_called_for):
                    continue
                stop = change.stop + change.growth
                holes = [hole for hole in tried.ran.holes if change.start <= hole.start < stop]
                if not holes or any(hole.is_data or not hole.goals for hole in holes):
                    continue
                text = self._filled(draft, tried.ran, holes, share)
                if isinstance(text, str) and (further := self._taken(draft, text, change.rule)):
                    return further
                break
        return None

    def _proposals(self, draft: Draft) -> Proposals:
        return Proposals(draft, self._lean, self.state_at(draft.mark_at_fault.goal), self._memory, self._fits_at)

    def _fits_at(self, state: ProofState) -> Iterator[Fit]:
        with self._unpaid():
            index_theorems(self._lean, state)
        return (fit for fit in fits_of(self._lean, state) if fit.declaration not in self._avoided)

    @contextmanager
    def _unpaid(self) -> Iterator[None]:
        before = self._budget.used
        yield
        self._budget.refund(self._budget.used - before)

    def _try(self, draft: Draft, change: Change) -> _Tried | None:
        """Only the rest of one block is run, and first only as far as the failing step, for a short time."""
        if (text := change.applied()) in self._seen:
            return None
        self._seen.add(text)
        step, mark = draft.mark_before(change.node)
        if change.follows_node and step is change.node and step.sequence:
            mark = draft.mark_after(step.sequence) or mark
        run = draft.run_from(mark, self.state_at(mark.goal), text)
        failing_stop = max(draft.failing.stop, change.stop)
        is_likely = change.is_called_for or "sorry" in change.text
        brief = self._tactic_timeout if is_likely else min(1.0 + 2 * draft.seconds, self._tactic_timeout / 2)
        has_more = step.sequence is not None and step.sequence.steps[-1].start >= failing_stop
        ran = self._run(replace(run, until=failing_stop + change.growth) if has_more else run, brief)
        if ran and has_more and not ran.fault:
            ran = self._run(run, self._lean.check_timeout)
        return _judged(draft, change, ran, failing_stop) if ran else None

    def _run(self, run: DraftRun, timeout: float) -> Ran | None:
        ran = self._lean.run_draft(run, min(timeout, self._budget.left()))
        if isinstance(ran, Ran) and ran.holes:
            self._runs.append(run)
        else:
            self._lean.release(run)
        return ran if isinstance(ran, Ran) else None

    def _take(self, draft: Draft, change: Change) -> Draft | None:
        return self._taken(draft, change.applied(), change.rule)

    def _taken(self, draft: Draft, text: str, rule: Rule) -> Draft | None:
        """The whole proof is run again, since a block may matter to others."""
        further = self.read(replace(draft.ran.run, text=text), (*draft.changes, rule))
        return further if isinstance(further, Draft) else None

    def _filled(self, draft: Draft, ran: Ran, holes: list[Hole[DraftGoal]], share: float) -> str | Failure:
        """The run's text with a proof in each of these holes."""
        proofs = []
        for hole in (hole for hole in holes if hole.goals):
            found = []
            for goal in hole.goals:
                self._runs.append(goal)
                if not (proof := list(self._search_part(goal, share * self._budget.left()))):
                    return Failure(FailureKind.ERROR, f"automation cannot prove this `sorry`:\n{goal.name}")
                found.append(proof)
            proofs.append((hole, proof_of_all(self._lean, hole.goals, found, self._tactic_timeout)))
        text = ran.run.text
        for hole, proof in reversed(proofs):
            text = self._with_proof(draft, replace(ran.run, text=text), hole, proof)
            if len(proof) == 1 and "\n" not in proof[0]:
                self._memory.add(Rule(FINISH_WITH, proof[0]))
        return text

    def _with_proof(self, draft: Draft, run: DraftRun, hole: Hole[DraftGoal], proof: list[str]) -> str:
        """In the most natural form that Lean accepts there."""
        data = run.text.encode()
        proof, is_value = without_stray_comments(data, hole, proof), run.is_command and hole.start == draft.root.start
        for form in forms_for(data, hole, proof):
            before = data[: form.start_for(hole)]
            written = before + "".join(laid_out(before, proof, form, is_value)).encode()
            trial = replace(run, text=(written + data[hole.stop :]).decode())
            ran = self._lean.run_draft(trial, self._lean.check_timeout)
            self._lean.release(trial)
            if isinstance(ran, Ran) and (ran.fault is None or not hole.start <= ran.fault.position <= len(written)):
                break
        return trial.text


def _judged(draft: Draft, change: Change, ran: Ran, failing_stop: int) -> _Tried | None:
    """None unless the change gets further than the draft, and draws no warning."""
    start, stop = change.start, change.stop + change.growth
    if any(one.start < stop and start < one.stop and one.message not in _warnings_of(draft) for one in ran.warnings):
        return None
    if ran.fault is None:
        return _Tried(change, ran, True, 0)
    reached = ran.fault.position
    position = reached - change.growth if reached >= stop else min(reached, start, draft.fault.position)
    is_other = change.is_called_for and ran.fault.message != draft.fault.message
    if position <= draft.fault.position and not is_other:
        return None
    return _Tried(change, ran, position > draft.failing_block.stop, draft.count_steps(failing_stop, position))


def _is_well_past(draft: Draft, further: Draft) -> bool:
    position = further.fault.position - len(further.data) + len(draft.data)
    return position > draft.failing_block.stop or draft.count_steps(draft.failing.stop, position) >= _FAR


def _warnings_of(draft: Draft) -> list[str]:
    return [one.message for one in draft.ran.warnings]
