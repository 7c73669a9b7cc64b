"""What is tried for each hole, in rounds from cheap to dear, and what has come of it."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from hier_peft.common.terminal import note
from hier_peft.lean.pool import LeanPool
from hier_peft.lean.questions import Counterexample
from hier_peft.proving.filling.files import SourceFile
from hier_peft.proving.filling.folder import FillFolder, Searched
from hier_peft.proving.filling.goal_searches import GoalSearches, PlacedGoal
from hier_peft.proving.filling.hole_rounds import HoleRounds, word_of
from hier_peft.proving.filling.holes import Hole, HoleGoal, HoleLean
from hier_peft.proving.filling.index_share import IndexShare
from hier_peft.proving.filling.report_lines import on_one_line
from hier_peft.proving.filling.settings import FillSettings
from hier_peft.proving.filling.workshop import Workshop
from hier_peft.proving.search.scheduler import Round, rounds_of
from hier_peft.proving.search.state import Check
from hier_peft.proving.tactics.request import Stage

_TITLES = {Stage.QUICK: "Trying quick tactics", Stage.LEMMAS: "Trying the project's lemmas and steps"}


@dataclass
class HoleState:
    hole: Hole
    searched: dict[str, Searched] = field(default_factory=dict)
    """By the text of each goal that has been searched."""
    counterexample: Counterexample | None = None
    needs_compiler: bool = False
    """Whether `bv_decide` proves a goal for which that may not be written."""

    @property
    def owner(self) -> str:
        return self.hole.goals[0].owner

    def has_proof_of(self, goal: HoleGoal) -> bool:
        return goal.text in self.searched and bool(self.searched[goal.text].proof)

    @property
    def has_proof(self) -> bool:
        return not self.counterexample and all(map(self.has_proof_of, self.hole.goals))

    @property
    def is_open(self) -> bool:
        return not self.counterexample and not self.has_proof

    @property
    def cited_holes(self) -> set[str]:
        return {name for searched in self.searched.values() for name in searched.cited_holes}


class HoleSearches:
    def __init__(self, workshop: Workshop, job: FillSettings, folder: FillFolder, pool: LeanPool) -> None:
        self.goals, self.rounds = GoalSearches(workshop, job, folder, pool), HoleRounds(workshop, pool)
        self.trusts_compiler, self.checks_the_rest = job.trust_compiler, job.checks_importers
        self._workshop, self._job, self._workers, self._refutes = workshop, job, len(pool.leans), job.refutes
        self._needs_index = workshop.reads_imports and self.goals.source.uses_context
        self._tries_bv_decide = job.trust_compiler or Stage.QUICK in self.goals.source.stages
        self._states: dict[SourceFile, dict[int, HoleState]] = {}
        """By where each hole starts."""
        self._refuted: list[tuple[SourceFile, str]] = []

    def search_all(self, files: list[SourceFile]) -> None:
        self._states = {file: {} for file in files}
        first, *later = rounds_of(self.goals.source.stages)
        if self._refutes and first != (Stage.QUICK,) and not self.goals.source.is_instant:
            first, later = (), [first, *later]  # A false goal must not wait for a model.
        everywhere = {file: set(file.sorries) for file in files}
        if first not in ((), (Stage.QUICK,)):
            counts = {file: len(file.places or file.sorries) for file in files}
            self._index_once(IndexShare(counts, self._job.seconds_without_model))
        self.rounds.run(_title_of(first), everywhere, partial(self._first_visit, stages=first))
        self.goals.seconds_owed = 0.0
        for stages in later:
            self._index_once(self._share_before(stages))
            wanted = self._words(lambda _, state: state.is_open)
            self.rounds.run(_title_of(stages), wanted, partial(self._later_visit, stages=stages))
            self.goals.seconds_owed = 0.0
        self._refute_cited(files)
        self._avoid_open_holes(files)
        while self._refute_cited(files):
            self._avoid_open_holes(files)

    def state_of(self, file: SourceFile, hole: Hole) -> HoleState:
        return self._states[file].setdefault(hole.start, HoleState(hole))

    def all_searched(self) -> Iterator[Searched]:
        for states in self._states.values():
            for state in states.values():
                yield from state.searched.values()

    def search_in_place(self, placed: PlacedGoal, check: Check | None) -> Searched:
        """A new search with all stages at once, for a proof that passes `check` too."""
        return self.goals.search_anew(placed, self.goals.source.stages, self._refuted_for(placed.file), check=check)

    def _avoid_open_holes(self, files: list[SourceFile]) -> None:
        unfinished = {file: self._unfinished(file) for file in files}
        wanted = self._words(lambda file, state: state.has_proof and bool(state.cited_holes & unfinished[file]))
        visit = partial(self._search_without, unfinished=unfinished)
        self.rounds.run("Looking for proofs that cite no open hole", wanted, visit)

    def _refute_cited(self, files: list[SourceFile]) -> bool:
        """Of the holes beside a file's places, those that a proof cites. Returns whether one more is false."""
        known = len(self._refuted)
        cited = {file: self._unfinished(file) - self._refuted_for(file) for file in files if file.places}

        def is_cited(file: SourceFile, lean: HoleLean) -> bool:
            name = lean.command.declaration and lean.command.declaration.name
            return not file.selects(lean) and (name is None or name in cited[file])

        def visit(file: SourceFile, lean: HoleLean, hole: Hole) -> None:
            goals = (goal for goal in hole.goals if goal.owner in cited[file])
            if any(self.goals.counterexample(PlacedGoal(file, lean, hole, goal)) for goal in goals):
                self._refuted.append((file, hole.goals[0].owner))

        wanted = {file: set(file.sorries) for file, names in cited.items() if names and self._refutes}
        self.rounds.run("Looking for counterexamples", wanted, visit, is_cited)
        return len(self._refuted) > known

    def _share_before(self, stages: Round) -> IndexShare:
        limit, counts, saved = self._job.seconds_without_model, Counter[SourceFile](), 0.0
        for file, states in self._states.items():
            for state in states.values():
                if not state.is_open:
                    saved += max(limit - sum(searched.seconds for searched in state.searched.values()), 0)
                elif not all(self.goals.is_stored(file, goal, stages) for goal in state.hole.goals):
                    counts[file] += 1
        reloading = sum(self.rounds.seconds_loading.get(file, 0.0) for file in counts if file.places)
        return IndexShare(counts, limit, saved, reloading)

    def _index_once(self, share: IndexShare) -> None:
        if self._needs_index and share.open_holes:
            self._needs_index, self.goals.seconds_owed = False, share.spend(self._workshop, self._workers)

    def _words(self, is_wanted: Callable[[SourceFile, HoleState], bool]) -> dict[SourceFile, set[int]]:
        return {
            file: {word_of(state.hole) for state in states.values() if is_wanted(file, state)}
            for file, states in self._states.items()
        }

    def _refuted_for(self, file: SourceFile) -> frozenset[str]:
        """The declarations with a false hole. Another file's may have the name of one of this file's."""
        own = {state.owner for state in list(self._states[file].values())} if self._refuted else set()
        return frozenset(name for where, name in self._refuted if where is file or name not in own)

    def _unfinished(self, file: SourceFile) -> frozenset[str]:
        """Of the declarations that this file's proofs cite, those with a hole that this run leaves."""
        states = [state for states in self._states.values() for state in states.values()]
        finished = {state.owner for state in states} - {state.owner for state in states if not state.has_proof}
        return frozenset(name for state in self._states[file].values() for name in state.cited_holes) - finished

    def _first_visit(self, file: SourceFile, lean: HoleLean, hole: Hole, stages: Round) -> None:
        state = self.state_of(file, hole)
        for goal in hole.goals:
            placed, avoided = PlacedGoal(file, lean, hole, goal), self._refuted_for(file)
            searched = self.goals.remembered(placed, avoided) or self.goals.search_on(placed, stages, avoided)
            state.searched[goal.text] = searched
            if searched.proof and not searched.cited_holes:
                continue
            if self._refutes and (counterexample := self.goals.counterexample(placed)):
                state.counterexample = counterexample
                self._refuted.append((file, state.owner))
                break
            if not searched.proof and self._tries_bv_decide and (by_compiler := self.goals.by_compiler(placed)).proof:
                state.needs_compiler = not self.trusts_compiler
                state.searched[goal.text] = by_compiler if self.trusts_compiler else searched
            if stages == self.goals.source.stages and not state.has_proof_of(goal):
                break  # The hole stays open, whatever becomes of its other goals.
        self._tell(file, state)

    def _later_visit(self, file: SourceFile, lean: HoleLean, hole: Hole, stages: Round) -> None:
        state = self.state_of(file, hole)
        for goal in (goal for goal in hole.goals if not state.has_proof_of(goal)):
            now = self.goals.search_on(PlacedGoal(file, lean, hole, goal), stages, self._refuted_for(file))
            state.searched[goal.text] = now.after(state.searched.get(goal.text))
            if not now.proof:
                return
        self._tell(file, state)

    def _search_without(
        self, file: SourceFile, lean: HoleLean, hole: Hole, unfinished: dict[SourceFile, frozenset[str]]
    ) -> None:
        """A proof that cites an open hole stays if there is no other, unless that hole is false."""
        state, refuted = self.state_of(file, hole), self._refuted_for(file)
        stages = self.goals.source.stages
        cheap = tuple(stage for stage in stages if stage in (Stage.QUICK, Stage.LEMMAS)) or stages
        for goal in hole.goals:
            earlier, placed = state.searched[goal.text], PlacedGoal(file, lean, hole, goal)
            if refuted.intersection(earlier.cited_holes):
                state.searched[goal.text] = self.goals.search_anew(placed, stages, refuted, earlier.seconds)
            elif unfinished[file].intersection(earlier.cited_holes):
                now = self.goals.search_anew(placed, cheap, unfinished[file] | refuted, earlier.seconds)
                state.searched[goal.text] = now if now.proof else earlier

    def _tell(self, file: SourceFile, state: HoleState) -> None:
        if self.goals.is_staged and not state.is_open:
            goal = state.hole.goals[0]
            found = "false" if state.counterexample else "; ".join(state.searched[goal.text].proof)
            note(f"{file.path}:{state.hole.line} in {goal.name}: {on_one_line(found)}")


def _title_of(stages: Round) -> str:
    return _TITLES.get(stages[0], "Searching") if stages else "Looking for counterexamples"
