"""`LeanProcess`: room for one running copy of our Lean program, which several `Lean`s may use in turn."""

import threading
import time

from hier_peft.lean.deadline import Deadline
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.worker import RequestError, Worker


class LeanProcess:
    """It is started when first needed, and again after a crash. Once `stop` is set, every request fails."""

    def __init__(self, memory_limit_mb: int, stop: threading.Event) -> None:
        self._memory_limit_mb, self._stop = memory_limit_mb, stop
        self._worker: Worker | None = None
        self._toolchain: Toolchain | None = None
        self._seconds_waited = 0.0
        self.deadline, self.is_searching = Deadline(), False
        self.starts = 0
        self.machine_faults: list[str] = []
        """Why it has been lost, each time that the machine was at fault and not the text."""

    def running(self, toolchain: Toolchain) -> Worker:
        if self._stop.is_set():
            raise RequestError("crash", "Lean was stopped")
        # Toolchains that are equal may still differ in what they can import.
        if self._worker is None or self._worker.has_ended() or toolchain is not self._toolchain:
            self.close()
            self._worker = Worker(
                toolchain, self._memory_limit_mb, self._stop, self.machine_faults, self._add_wait, self.is_late
            )
            self._toolchain = toolchain
            self.starts += 1
        return self._worker

    def is_late(self) -> bool:
        return self.deadline.has_come(self.is_searching)

    def clock(self) -> float:
        """It stands still while Lean waits for a core."""
        return time.monotonic() - self._seconds_waited

    def _add_wait(self, seconds: float) -> None:
        self._seconds_waited += seconds

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()
        self._worker = None
