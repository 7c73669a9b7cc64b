"""Searching one goal of a hole. Each outcome is stored in the run's folder, from which the next run takes it."""

from contextlib import suppress
from dataclasses import asdict, replace
from typing import NamedTuple

from hier_peft.common.files import digest
from hier_peft.lean import Failure, Lean, ProofState, TheoremError
from hier_peft.lean.index.retriever import Retriever
from hier_peft.lean.pool import LeanPool
from hier_peft.lean.questions import Counterexample, cited_holes, counterexample_to, yields_to_bv_decide
from hier_peft.lean.results import Closed, FailureKind
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.proving.filling.files import SourceFile
from hier_peft.proving.filling.folder import FillFolder, Searched
from hier_peft.proving.filling.holes import Hole, HoleGoal, HoleLean
from hier_peft.proving.search.plan import SearchPlan
from hier_peft.proving.search.result import TRY_AGAIN, Ending
from hier_peft.proving.search.scheduler import Round, rounds_of, run
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.search.state import Check, Search
from hier_peft.proving.tactics.automation.source import AUTOMATION
from hier_peft.proving.tactics.source import TacticSource

_SEARCH_VERSION = 2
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

    def __init__(
        self,
        source: TacticSource,
        settings: SearchSettings,
        seconds_without_model: float,
        folder: FillFolder,
        pool: LeanPool,
    ) -> None:
        self.source, self.settings, self._folder, self._pool = source, settings, folder, pool
        self.is_staged = len(rounds_of(source.stages)) > 1
        self.machine_faults: list[str] = []
        """A message for each hole whose search says nothing, because Lean was lost."""
        self._identity = identity_of(source, settings, seconds_without_model)
        self._seconds_without_model, self._has_earlier_runs = seconds_without_model, folder.has_searches
        self._file_keys: dict[SourceFile, str] = {}
        self._retrievers: dict[Toolchain, Retriever] = {}
        self._unfinished: dict[tuple[SourceFile, int, str], Search] = {}
        """Those that go on in the next round."""

    def remembered(self, placed: PlacedGoal, avoided: frozenset[str]) -> Searched | None:
        """The proof that an earlier run found for the same goal, if it still works."""
        lean, goal = placed.lean, placed.goal
        known = self._folder.get(digest(goal.name, goal.text)) if self.is_staged and self._has_earlier_runs else None
        if known is None:
            return None
        with suppress(TheoremError):
            state = lean.step(lean.pose(goal), "\n".join(known.written), self.settings.tactic_timeout)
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
        if searched := self._folder.get(key):
            search.budget.charge(searched.seconds)
        else:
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
        return self._folder.get(key) or self._run(search, key, placed, stages, check)

    def counterexample(self, placed: PlacedGoal) -> Counterexample | None:
        """Only that there was none is stored, so each one that is reported has passed the gate in this run."""
        key, faults = self._key(placed, "counterexample"), len(placed.lean.machine_faults)
        if self._folder.get(key):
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
        if (searched := self._folder.get(key)) is None:
            proof: list[str] = []
            with suppress(TheoremError):
                proof = proof_by_compiler(placed.lean, placed.lean.pose(placed.goal), self.settings.tactic_timeout)
            searched = Searched(proof, [], "", sources=[AUTOMATION] * len(proof), written=proof)
            self._store_unless_disturbed(key, searched, placed, faults)
        return searched

    def _store_unless_disturbed(self, key: str, searched: Searched, placed: PlacedGoal, faults_before: int) -> None:
        self._pool.clock()  # What was cut short says nothing.
        placed.lean.release(placed.goal)
        if len(placed.lean.machine_faults) == faults_before:
            self._folder.add(key, searched)

    def _key(self, placed: PlacedGoal, *what: object) -> str:
        file, goal = placed.file, placed.goal
        if file not in self._file_keys:
            version, imports = file.toolchain.version, file.imports_fingerprint
            self._file_keys[file] = digest(self._identity, version, imports, file.text.text)
        return digest(self._file_keys[file], goal.start, goal.text, *what)

    def _new_search(self, placed: PlacedGoal) -> Search:
        toolchain, goal = placed.file.toolchain, placed.goal
        if toolchain not in self._retrievers:
            self._retrievers.setdefault(toolchain, Retriever(toolchain, self._pool))
        plan = SearchPlan.of(self.source, self._retrievers[toolchain])
        return Search(
            goal,
            self.source,
            self.settings,
            replace(plan, is_tidy=True, refuses_warnings=True, seconds_without_model=self._seconds_without_model),
            name=f"{goal.name}\n{goal.text}",
            surroundings=placed.lean.context_of(placed.hole),
            clock=self._pool.clock,
        )

    def _run(self, search: Search, key: str, placed: PlacedGoal, stages: Round, check: Check | None) -> Searched:
        """And store its outcome under `key`."""
        goal, seconds_before = placed.goal, search.budget.used
        cited: dict[tuple[str, ...], list[str]] = {}
        search.trace.tried.clear()
        result = run(search, placed.lean, _avoiding(placed, search.avoided, check or Closed, cited), stages)
        self._pool.clock()  # One that was cut short says nothing.
        placed.lean.release(goal)
        searched = Searched.of(result, search.trace, search.budget.used - seconds_before)
        searched = replace(searched, cited_holes=cited.get(tuple(result.proof), []))
        if result.failure == Ending.MACHINE:
            cause = searched.message.rstrip(".")
            self.machine_faults.append(f"{placed.file.path}, line {goal.line}: {cause}. {TRY_AGAIN}")
        else:
            self._folder.add(key, searched)
        if searched.proof and self.is_staged:
            self._folder.add(digest(goal.name, goal.text), searched)
        return searched


def identity_of(source: TacticSource, settings: SearchSettings, seconds_without_model: float) -> str:
    """A run takes over what an earlier one with the same has stored."""
    described = {key: value for key, value in source.describe().items() if key not in ("location", "training")}
    return digest(_SEARCH_VERSION, described, asdict(settings), seconds_without_model)


def _avoiding(
    placed: PlacedGoal, avoided: frozenset[str], check: Check, cited: dict[tuple[str, ...], list[str]]
) -> Check:
    """It enters in `cited` the holes that each proof rests on."""

    def check_both(tactics: tuple[str, ...]) -> Closed | Failure:
        if isinstance(names := cited_holes(placed.lean, ProofState(placed.goal, tactics, ())), Failure):
            return names
        if unwanted := avoided.intersection(names):
            return Failure(FailureKind.UNSOUND, f"the proof rests on `{min(unwanted)}`, which has no proof")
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
