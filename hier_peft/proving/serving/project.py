"""The context of a goal in the editor, from the project's files as they are saved."""

import os
import threading
from pathlib import Path

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import is_lean_file, read_text
from hier_peft.lean.index.cache import ContextError
from hier_peft.lean.index.reader import Reader
from hier_peft.lean.index.retriever import Retriever
from hier_peft.lean.index.scope import Scope
from hier_peft.lean.pool import LeanPool, PoolOptions
from hier_peft.lean.theorems import clean_text
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.worker import RequestError


class EditedProject:
    """Lean elaborates only text that is in a file of the project. What a client sends could be anybody's code."""

    def __init__(self, toolchain: Toolchain, options: PoolOptions) -> None:
        self._toolchain, self._options, self._lock = toolchain, options, threading.Lock()
        self._start()

    def _start(self) -> None:
        self._pool = LeanPool(self._toolchain, self._options)
        self._reader, self._retriever = Reader(self._pool.leans[0]), Retriever(self._toolchain, self._pool)
        self._saved_at: dict[Path, int] = {}
        self._last: tuple[Path, str, Scope] | None = None

    def close(self) -> None:
        self._pool.close()

    def scope(self, file: str, above: str) -> Scope:
        """For a goal in the declaration that follows the text `above`."""
        path, project = Path(file.replace("\0", "")).resolve(), self._toolchain.project
        if not (project and path.is_relative_to(project) and is_lean_file(path)):
            raise HierPeftError(f"{file} is not in the server's project, {project}. Start it with another --project.")
        above = clean_text(above)
        saved = os.path.commonprefix([read_text(path), above])  # noqa: RUF071 (these are texts)
        text = saved if saved == above else saved[: saved.rfind("\n") + 1]
        with self._lock:
            if any(_saved_at(imported) != time for imported, time in self._saved_at.items()):
                self.close()
                self._start()
            if self._last is None or self._last[:2] != (path, text):
                self._last = path, text, self._read(path, text)
            return self._last[2]

    def _read(self, path: Path, text: str) -> Scope:
        try:
            imports = self._retriever.imports_of(self._reader.open_file(path, text, str(path)), path)
            self._saved_at |= {imported: _saved_at(imported) for imported in imports}
            return self._retriever.after(self._reader.read_rest(), imports)
        except (RequestError, ContextError) as error:
            self.close()
            self._start()  # An error stops a pool for good, and the server must go on.
            raise HierPeftError(f"{path}: {error}") from None


def _saved_at(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0
