"""A run's folder, which several ranks write to and which any of them may leave at any moment."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hier_peft.errors import HierPeftError
from hier_peft.proving.results import MANIFEST_NAME, RESULTS_NAME, Result, read_manifest, read_results

PROOFS_NAME = "proofs"
_LOCKS_NAME = ".locks"
# They say what a run was for its reader, and decide no result.
_DESCRIPTIONS = ("location", "training")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.results_path, self.manifest_path = path / RESULTS_NAME, path / MANIFEST_NAME

    def require_same(self, manifest: Mapping[str, Any]) -> None:
        """Refuse to add to results that were found otherwise. Sections that `manifest` lacks are not compared."""
        if self.path.exists() and not self.path.is_dir():
            raise HierPeftError(f"{self.path} is a file. A run's output is a folder.")
        # A run that failed before its first row, perhaps because of a setting, binds nobody.
        if self._has_rows():
            self._require_manifest(manifest)

    def _has_rows(self) -> bool:
        return self.results_path.exists() and self.results_path.stat().st_size > 0

    def _require_manifest(self, manifest: Mapping[str, Any]) -> None:
        if not self.manifest_path.exists():
            raise HierPeftError(f"{self.path} has results but no {MANIFEST_NAME}. Choose another --output.")
        saved = read_manifest(self.manifest_path)
        changes = [
            f"{section}.{key} was {saved[section].get(key)!r:.80} and is now {value!r:.80}"
            for section in ("theorems", "generator", "search", "versions")
            for key, value in manifest.get(section, {}).items()
            if value != saved[section].get(key)
            and key not in _DESCRIPTIONS
            and (section != "versions" or key == "lean")
        ]
        if changes:
            raise HierPeftError(
                f"{self.path} holds a run with other settings: {'; '.join(changes)}. "
                "Resume it as it was started, or choose another --output."
            )

    @contextmanager
    def claimed(self, rank: int) -> Iterator[None]:
        try:
            (self.path / _LOCKS_NAME).mkdir(parents=True, exist_ok=True)
            claim = FileLock(self.path / _LOCKS_NAME / f"rank-{rank}").acquire(blocking=False)
        except Timeout:
            raise HierPeftError(f"Another `hier-peft prove` is writing to {self.path}.") from None
        except OSError as error:
            raise HierPeftError(f"{self.path} cannot be written: {error.strerror}.") from error
        with claim:
            yield

    def start(self, manifest: Mapping[str, Any]) -> dict[str, Result]:
        """The results so far."""
        with self._locked():
            self.require_same(manifest)
            if not self._has_rows():
                if self.manifest_path.exists():
                    read_manifest(self.manifest_path)  # another program's file of that name must not be replaced
                _replace(self.manifest_path, (json.dumps(manifest, indent=2) + "\n").encode())
            (self.path / PROOFS_NAME).mkdir(exist_ok=True)
            self._append(b"")
            return read_results(self.results_path)

    def add(self, result: Result, number: int, manifest: Mapping[str, Any]) -> None:
        """`number`, the theorem's place in the run, keeps file names apart whatever the theorems are called."""
        with self._locked():
            self._require_manifest(manifest)  # another rank may have been started with other settings
            if result.source is not None:
                stem = re.sub(r"[^A-Za-z0-9_]+", "_", result.name)[:100]
                result.proof_file = f"{PROOFS_NAME}/{number:04}_{stem}.lean"
                _replace(self.path / result.proof_file, result.source.encode())
            self._append(result.to_line())

    def finish(self, names: list[str]) -> dict[str, Result]:
        """The results so far. Once all are there, they are put in the theorems' order."""
        with self._locked():
            self._append(b"")
            results = read_results(self.results_path)
            if results.keys() == set(names) and list(results) != names:
                results = {name: results[name] for name in names}
                _replace(self.results_path, b"".join(result.to_line() for result in results.values()))
            return results

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with FileLock(self.path / _LOCKS_NAME / "results"):
                yield
        except OSError as error:
            raise HierPeftError(f"{self.path} cannot be written: {error}.") from error

    def _append(self, line: bytes) -> None:
        with self.results_path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                whole, line_break, last = file.read().rpartition(b"\n")
                try:
                    json.loads(last)
                    line = b"\n" + line
                except ValueError:  # a writer was killed in mid-row; that theorem is searched again
                    file.truncate(len(whole + line_break))
            file.write(line)
            file.flush()
            os.fsync(file.fileno())


def _replace(path: Path, content: bytes) -> None:
    unfinished = path.with_name(path.name + ".partial")
    with unfinished.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)
