"""`Handles`: the proof states and runs of drafts that one Lean process keeps for us."""

from collections import OrderedDict

from hier_peft.lean.drafts import DraftRun
from hier_peft.lean.theorems import Theorem
from hier_peft.lean.worker import Worker

StateKey = tuple[Theorem | DraftRun, int, tuple[str, ...]]
"""What was posed or run, the number of its block, and the tactics since."""


class Handles:
    """Beyond the `limit`, the least recently used is freed. Whoever needs it again rebuilds it."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._kept: OrderedDict[StateKey, tuple[Worker, int]] = OrderedDict()

    def __contains__(self, key: StateKey) -> bool:
        return key in self._kept

    def __getitem__(self, key: StateKey) -> int:
        self._kept.move_to_end(key)
        return self._kept[key][1]

    def keep(self, key: StateKey, worker: Worker, handle: int) -> None:
        if key in self._kept:
            self._free(key)
        self._kept[key] = worker, handle
        if len(self._kept) > self.limit:
            self._free(next(iter(self._kept)))

    def free_all_of(self, start: Theorem | DraftRun) -> None:
        for key in [key for key in self._kept if key[0] == start]:
            self._free(key)

    def free_all(self) -> None:
        for key in list(self._kept):
            self._free(key)

    def _free(self, key: StateKey) -> None:
        worker, handle = self._kept.pop(key)
        worker.free(handle)
