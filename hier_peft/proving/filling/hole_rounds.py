"""One round over the holes of all files. Any number of workers may share one file."""

import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from hier_peft.common.terminal import progress
from hier_peft.lean.client import Lean
from hier_peft.lean.pool import LeanPool
from hier_peft.lean.toolchain.finding import MissingImportError, Toolchain
from hier_peft.lean.worker import RequestError
from hier_peft.proving.filling.files import SourceFile
from hier_peft.proving.filling.holes import Hole, HoleLean
from hier_peft.proving.filling.workshop import Workshop

Visit = Callable[[SourceFile, HoleLean, Hole], None]
Selects = Callable[[SourceFile, HoleLean], bool]


def word_of(hole: Hole) -> int:
    """Where its `sorry` is, which ends a hole and need not start it."""
    return hole.stop - len("sorry")


@dataclass
class _Progress:
    """Of one file."""

    wanted: set[int]
    claimed: set[int] = field(default_factory=set)
    walkers: int = 0
    is_walked: bool = False

    @property
    def unclaimed(self) -> int:
        return 0 if self.is_walked else len(self.wanted - self.claimed)


class HoleRounds:
    def __init__(self, workshop: Workshop, pool: LeanPool) -> None:
        self._workshop, self._pool = workshop, pool
        self.seconds_loading: dict[SourceFile, float] = {}
        """What it took to get to each file's last hole."""
        self._progress: dict[SourceFile, _Progress] = {}
        self._selects: Selects = SourceFile.selects
        self._last_files: dict[Lean, SourceFile] = {}
        self._lock = threading.Lock()

    def run(
        self, title: str, wanted: Mapping[SourceFile, set[int]], visit: Visit, selects: Selects = SourceFile.selects
    ) -> None:
        """Visit each hole for a proof whose word and command are wanted, with Lean at that command."""
        self._selects = selects
        self._progress = {file: _Progress(words) for file, words in wanted.items()}
        if total := sum(map(len, wanted.values())):
            with progress(title, total) as advance:
                self._pool.run(partial(self._work, visit=visit), lambda _: advance())

    def lean_for(self, worker: Lean, file: SourceFile, toolchain: Toolchain | None = None) -> HoleLean:
        """The file, in the worker's process."""
        self._last_files[worker] = file
        return self._workshop.lean_for(worker, file, HoleLean, toolchain)

    def _take(self, worker: Lean) -> SourceFile | None:
        """Its own file if nobody is at that, else a new one, else the one with the most left for each worker."""
        own = self._last_files.get(worker)
        with self._lock:
            left = {file: one.unclaimed for file, one in self._progress.items() if one.unclaimed}
            fresh = [file for file in left if not self._progress[file].walkers]
            shared = [file for file in left if left[file] > 1 or file is own]
            file = own if own in fresh else next(iter(fresh), None) or max(shared, key=left.__getitem__, default=None)
            if file:
                self._progress[file].walkers += 1
            return file

    def _work(self, worker: Lean, visit: Visit) -> Iterator[None]:
        while file := self._take(worker):
            with suppress(RequestError, MissingImportError):  # Writing the proofs in will meet it again, and say so.
                yield from self._walk(file, self.lean_for(worker, file), visit)
            self._progress[file].is_walked = True

    def _walk(self, file: SourceFile, lean: HoleLean, visit: Visit) -> Iterator[None]:
        one = self._progress[file]
        wanted = sorted(one.wanted)
        lean.stops_after = min(lean.data.count(b"\n", 0, wanted[-1]) + 1, file.last_line)
        for command in lean.walk():
            here = set(wanted[bisect_left(wanted, command.start) : bisect_left(wanted, command.stop)])
            holes = lean.holes() if command.has_holes and self._selects(file, lean) and not here <= one.claimed else []
            for hole in (hole for hole in holes if hole.goals and not hole.is_data):
                with self._lock:
                    is_ours = word_of(hole) in one.wanted and word_of(hole) not in one.claimed
                    one.claimed.add(word_of(hole))
                if is_ours:
                    visit(file, lean, hole)
                    yield None
        self.seconds_loading.setdefault(file, lean.seconds_loading)
