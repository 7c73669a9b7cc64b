"""The context of a goal in the editor, from the project's files as they are saved."""

import os
import threading
from pathlib import Path

from hier_peft.context.reading import Reader
from hier_peft.context.retriever import Retriever
from hier_peft.context.scope import Scope
from hier_peft.errors import HierPeftError
from hier_peft.files import read_text
from hier_peft.lean.pool import LeanPool
from hier_peft.lean.theorems import clean_text
from hier_peft.lean.worker import RequestError


class EditedProject:
    """Lean elaborates only text that is in a file of the project. What a client sends could be anybody's code."""

    def __init__(self, pool: LeanPool) -> None:
        self._pool, self._reader = pool, Reader(pool.leans[0])
        self._toolchain = pool.leans[0].toolchain
        self._retriever = Retriever(self._toolchain, pool)
        self._saved_at: dict[Path, int] = {}
        self._last: tuple[Path, str, Scope] | None = None
        self._lock = threading.Lock()

    def scope(self, file: str, above: str) -> Scope:
        """For a goal in the declaration that follows the text `above`."""
        path, project = Path(file.replace("\0", "")).resolve(), self._toolchain.project
        if not (project and path.is_relative_to(project) and path.suffix == ".lean"):
            raise HierPeftError(f"{file} is not in the server's project, {project}. Start it with another --project.")
        above = clean_text(above)
        saved = os.path.commonprefix([read_text(path), above])  # noqa: RUF071 (these are texts)
        text = saved if saved == above else saved[: saved.rfind("\n") + 1]
        with self._lock:
            if any(_saved_at(imported) != time for imported, time in self._saved_at.items()):
                self._reader.lean.close()
                self._retriever, self._saved_at, self._last = Retriever(self._toolchain, self._pool), {}, None
            if self._last is None or self._last[:2] != (path, text):
                self._last = path, text, self._read(path, text)
            return self._last[2]

    def _read(self, path: Path, text: str) -> Scope:
        try:
            imports = self._retriever.imports_of(self._reader.open_file(path, text, str(path)), path)
            self._saved_at |= {imported: _saved_at(imported) for imported in imports}
            return self._retriever.after(self._reader.read_rest(), imports)
        except RequestError as error:
            raise HierPeftError(f"{path}: {error}") from None


def _saved_at(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0
