"""Searching one goal of a hole. Each outcome is stored in the run's folder, from which the next run takes it."""

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from hier_peft.common.files import digest
from hier_peft.lean import Failure, Lean, ProofState, TheoremError
from hier_peft.lean.deadline import TOO_LATE
from hier_peft.lean.pool import LeanPool
from hier_peft.lean.questions import (
    Counterexample,
    cited_holes,
    counterexample_to,
    resting_on,
    stamp_of,
    yields_to_bv_decide,
)
from hier_peft.lean.results import Closed
from hier_peft.proving.filling.files import SourceFile
from hier_peft.proving.filling.folder import FillFolder, Searched
from hier_peft.proving.filling.holes import Hole, HoleGoal, HoleLean
from hier_peft.proving.filling.settings import FillSettings
from hier_peft.proving.filling.workshop import Workshop
from hier_peft.proving.search.result import TRY_AGAIN, UNSTORED, Ending
from hier_peft.proving.search.scheduler import Round, rounds_of, run
from hier_peft.proving.search.state import Check, Search
from hier_peft.proving.tactics.automation.source import AUTOMATION
from hier_peft.proving.tactics.choice import SourceChoice

_SEARCH_VERSION = 3
"""Raise it when the search gets better, so that what an earlier one gave up on is searched again."""
_MACHINE_WORDS = ("BitVec", "UInt", "Int8", "Int16", "Int32", "Int64")
NO_COUNTEREXAMPLE = "no counterexample was found"


class PlacedGoal(NamedTuple):
    """`lean` stands at the hole's command."""

    file: SourceFile
    lean: HoleLean
    hole: Hole
    goal: HoleGoal


class GoalSearches:
    """No proof that it returns rests on one of the `avoided` declarations, unless an earlier run has stored that."""

    def __init__(self, workshop: Workshop, job: FillSettings, folder: FillFolder, pool: LeanPool) -> None:
        self.source, self.settings = workshop.choice.source, job.search_for(workshop.choice)
        self._workshop, self._job, self._folder, self._pool = workshop, job, folder, pool
        self.is_staged = len(rounds_of(self.source.stages)) > 1
        self.faults: list[str] = []
        """A message for each hole whose search says nothing, because Lean was lost or a server gave no answer."""
        self.seconds_owed = 0.0
        """What each search pays for the index, in its next round."""
        self._identity, self._has_earlier_runs = identity_of(job, workshop.choice), folder.has_searches
        self._file_keys: dict[SourceFile, tuple[str, str]] = {}
        self._stored_now: set[str] = set()
        self._unfinished: dict[tuple[SourceFile, int, str], Search] = {}
        """Those that go on in the next round."""

    def remembered(self, placed: PlacedGoal, avoided: frozenset[str]) -> Searched | None:
        """The proof that an earlier run found for the same goal, if it still works."""
        lean, goal = placed.lean, placed.goal
        key = self._key_of_proof(goal)
        known = self._folder.get(key) if self._has_earlier_runs else None
        if known is None:
            return None
        with suppress(TheoremError):
            state = lean.step(lean.pose(goal), "\n".join(known.written or known.proof), self.settings.tactic_timeout)
            cited = cited_holes(lean, state) if isinstance(state, ProofState) and not state.goals else None
            lean.release(goal)
            if isinstance(state, ProofState) and not state.remarks and isinstance(cited, list):
                return replace(known, cited_holes=cited) if avoided.isdisjoint(cited) else None
        return None

    def search_on(self, placed: PlacedGoal, stages: Round, avoided: frozenset[str]) -> Searched:
        """One more round of the goal's search. The gate sees a proof when it is written in."""
        if not stages:
            return Searched([], [], "")
        place, key = (placed.file, placed.goal.start, placed.goal.text), self._key(placed, stages[0].name)
        search = self._unfinished.pop(place, None) or self._new_search(placed)
        search.avoided = avoided
        if searched := self._stored(key, placed):
            search.budget.charge(searched.seconds)
        else:
            search.budget.charge(self.seconds_owed)
            searched = self._run(search, key, placed, stages, None)
        if not searched.proof and stages[-1] != self.source.stages[-1]:
            self._unfinished[place] = search
        return searched

    def search_anew(
        self,
        placed: PlacedGoal,
        stages: Round,
        avoided: frozenset[str],
        seconds_used: float = 0.0,
        check: Check | None = None,
    ) -> Searched:
        key, search = self._key(placed, "anew", sorted(avoided), bool(check)), self._new_search(placed)
        search.avoided = avoided
        search.budget.charge(seconds_used)
        return self._stored(key, placed) or self._run(search, key, placed, stages, check)

    def counterexample(self, placed: PlacedGoal) -> Counterexample | None:
        """Only that there was none is stored, so each one that is reported has passed the gate in this run."""
        key, faults = self._key(placed, "counterexample"), len(placed.lean.machine_faults)
        if self._stored(key, placed):
            return None
        found, start = None, self._pool.clock()
        with suppress(TheoremError):
            found = counterexample_to(placed.lean, placed.lean.pose(placed.goal))
        if found is None:
            looked = Searched([], [], NO_COUNTEREXAMPLE, seconds=self._pool.clock() - start)
            self._store_unless_disturbed(key, looked, placed, faults)
        return found

    def by_compiler(self, placed: PlacedGoal) -> Searched:
        """A proof that ends in `bv_decide`, where that is imported."""
        key, faults = self._key(placed, "bv_decide"), len(placed.lean.machine_faults)
        if (searched := self._stored(key, placed)) is None:
            proof: list[str] = []
            with suppress(TheoremError), placed.lean.searching():
                proof = proof_by_compiler(placed.lean, placed.lean.pose(placed.goal), self.settings.tactic_timeout)
            searched = Searched(proof, [], "", sources=[AUTOMATION] * len(proof), written=proof)
            self._store_unless_disturbed(key, searched, placed, faults)
        return searched

    def is_stored(self, file: SourceFile, goal: HoleGoal, stages: Round) -> bool:
        """Whether an earlier run has had this round. It may be found outdated yet."""
        return not file.places and self._folder.get(self._key_in(file, goal, stages[0].name)) is not None

    def _stored(self, key: str, placed: PlacedGoal) -> Searched | None:
        """That there was no proof holds while the file has the same for the goal, unless the user names its place."""
        if (searched := self._folder.get(key)) is None or key in self._stored_now:
            return searched
        if searched.proof:  # After an edit, `remembered` has tried it.
            return searched if searched.file_digest == self._keys_of(placed.file)[1] else None
        if placed.file.places:
            return None
        is_same = searched.file_digest == self._keys_of(placed.file)[1] or searched.stamp == _stamp_of(placed) != ""
        return searched if is_same else None

    def _store(self, key: str, searched: Searched, placed: PlacedGoal) -> None:
        if not placed.lean.is_late() or searched.proof:
            stamp = "" if searched.proof else _stamp_of(placed)
            self._folder.add(key, replace(searched, file_digest=self._keys_of(placed.file)[1], stamp=stamp))
            self._stored_now.add(key)

    def _store_unless_disturbed(self, key: str, searched: Searched, placed: PlacedGoal, faults_before: int) -> None:
        self._pool.clock()  # What was cut short says nothing.
        if len(placed.lean.machine_faults) == faults_before:
            self._store(key, searched, placed)
        placed.lean.release(placed.goal)

    def _keys_of(self, file: SourceFile) -> tuple[str, str]:
        """Of all but its text, and of that."""
        if file not in self._file_keys:
            others = digest(self._identity, file.real_path, file.toolchain.version, file.imports_fingerprint)
            self._file_keys[file] = others, digest(file.text.text)
        return self._file_keys[file]

    def _key_of_proof(self, goal: HoleGoal) -> str:
        """A list or a model that is alone must not get the credit for another source's proof."""
        return digest(goal.name, goal.text, *(() if self.is_staged else [self._identity]))

    def _key(self, placed: PlacedGoal, *what: object) -> str:
        return self._key_in(placed.file, placed.goal, *what)

    def _key_in(self, file: SourceFile, goal: HoleGoal, *what: object) -> str:
        return digest(self._keys_of(file)[0], goal.identity, goal.text, *what)

    def _new_search(self, placed: PlacedGoal) -> Search:
        goal = placed.goal
        return Search(
            goal,
            self.source,
            self.settings,
            self._workshop.plan_for(placed.file, self._job.seconds_without_model),
            name=f"{goal.name}\n{goal.text}",
            surroundings=placed.lean.context_of(placed.hole),
            hints=self._job.hinted,
            clock=self._pool.clock,
        )

    def _run(self, search: Search, key: str, placed: PlacedGoal, stages: Round, check: Check | None) -> Searched:
        """And store its outcome under `key`."""
        goal, seconds_before = placed.goal, search.budget.used
        cited: dict[tuple[str, ...], list[str]] = {}
        search.trace.tried.clear()
        result = run(search, placed.lean, _avoiding(placed, search.avoided, check or Closed, cited), stages)
        self._pool.clock()  # One that was cut short says nothing.
        searched = Searched.of(result, search.trace, search.budget.used - seconds_before)
        searched = replace(searched, cited_holes=cited.get(tuple(result.proof), []))
        if placed.lean.is_late() and not searched.proof:
            searched = replace(searched, message=TOO_LATE)
        elif result.failure not in UNSTORED:
            self._store(key, searched, placed)
        elif search.unanswered not in self._workshop.lost_servers:
            self.faults.append(fault_at(placed.file.path, goal.line, result.failure, searched.message))
        if searched.proof:
            self._folder.add(self._key_of_proof(goal), searched)
        placed.lean.release(goal)
        return searched


def fault_at(path: Path, line: int, ending: str | None, cause: str) -> str:
    advice = TRY_AGAIN if ending == Ending.MACHINE else "The same command asks again."
    return f"{path}, line {line}: {cause.rstrip('.')}. {advice}"


def _stamp_of(placed: PlacedGoal) -> str:
    with suppress(TheoremError):
        return stamp_of(placed.lean, placed.lean.pose(placed.goal))
    return ""


def identity_of(job: FillSettings, choice: SourceChoice) -> str:
    """A run takes over what an earlier one with the same has stored."""
    described = {key: value for key, value in choice.source.describe().items() if key not in ("location", "training")}
    return digest(_SEARCH_VERSION, described, asdict(job.search_for(choice)), job.seconds_without_model, job.hinted)


def _avoiding(
    placed: PlacedGoal, avoided: frozenset[str], check: Check, cited: dict[tuple[str, ...], list[str]]
) -> Check:
    """It enters in `cited` the holes that each proof rests on."""

    def check_both(tactics: tuple[str, ...]) -> Closed | Failure:
        if isinstance(names := cited_holes(placed.lean, ProofState(placed.goal, tactics, ())), Failure):
            return names
        if unwanted := avoided.intersection(names):
            return resting_on(unwanted)
        cited[tactics] = names
        return check(tactics)

    return check_both


def proof_by_compiler(lean: Lean, root: ProofState, timeout: float) -> list[str]:
    facts = lean.facts(root)
    if "bv_decide" not in facts.tactics or not any(name.startswith(_MACHINE_WORDS) for name in facts.mentions):
        return []
    own = ", ".join(one.name for one in facts.definitions if one.is_own and not one.is_recursive)
    state = lean.step(root, f"simp only [{own}] at *", timeout) if own else root
    if isinstance(state, ProofState) and yields_to_bv_decide(lean, state, timeout):
        return [*state.tactics, "bv_decide"]
    return []
