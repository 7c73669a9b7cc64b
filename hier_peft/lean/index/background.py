"""For a server: reading a project's modules in a process of its own, so that no answer waits for them."""

import math
import threading
from contextlib import suppress
from pathlib import Path

from hier_peft.lean.imports import nearest_imports
from hier_peft.lean.index.retriever import Retriever
from hier_peft.lean.pool import LeanPool, PoolOptions, PoolStopped
from hier_peft.lean.toolchain.finding import Toolchain


class BackgroundReading:
    """`retriever` has the steps of each module from when that has been read."""

    def __init__(self, toolchain: Toolchain, options: PoolOptions) -> None:
        self._pool = LeanPool(toolchain, PoolOptions(workers=1, memory_limit=options.memory_limit))
        self.retriever = Retriever(toolchain, self._pool)
        self._wanted: list[Path] = []
        self._asked_for: set[Path] = set()
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def read_imports_of(self, path: Path) -> None:
        """The nearest first, and before all that were asked for earlier."""
        with self._lock:
            if path not in self._asked_for:
                self._asked_for.add(path)
                self._wanted[:0] = nearest_imports([path], self._pool.toolchain)
                if self._thread is None:
                    self._thread = threading.Thread(target=self._read, daemon=True)
                    self._thread.start()

    def pause(self) -> None:
        """It ends with the module that it is at, until a file's imports are asked for again."""
        with self._lock:
            self._wanted.clear()
            self._asked_for.clear()

    def close(self) -> None:
        with self._lock:
            thread, self._wanted = self._thread, []
        self._pool.stop()
        if thread:
            thread.join()
        self._pool.close()

    def _next(self) -> Path | None:
        with self._lock:
            if self._wanted:
                return self._wanted.pop(0)
            self._pool.close()
            self._thread = None
            return None

    def _read(self) -> None:
        while path := self._next():
            with suppress(PoolStopped):
                self.retriever.index.read_for([path], math.inf)
