"""`WarmFile`: one file that stays elaborated in a Lean of its own, from one call to the next."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import cast

from hier_peft.lean.client import Lean
from hier_peft.lean.deadline import Deadline
from hier_peft.lean.index.background import BackgroundReading
from hier_peft.lean.index.retriever import Retriever
from hier_peft.lean.pool import PoolOptions
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.worker import RequestError
from hier_peft.proving.filling.files import SourceFile
from hier_peft.proving.filling.holes import HoleLean
from hier_peft.proving.filling.workshop import Walking, Workshop
from hier_peft.proving.repairing.broken_lean import BrokenLean
from hier_peft.proving.tactics.choice import SourceChoice

_CALLS_REMEMBERED = 50
"""Each call reads what the earlier ones have stored, which must not grow for ever."""


class _ForBothTools(HoleLean, BrokenLean):
    pass


class WarmFile(Workshop):
    """It holds for as long as the file's imports stay as they are, since a process imports only once."""

    reads_imports = False

    def __init__(self, file: SourceFile, options: PoolOptions, choice: SourceChoice) -> None:
        super().__init__(PoolOptions(workers=1, memory_limit=options.memory_limit), choice)
        self.imports_fingerprint, self._module = file.imports_fingerprint, file.module
        self.reading = BackgroundReading(file.toolchain, options)
        self.toolchain = file.toolchain
        self._folder = tempfile.TemporaryDirectory(prefix="hier-peft-")
        self._calls = 0

    @property
    def output(self) -> Path:
        return Path(self._folder.name) / "searches"

    def begin_call(self, deadline: Deadline) -> None:
        self._deadline, self._calls = deadline, self._calls + 1
        if self._calls % _CALLS_REMEMBERED == 0:
            shutil.rmtree(self.output, ignore_errors=True)
        self.lost_servers.clear()
        for lean in self.pool_for(self.toolchain).leans:
            with suppress(RequestError):  # One that was killed between two calls must not fail in the middle of this.
                lean.worker().request("ping", lean.load_timeout)

    def close(self) -> None:
        if self._pool:
            self._pool.stop()
        super().close()
        self.reading.close()
        self._folder.cleanup()

    def toolchain_of(self, project: Path | None) -> Toolchain:
        return self.toolchain

    def retriever_for(self, toolchain: Toolchain) -> Retriever:
        return self.reading.retriever

    def can_load(self, file: SourceFile) -> bool:
        return True

    def lean_for(
        self, worker: Lean, file: SourceFile, kind: Callable[..., Walking], toolchain: Toolchain | None = None
    ) -> Walking:
        file.module = self._module  # Asking Lake again would take longer than many a call.
        return cast(Walking, super().lean_for(worker, file, _ForBothTools, toolchain))
