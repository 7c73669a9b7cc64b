"""The context of a goal in the editor, from the project's files as they are saved."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import is_lean_file, read_text
from hier_peft.lean.client import Lean
from hier_peft.lean.index.background import BackgroundReading
from hier_peft.lean.index.outline import Lemma
from hier_peft.lean.index.reader import Reader
from hier_peft.lean.index.scope import Offer, Searchable
from hier_peft.lean.pool import PoolOptions
from hier_peft.lean.theorems import clean_text
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.worker import RequestError


class EditedProject:
    """Lean elaborates only text that is in a file of the project. What a client sends could be anybody's code."""

    def __init__(self, toolchain: Toolchain, options: PoolOptions) -> None:
        self._toolchain, self._options, self._lock = toolchain, options, threading.Lock()
        self._start()

    def _start(self) -> None:
        self._lean = Lean(self._toolchain, memory_limit_mb=self._options.memory_limit)
        self._reader, self._imports = Reader(self._lean), BackgroundReading(self._toolchain, self._options)
        self._saved_at: dict[Path, int] = {}
        self._own: Searchable | None = None

    def close(self) -> None:
        self._imports.close()
        self._lean.close()

    def offer(self, file: str, above: str, state: str, mentions: Sequence[str]) -> Offer:
        """For a goal in the declaration that follows the text `above`. It waits for none of the file's imports."""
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
            try:
                return self._offer(path, text, state, mentions)
            except RequestError as error:
                raise HierPeftError(f"{path}: {error}") from None

    def _offer(self, path: Path, text: str, state: str, mentions: Sequence[str]) -> Offer:
        source, retriever = self._reader.open_file(path, text, str(path)), self._imports.retriever
        imports = retriever.imports_of(source, path)
        self._saved_at |= {imported: _saved_at(imported) for imported in imports}
        self._imports.read_imports_of(path)
        offer = retriever.at_hand(self._own_part(), imports).offer(state, mentions)
        if offer.is_whole:
            return offer
        reply = source.worker.request("lemmas", source.timeout, place=source.commands[-1].place, mentions=mentions)[1]
        return offer.with_lemmas([Lemma(0, **one) for one in reply["lemmas"]])

    def _own_part(self) -> Searchable:
        """Most questions in a row are about one declaration."""
        outline = self._reader.read_rest()
        if self._own is None or self._own.outline != outline:
            self._own = Searchable.of(outline)
        return self._own


def _saved_at(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0
