"""Searching all holes of all files, in rounds from cheap to dear. Any number of workers may share one file."""

import threading
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from hier_peft.common.files import digest
from hier_peft.common.terminal import note, progress
from hier_peft.lean import ProofState, TheoremError
from hier_peft.lean.client import Lean
from hier_peft.lean.index.retriever import Retriever
from hier_peft.lean.pool import LeanPool
from hier_peft.lean.toolchain.finding import MissingImportError, Toolchain
from hier_peft.lean.worker import RequestError
from hier_peft.proving.filling.files import FileWithHoles
from hier_peft.proving.filling.folder import FillFolder, Searched
from hier_peft.proving.filling.holes import Hole, HoleGoal, HoleLean
from hier_peft.proving.search.plan import SearchPlan
from hier_peft.proving.search.result import TRY_AGAIN, Ending
from hier_peft.proving.search.scheduler import search
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.search.trials import SharedWork
from hier_peft.proving.tactics.generator import Generator
from hier_peft.proving.tactics.stages import Stage, stages_of
from hier_peft.proving.tactics.turns import reporting_waits

Round = tuple[Stage, ...]
_REMEMBERED: Round = ()
"""The round that only runs the proofs which earlier runs found for the same goals."""
_ROUNDS = ((Stage.QUICK,), (Stage.NEAR,), (Stage.DEAR, Stage.WHOLE, Stage.DEEP))
_TITLES = {Stage.QUICK: "Trying quick tactics", Stage.NEAR: "Trying the project's lemmas and steps"}
GoalKey = tuple[int, str]
"""The hole's start, and the goal's text."""


@dataclass
class _Progress:
    """Of one file."""

    wanted: set[int]
    """Where the holes are that no round has proved. Until the file has been gone through, where it may have some."""
    searched: dict[GoalKey, Searched] = field(default_factory=dict)
    work: dict[GoalKey, SharedWork] = field(default_factory=dict)
    claimed: set[int] = field(default_factory=set)
    walkers: int = 0
    is_walked: bool = False
    """These three are of the round at hand."""


class HoleSearches:
    def __init__(self, generator: Generator, settings: SearchSettings, folder: FillFolder, pool: LeanPool) -> None:
        self._generator, self._shared_generator = generator, reporting_waits(generator)
        self._settings, self._folder, self._pool = settings, folder, pool
        self.machine_faults: list[str] = []
        """A message for each hole whose search says nothing, because Lean was lost."""
        described = {key: value for key, value in generator.describe().items() if key not in ("location", "training")}
        self._identity = digest(described, asdict(settings))
        own = (tuple(stage for stage in stages if stage in stages_of(generator)) for stages in _ROUNDS)
        self._rounds = list(filter(None, own))
        self._plans: dict[Toolchain, SearchPlan] = {}
        self._progress: dict[FileWithHoles, _Progress] = {}
        self._leans: dict[Lean, tuple[FileWithHoles, HoleLean]] = {}
        self._lock = threading.Lock()

    def search_all(self, files: list[FileWithHoles]) -> None:
        self._progress = {file: _Progress(set(file.sorries)) for file in files}
        for toolchain in dict.fromkeys(file.toolchain for file in files):
            plan = SearchPlan.of(self._generator, Retriever(toolchain, self._pool))
            self._plans[toolchain] = replace(plan, is_tidy=True, refuses_warnings=True)
        is_staged = bool(self._rounds[1:])
        for stages in [_REMEMBERED] * (is_staged and self._folder.has_searches) + self._rounds:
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
        """The worker's process for this file. It keeps what it has elaborated until the worker takes another."""
        earlier, lean = self._leans.get(worker, (None, None))
        toolchain = toolchain or file.toolchain
        if lean is None or earlier is not file or lean.toolchain is not toolchain:
            if lean:
                lean.close()
            lean = HoleLean(toolchain, file.path, file.text.text, file.module, **self._pool.lean_options)
            self._leans[worker] = file, lean
        return lean

    def close(self) -> None:
        for _, lean in self._leans.values():
            lean.close()

    def _unclaimed(self, file: FileWithHoles) -> int:
        one = self._progress[file]
        return 0 if one.is_walked else len(one.wanted - one.claimed)

    def _take(self, worker: Lean) -> FileWithHoles | None:
        """Its own file if nobody is at that, else a new one, else the one with the most left for each worker."""
        own = self._leans.get(worker, (None,))[0]
        with self._lock:
            wanted = [file for file in self._progress if self._unclaimed(file) > 0]
            fresh = [file for file in wanted if not self._progress[file].walkers]
            shared = [file for file in wanted if self._unclaimed(file) > 1 or file is own]
            if file := (own if own in fresh else fresh[0]) if fresh else max(shared, key=self._unclaimed, default=None):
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
                    is_proved = self._search_hole(file, lean, hole, stages)
                    with self._lock:
                        one.wanted.difference_update([word] * is_proved)
                    yield None
        with self._lock:
            one.wanted &= one.claimed  # The others are in comments, or are no holes for proofs.

    def _search_hole(self, file: FileWithHoles, lean: HoleLean, hole: Hole, stages: Round) -> bool:
        one = self._progress[file]
        for goal in hole.goals:
            earlier = one.searched.get(key := (goal.start, goal.text))
            if not (earlier and earlier.proof):
                now = self._search(file, lean, hole, goal, stages) if stages else self._remembered(lean, goal)
                if now is None or not now.proof:
                    one.searched |= {key: now.after(earlier)} if now else {}
                    return False
                one.searched[key] = now
                one.work.pop(key, None)
        if self._rounds[1:]:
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

    def search_in_place(self, file: FileWithHoles, lean: HoleLean, hole: Hole, goal: HoleGoal) -> Searched:
        """With all stages at once, for a Lean that checks each proof where it is to stand."""
        return self._search(file, lean, hole, goal, stages_of(self._generator), in_place=True)

    def _search(
        self, file: FileWithHoles, lean: HoleLean, hole: Hole, goal: HoleGoal, stages: Round, in_place: bool = False
    ) -> Searched:
        one, earlier = self._progress[file], None if in_place else self.searched(file, goal)
        file_key = digest(self._identity, file.toolchain.version, file.imports_fingerprint, file.text.text)
        key = digest(file_key, goal.start, goal.text, in_place, *([stages[0].name] if self._rounds[1:] else []))
        if (searched := self._folder.get(key)) is not None:
            return searched
        plan = replace(self._plans[file.toolchain], stages=stages, seconds_used=earlier.seconds if earlier else 0.0)
        keeps_work = not in_place and stages != self._rounds[-1]
        work = SharedWork() if in_place else one.work.pop((goal.start, goal.text), SharedWork(is_paid_for=True))
        options: dict[str, Any] = {"name": f"{goal.name}\n{goal.text}", "shared": work, "plan": plan}
        options |= {"clock": self._pool.clock, "context": lean.context_of(hole)}
        result = search(goal, lean, self._shared_generator, self._settings, **options)
        self._pool.clock()  # One that was cut short says nothing.
        lean.release(goal)
        searched = Searched.of(result)
        if keeps_work and not searched.proof:
            one.work[goal.start, goal.text] = work
        if result.failure == Ending.MACHINE:
            self.machine_faults.append(f"{file.path}, line {goal.line}: {searched.message.rstrip('.')}. {TRY_AGAIN}")
        else:
            self._folder.add(key, searched)
        if searched.proof and self._rounds[1:]:
            self._folder.add(digest(goal.name, goal.text), searched)
        return searched
