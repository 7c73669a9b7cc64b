"""Searching all holes of all files, in rounds from cheap to dear. Any number of workers may share one file."""

import threading
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial

from hier_peft.common.files import digest
from hier_peft.common.terminal import note, progress
from hier_peft.lean import ProofState, TheoremError
from hier_peft.lean.client import Lean
from hier_peft.lean.index.retriever import Retriever
from hier_peft.lean.pool import LeanPool
from hier_peft.lean.results import Closed
from hier_peft.lean.toolchain.finding import MissingImportError, Toolchain
from hier_peft.lean.worker import RequestError
from hier_peft.proving.filling.files import FileWithHoles
from hier_peft.proving.filling.folder import FillFolder, Searched
from hier_peft.proving.filling.holes import Hole, HoleGoal, HoleLean
from hier_peft.proving.search.plan import SearchPlan
from hier_peft.proving.search.result import TRY_AGAIN, Ending
from hier_peft.proving.search.scheduler import Round, rounds_of, run
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.search.state import Check, Search
from hier_peft.proving.tactics.request import Stage
from hier_peft.proving.tactics.source import TacticSource

_REMEMBERED: Round = ()
"""The round that only runs the proofs which earlier runs found for the same goals."""
_TITLES = {Stage.QUICK: "Trying quick tactics", Stage.LEMMAS: "Trying the project's lemmas and steps"}
_NAMES_IN_KEYS = {Stage.LEMMAS: "NEAR", Stage.LEAN_SEARCHES: "DEAR"}
"""Stored searches are found by these."""
GoalKey = tuple[int, str]
"""The hole's start, and the goal's text."""


@dataclass
class _Progress:
    """Of one file."""

    wanted: set[int]
    """Where the holes are that no round has proved. Until the file has been gone through, where it may have some."""
    searched: dict[GoalKey, Searched] = field(default_factory=dict)
    unfinished: dict[GoalKey, Search] = field(default_factory=dict)
    """Those that go on in the next round."""
    claimed: set[int] = field(default_factory=set)
    walkers: int = 0
    is_walked: bool = False
    """These three are of the round at hand."""


class HoleSearches:
    def __init__(self, source: TacticSource, settings: SearchSettings, folder: FillFolder, pool: LeanPool) -> None:
        self._source = source
        self._settings, self._folder, self._pool = settings, folder, pool
        self.machine_faults: list[str] = []
        """A message for each hole whose search says nothing, because Lean was lost."""
        described = {key: value for key, value in source.describe().items() if key not in ("location", "training")}
        self._identity = digest(described, asdict(settings))
        self._rounds = rounds_of(source.stages)
        self._is_staged = len(self._rounds) > 1
        self._plans: dict[Toolchain, SearchPlan] = {}
        self._progress: dict[FileWithHoles, _Progress] = {}
        self._last_files: dict[Lean, FileWithHoles] = {}
        self._lock = threading.Lock()

    def search_all(self, files: list[FileWithHoles]) -> None:
        self._progress = {file: _Progress(set(file.sorries)) for file in files}
        for toolchain in dict.fromkeys(file.toolchain for file in files):
            plan = SearchPlan.of(self._source, Retriever(toolchain, self._pool))
            self._plans[toolchain] = replace(plan, is_tidy=True, refuses_warnings=True)
        rounds = [_REMEMBERED, *self._rounds] if self._is_staged and self._folder.has_searches else self._rounds
        for stages in rounds:
            for one in self._progress.values():
                one.claimed, one.walkers, one.is_walked = set(), 0, False
            title = _TITLES.get(stages[0], "Searching") if stages else "Trying earlier proofs"
            with progress(title, sum(map(self._unclaimed, files))) as advance:
                self._pool.run(partial(self._work, stages=stages), lambda _: advance())

    def searched(self, file: FileWithHoles, goal: HoleGoal) -> Searched | None:
        return self._progress[file].searched.get((goal.start, goal.text))

    def all_searched(self) -> Iterator[Searched]:
        return (searched for one in self._progress.values() for searched in one.searched.values())

    def has_proofs(self, file: FileWithHoles) -> bool:
        return any(searched.proof for searched in self._progress[file].searched.values())

    def lean_for(self, worker: Lean, file: FileWithHoles, toolchain: Toolchain | None = None) -> HoleLean:
        """The file, in the worker's process."""
        self._last_files[worker], toolchain = file, toolchain or file.toolchain
        make = partial(HoleLean, toolchain, file.path, file.text.text, file.module)
        return self._pool.for_file(worker, (file, id(toolchain)), make)  # A scratch build's is equal to the project's.

    def _unclaimed(self, file: FileWithHoles) -> int:
        one = self._progress[file]
        return 0 if one.is_walked else len(one.wanted - one.claimed)

    def _take(self, worker: Lean) -> FileWithHoles | None:
        """Its own file if nobody is at that, else a new one, else the one with the most left for each worker."""
        own = self._last_files.get(worker)
        with self._lock:
            wanted = [file for file in self._progress if self._unclaimed(file) > 0]
            fresh = [file for file in wanted if not self._progress[file].walkers]
            shared = [file for file in wanted if self._unclaimed(file) > 1 or file is own]
            file = own if own in fresh else next(iter(fresh), None) or max(shared, key=self._unclaimed, default=None)
            if file:
                self._progress[file].walkers += 1
            return file

    def _work(self, worker: Lean, stages: Round) -> Iterator[None]:
        while file := self._take(worker):
            one = self._progress[file]
            with suppress(RequestError, MissingImportError):  # Writing the proofs in will meet it again, and say so.
                yield from self._walk(file, self.lean_for(worker, file), stages)
            one.is_walked = True

    def _walk(self, file: FileWithHoles, lean: HoleLean, stages: Round) -> Iterator[None]:
        one = self._progress[file]
        with self._lock:
            wanted = sorted(one.wanted)
        for command in lean.walk():
            if not wanted or command.start > wanted[-1]:
                break
            here = set(wanted[bisect_left(wanted, command.start) : bisect_left(wanted, command.stop)])
            holes = lean.holes() if command.has_holes and not here <= one.claimed else []
            for hole in (hole for hole in holes if hole.goals and not hole.is_data):
                # The word `sorry` ends a hole, and need not start it.
                word = hole.stop - len("sorry")
                with self._lock:
                    is_ours = word in one.wanted and word not in one.claimed
                    one.claimed.add(word)
                if is_ours:
                    if self._search_hole(file, lean, hole, stages):
                        with self._lock:
                            one.wanted.discard(word)
                    yield None
        with self._lock:
            one.wanted &= one.claimed  # The others are in comments, or are no holes for proofs.

    def _search_hole(self, file: FileWithHoles, lean: HoleLean, hole: Hole, stages: Round) -> bool:
        one = self._progress[file]
        for goal in hole.goals:
            earlier = one.searched.get(key := (goal.start, goal.text))
            if not (earlier and earlier.proof):
                now = self._run_round(file, lean, hole, goal, stages) if stages else self._remembered(lean, goal)
                if now is None:
                    return False
                one.searched[key] = now if now.proof else now.after(earlier)
                if not now.proof:
                    return False
        if self._is_staged:
            proof = " ".join("; ".join(one.searched[hole.start, hole.goals[0].text].proof).split())
            note(f"{file.path}:{hole.line} in {hole.goals[0].name}: {proof:.200}")
        return True

    def _remembered(self, lean: HoleLean, goal: HoleGoal) -> Searched | None:
        if (known := self._folder.get(digest(goal.name, goal.text))) is None:
            return None
        with suppress(TheoremError):
            state = lean.step(lean.pose(goal), "\n".join(known.written), self._settings.tactic_timeout)
            lean.release(goal)
            return known if isinstance(state, ProofState) and not state.goals and not state.remarks else None
        return None

    def search_in_place(
        self, file: FileWithHoles, lean: HoleLean, hole: Hole, goal: HoleGoal, check: Check
    ) -> Searched:
        """A new search, with all stages at once."""
        key = self._key(file, goal, self._source.stages, in_place=True)
        search = self._new_search(file, lean, hole, goal)
        return self._folder.get(key) or self._run(search, key, file, lean, goal, check, self._source.stages)

    def _run_round(self, file: FileWithHoles, lean: HoleLean, hole: Hole, goal: HoleGoal, stages: Round) -> Searched:
        unfinished, key = self._progress[file].unfinished, self._key(file, goal, stages, in_place=False)
        search = unfinished.pop((goal.start, goal.text), None) or self._new_search(file, lean, hole, goal)
        if searched := self._folder.get(key):
            search.budget.charge(searched.seconds)
        else:  # The gate sees the proof when it is written in.
            searched = self._run(search, key, file, lean, goal, Closed, stages)
        if not searched.proof and stages != self._rounds[-1]:
            unfinished[goal.start, goal.text] = search
        return searched

    def _key(self, file: FileWithHoles, goal: HoleGoal, stages: Round, in_place: bool) -> str:
        file_key = digest(self._identity, file.toolchain.version, file.imports_fingerprint, file.text.text)
        if not self._is_staged:
            return digest(file_key, goal.start, goal.text, in_place)
        return digest(file_key, goal.start, goal.text, in_place, _NAMES_IN_KEYS.get(stages[0], stages[0].name))

    def _new_search(self, file: FileWithHoles, lean: HoleLean, hole: Hole, goal: HoleGoal) -> Search:
        return Search(
            goal,
            self._source,
            self._settings,
            self._plans[file.toolchain],
            name=f"{goal.name}\n{goal.text}",
            surroundings=lean.context_of(hole),
            clock=self._pool.clock,
        )

    def _run(
        self, search: Search, key: str, file: FileWithHoles, lean: HoleLean, goal: HoleGoal, check: Check, stages: Round
    ) -> Searched:
        """And store its outcome under `key`."""
        seconds_before = search.budget.used
        search.trace.tried.clear()
        result = run(search, lean, check, stages)
        self._pool.clock()  # One that was cut short says nothing.
        lean.release(goal)
        searched = Searched.of(result, search.trace, search.budget.used - seconds_before)
        if result.failure == Ending.MACHINE:
            self.machine_faults.append(f"{file.path}, line {goal.line}: {searched.message.rstrip('.')}. {TRY_AGAIN}")
        else:
            self._folder.add(key, searched)
        if searched.proof and self._is_staged:
            self._folder.add(digest(goal.name, goal.text), searched)
        return searched
