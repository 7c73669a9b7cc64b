"""The outlines of a project's modules, each kept in our cache until its text changes."""

import math
import threading
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from hier_peft import __version__
from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import digest, json_line, read_record, read_text, write_whole
from hier_peft.common.terminal import note, warn
from hier_peft.lean.client import Lean
from hier_peft.lean.index.outline import Definition, Lemma, Outline, PastStep
from hier_peft.lean.index.reader import Reader
from hier_peft.lean.pool import LeanPool
from hier_peft.lean.toolchain.finding import Toolchain, cache_folder
from hier_peft.lean.worker import RequestError

FORMAT_VERSION = 1
"""Raise it whenever the same file would get another outline."""


class ContextError(HierPeftError):
    """Lean was lost while it read a module, so a goal's context would depend on the machine."""


class Index:
    """Threads may share one. It borrows the processes of `pool`, that of the calling job too, to read modules."""

    def __init__(self, toolchain: Toolchain, pool: LeanPool) -> None:
        self.toolchain, self._pool = toolchain, pool
        self._outlines: dict[Path, Outline] = {}
        self._readings: dict[Path, Future[None]] = {}
        """For each module that some thread has set out to read."""
        self.cut_short: set[Path] = set()
        self._looked_for: set[Path] = set()
        self._lock = threading.Lock()

    def at_hand(self, paths: Iterable[Path]) -> list[Path]:
        """Those for whose outlines nobody has to wait."""
        with self._lock:
            paths = list(paths)
            for path in set(paths) - self._looked_for - self._outlines.keys():
                self._looked_for.add(path)
                self._load(path)
            return [path for path in paths if path in self._outlines]

    def read_for(self, paths: Iterable[Path], seconds: float) -> float:
        """In their order, until each worker has spent so long. Returns the longest that one did spend.

        Of a module that is cut short, this run has the part that was read.
        """
        known = set(self.at_hand(paths := list(paths)))
        spent: dict[Lean, float] = defaultdict(float)

        def read(path: Path, worker: Lean) -> None:
            if spent[worker] < seconds:
                start = worker.clock()
                with suppress(ContextError):
                    self._read(path, worker, start + seconds - spent[worker])
                spent[worker] += worker.clock() - start

        if unread := [path for path in paths if path not in known]:
            note(f"Indexing {unread[0].name}{f' and up to {len(unread) - 1:,} more files' if unread[1:] else ''}.")
            self._pool.each(unread, read)
        return max(spent.values(), default=0.0)

    def outlines(self, paths: Iterable[Path]) -> list[Outline]:
        paths = list(paths)
        with self._lock:
            missing = [path for path in paths if path not in self._outlines]
            unread = [path for path in missing if path in self._readings or not self._load(path)]
            new = [path for path in unread if path not in self._readings]
            self._readings |= {path: Future() for path in new}
        if new:
            note(f"Indexing {len(new):,} of the project's files, such as {new[-1].name}.")
        if unread:  # Jobs that need the same modules share the work.
            self._pool.each(sorted(unread, key=lambda path: -path.stat().st_size), self._read_unless_begun)
            for path in unread:
                self._readings[path].result()
        return [self._outlines[path] for path in paths]

    def add(self, path: Path, text: str, outline: Outline, is_incomplete: bool) -> None:
        """An incomplete one is not kept in the cache. A change to its imports may mend a module's errors."""
        self._outlines[path] = outline
        if not is_incomplete:
            record = {"format_version": FORMAT_VERSION, "key": digest(__version__, text), **vars(outline)}
            write_whole(self._entry(path), json_line(record))

    def _entry(self, path: Path) -> Path:
        return cache_folder() / "context" / f"{digest(path, self.toolchain.project, self.toolchain.version)}.json"

    def _load(self, path: Path) -> bool:
        with suppress(HierPeftError, KeyError, TypeError):  # An entry that is damaged is made again.
            record = read_record(self._entry(path), FORMAT_VERSION)
            if record["key"] == digest(__version__, read_text(path)):
                self._outlines[path] = Outline(
                    [Definition(*one) for one in record["definitions"]],
                    [Lemma(*one) for one in record["lemmas"]],
                    [PastStep(*one) for one in record["steps"]],
                )
        return path in self._outlines

    def _read_unless_begun(self, path: Path, worker: Lean) -> None:
        with self._lock:
            reading = self._readings[path]
            if reading.running() or reading.done():
                return
            reading.set_running_or_notify_cancel()
        try:
            self._read(path, worker, math.inf)
        except BaseException as error:
            reading.set_exception(error)
            raise
        reading.set_result(None)

    def _read(self, path: Path, worker: Lean, end: float) -> None:
        lean = self._pool.beside(worker, partial(Lean, self.toolchain))
        faults, usual = len(lean.machine_faults), lean.load_timeout
        with closing(Reader(lean)) as reader:
            try:
                source = reader.open_file(path, text := read_text(path), str(path))
                while not source.commands[-1].is_end and (left := end - lean.clock()) > 0:
                    source.timeout = min(left, usual)
                    reader.read_next()
                if not source.commands[-1].is_end:
                    self.cut_short.add(path)
                self.add(path, text, reader.outline(), bool(source.errors) or path in self.cut_short)
            except (RequestError, HierPeftError) as error:
                self._pool.clock()
                if lean.machine_faults[faults:]:
                    raise ContextError(f"{path} could not be indexed: {error}") from None
                if lean.clock() < end:
                    warn(f"Goals get no context from {path}, or from the rest of it: {error}")
                self.cut_short.add(path)
                self._outlines[path] = reader.outline()
