"""Filling the holes of one file: write the proofs in that were found, and keep those that Lean accepts there."""

import re
from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from typing import Any

from hier_peft.data.step_rows import StepRow
from hier_peft.lean.excerpts import column_of
from hier_peft.lean.questions import Counterexample, likely_lemmas
from hier_peft.lean.results import Closed, Failure, TheoremError
from hier_peft.proving.filling.errors_met import ErrorMet, error_at
from hier_peft.proving.filling.files import SourceFile
from hier_peft.proving.filling.goal_searches import PlacedGoal
from hier_peft.proving.filling.hole_searches import HoleSearches
from hier_peft.proving.filling.holes import Hole, HoleGoal, HoleLean
from hier_peft.proving.filling.patch import Edit, as_lean_reads
from hier_peft.proving.filling.placement import Placement, write_in
from hier_peft.proving.filling.walk import Replacement
from hier_peft.proving.search.drafts.layout import forms_for, without_stray_comments
from hier_peft.proving.search.found_steps import found_steps
from hier_peft.proving.search.shortening import proof_of_all
from hier_peft.proving.search.state import Check

_ERROR = "line {} has an error: {}"


class Status(StrEnum):
    PROVED = "proved"
    RESTS_ON_SORRY = "rests_on_sorry"
    OPEN = "open"
    DATA = "data"
    FALSE = "false"


@dataclass
class HoleResult:
    """What became of one `sorry`. Lines count from 1 and columns from 0, as in Lean, in the file before filling."""

    file: str
    line: int
    column: int
    declaration: str
    goals: list[str]
    status: Status = Status.OPEN
    reason: str | None = None
    """Why it stays."""
    proof: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    """For each step of its search, the source that gave it."""
    tried: dict[str, int] = field(default_factory=dict)
    """If it is open: how many candidates of each source were run."""
    closest: dict[str, Any] | None = None
    """If it is open: the most promising `state` that was reached, and the `tactics` that lead there."""
    lemmas: list[str] = field(default_factory=list)
    """If it is open and was named by its place: the statements of those that are likely to help."""
    counterexample: Counterexample | None = None
    rests_on: list[str] = field(default_factory=list)
    """The declarations whose holes its proof needs."""
    needs_compiler: bool = False
    """If it is open: whether `bv_decide` would prove it."""
    edit: Edit | None = field(default=None, repr=False)
    steps: list[list[StepRow]] = field(default_factory=list, repr=False)

    def leave(self, reason: str) -> None:
        self.status, self.reason, self.edit = Status.OPEN, reason, None
        self.proof, self.sources, self.steps, self.rests_on = [], [], [], []


def edits_in(holes: Iterable[HoleResult]) -> list[Edit]:
    return [hole.edit for hole in holes if hole.edit]


class Filler:
    """`left_out` has the declarations whose proofs must not be written, each with the reason."""

    def __init__(self, lean: HoleLean, file: SourceFile, searches: HoleSearches, left_out: Mapping[str, str]) -> None:
        self._lean, self._file, self._searches, self._left_out = lean, file, searches, left_out
        self._text, self._name = file.text, str(file.path)
        self._earlier_edits: list[Edit] = []
        """Those of the commands before the one at hand."""
        self._filled: dict[int, list[HoleResult]] = {}
        """By the command's number: the results of its parts, in order."""
        self._by_name: dict[str, list[int]] = {}
        """The numbers of the commands with holes, by the last part of the name that they declare."""
        self._results: dict[int, HoleResult] = {}
        self._parts: dict[int, Placement] = {}
        """Those that Lean has accepted in the command at hand. Both go by where the hole starts."""
        self.own_errors: list[ErrorMet] = []
        """After `run`: those that are not due to this file's new proofs."""
        self.unread_line: int | None = None
        """And the first line that Lean cannot parse."""
        self.has_selected = False
        """And whether the file has any command that the job is about."""

    def run(self) -> list[HoleResult]:
        lean, errors, unread, selected, has_later_error = self._lean, {}, [], set(), False
        lean.stops_after = None if self._searches.checks_the_rest or not self._file.places else self._file.last_line
        for command in lean.walk():
            unread += command.parse_errors
            if is_selected := self._file.selects(lean):
                selected.add(lean.position)
            if lean.errors:
                errors[lean.position], has_later_error = error_at(lean), has_later_error or bool(lean.replacements)
            if command.has_holes and is_selected:
                self._fill_command()
        unread += lean.command.parse_errors if lean.command.is_end else []
        self.unread_line, self.has_selected = next((line for line, _ in unread), None), bool(selected)
        found = [(position, _ERROR.format(error.line, error.message)) for position, error in errors.items()]
        if misreading := self._misreading():
            found.append((lean.position, misreading))
        own = self._drop_what_breaks_later_commands(found) if has_later_error or misreading else errors.keys()
        self.own_errors = [error for position, error in errors.items() if position in own and position in selected]
        return list(self._results.values())

    def _fill_command(self) -> None:
        lean, found = self._lean, []
        self._parts = {}
        for hole in lean.holes():
            goals = [goal.text for goal in hole.goals]
            name = hole.goals[0].name if goals else lean.command.name_in(lean.path.name)
            result = HoleResult(self._name, hole.line, column_of(lean.data, hole.start), name, goals)
            self._results[hole.start] = result
            if lean.errors and not hole.goals:
                result.reason = "its declaration has an error on line {}: {}".format(*lean.errors[0])
            elif hole.is_data:
                result.status, result.reason = Status.DATA, "it stands for data, not for a proof"
            elif not hole.goals:
                result.reason = "Lean never runs it here"
            elif counterexample := self._searches.state_of(self._file, hole).counterexample:
                result.status, result.reason, result.counterexample = Status.FALSE, "it is false", counterexample
            elif name in self._left_out:
                result.reason = self._left_out[name]
            elif self._find_proof(hole):
                found.append(Placement(hole, result.proof, forms_for(lean.data, hole, result.proof)[0]))
        self._settle(found)
        self._by_name.setdefault(lean.command.name_in("").rpartition(".")[2], []).append(lean.position)
        if self._parts:
            self._earlier_edits += self._edits([lean.position])

    def _edits(self, positions: Iterable[int]) -> list[Edit]:
        return edits_in(result for position in positions for result in self._filled[position])

    def _misreading(self) -> str | None:
        """After a walk: the last check, of the very bytes that its fillings make of the file."""
        if edits := self._edits(self._lean.replacements):
            line = self._lean.misread_line(as_lean_reads(self._text.edited(edits)))
            return f"line {line} would be read differently" if line else None
        return None

    def _find_proof(self, hole: Hole, check_in_place: Check | None = None) -> bool:
        """With `check_in_place`, the hole is searched again for a proof that passes that."""
        result, context = self._results[hole.start], self._lean.context_of(hole)
        state, searches = self._searches.state_of(self._file, hole), []
        for goal in hole.goals:
            searched = None if check_in_place else state.searched.get(goal.text)
            if searched is None:  # A goal may read differently once earlier holes are filled.
                searched = self._searches.search_in_place(
                    PlacedGoal(self._file, self._lean, hole, goal), check_in_place
                )
            searches.append(searched)
            if not searched.proof:
                result.leave(f"no proof was found ({searched.message})")
                closest = {
                    "tactics": searched.closest_tactics,
                    "state": searched.closest_state,
                    "is_progress": searched.is_progress,
                }
                result.tried, result.closest = searched.tried, closest if searched.closest_state else None
                result.needs_compiler = state.needs_compiler
                result.lemmas = self._likely_lemmas(goal) if self._file.places else []
                return False
        proofs, timeout = [one.written or one.proof for one in searches], self._searches.goals.settings.tactic_timeout
        written = proof_of_all(self._lean, hole.goals, proofs, timeout)
        result.proof = without_stray_comments(self._lean.data, hole, written)
        result.sources = [source for one in searches for source in one.sources]
        result.steps = [
            found_steps(context, one.states, one.proof, one.contexts, hole.line) for one in searches if one.states
        ]
        return True

    def _likely_lemmas(self, goal: HoleGoal) -> list[str]:
        lean, lemmas = self._lean, []
        with suppress(TheoremError):
            state = lean.pose(goal)
            lemmas = likely_lemmas(lean, state, lean.facts(state).mentions)
        return [f"{lemma.name} {lemma.signature}" for lemma in lemmas]

    def _settle(self, parts: list[Placement]) -> None:
        """All at once if Lean accepts that, since each check elaborates the whole command."""
        if len(parts) == 1:
            self._settle_one(parts[0])
        elif parts and self._add(parts) is not None:
            self._settle(parts[: len(parts) // 2])
            self._settle(parts[len(parts) // 2 :])

    def _settle_one(self, part: Placement) -> None:
        hole = part.hole
        if (failure := self._add_in_some_form(hole, part.tactics)) is None:
            return
        if len(hole.goals) == 1:
            is_found = self._find_proof(hole, partial(self._add_for_search, hole))
            # The search has put it in as bare steps, or not at all if it was resumed.
            proof = self._results[hole.start].proof
            if is_found and (self._add_in_some_form(hole, proof) is None or hole.start in self._parts):
                return
        self._results[hole.start].leave(f"`{part.tactics[-1]:.60}` closes it, but not in place: {failure.message}")

    def _add_for_search(self, hole: Hole, tactics: tuple[str, ...]) -> Closed | Failure:
        failure = self._add_in_some_form(hole, tactics)
        return Closed(tactics) if failure is None else failure

    def _add_in_some_form(self, hole: Hole, tactics: Sequence[str]) -> Failure | None:
        failure, tactics = None, without_stray_comments(self._lean.data, hole, tactics)
        for form in forms_for(self._lean.data, hole, tactics):
            if (failure := self._add([Placement(hole, tactics, form)])) is None:
                break
        return failure

    def _add(self, parts: list[Placement]) -> Failure | None:
        together = dict(sorted((self._parts | {part.hole.start: part for part in parts}).items()))
        filling, edits = write_in(self._lean.data, self._lean.command, list(together.values()), self._earlier_edits)
        filling = replace(filling, trusts_compiler=self._searches.trusts_compiler)
        if isinstance(resting := self._lean.fill(filling), Failure):
            return resting
        self._parts = together
        results = self._filled[self._lean.position] = [self._results[start] for start in together]
        for result, edit in zip(results, edits, strict=True):
            result.edit, result.reason = edit, None
        _judge(results, resting)
        return None

    def _drop_what_breaks_later_commands(self, found: list[tuple[int, str]]) -> Container[int]:
        """A proof can matter further down, as to a `#guard_msgs`. Returns the commands that fail without any.

        `found` has each command that failed with all proofs in the file, and why.
        """
        fillings = dict(self._lean.replacements)
        known = set(dict(self._errors_with({}, ())))

        def new_errors(count: int | None = None) -> Iterator[tuple[int, str]]:
            errors = self._errors_with(dict(list(fillings.items())[:count]), known)
            return (error for error in errors if error[0] not in known)

        errors = [error for error in found if error[0] not in known]
        while errors:
            # One walk settles all errors whose command names the culprit. Finding another takes several walks.
            culprits = {culprit: error for at, error in errors if (culprit := self._named_in(at, fillings)) is not None}
            if not culprits:
                numbers = list(fillings)
                first = bisect_left(range(1, len(numbers)), True, key=lambda count: any(new_errors(count)))
                culprits = {numbers[first]: errors[0][1]}
            for culprit, error in culprits.items():
                del fillings[culprit]
                for result in self._filled[culprit]:
                    result.leave(f"a proof was found, but with it {error}")
            errors = list(new_errors()) if fillings else []
        return known

    def _named_in(self, position: int, fillings: Container[int]) -> int | None:
        """The filled command whose name this one has, if there is just one."""
        text = self._lean.text_of(position)
        named = {number for word in re.findall(r"[\w']+", text) for number in self._by_name.get(word, ())}
        culprits = [number for number in named if number < position and number in fillings]
        return culprits[0] if len(culprits) == 1 else None

    def _errors_with(self, fillings: dict[int, Replacement], known: Container[int]) -> Iterator[tuple[int, str]]:
        """Check the file again with these alone, which also decides anew what rests on an open hole.

        The `known` commands have errors of their own, beside which they are filled all the same.
        """
        lean = self._lean
        for command in lean.walk():
            errors = lean.errors
            if (not errors or lean.position in known) and lean.position in fillings:
                resting = lean.fill(fillings[lean.position])
                if isinstance(resting, Failure):
                    errors = [(command.line, resting.message)]
                else:
                    _judge(self._filled[lean.position], resting)
            yield from ((lean.position, _ERROR.format(*error)) for error in errors[:1])
        if misreading := self._misreading():
            yield lean.position, misreading


def _judge(results: list[HoleResult], resting: Mapping[int, list[str]]) -> None:
    for index, result in enumerate(results):
        result.status = Status.RESTS_ON_SORRY if index in resting else Status.PROVED
        result.rests_on = resting.get(index, [])
