"""A run's folder, which several ranks write to and which any of them may leave at any moment."""

import json
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import changes, json_line, locked, write_record, write_whole, writing
from hier_peft.common.job_folder import JobFolder
from hier_peft.common.journal import Journal
from hier_peft.common.user_files.folders import FAILED_STEPS_NAME, FOUND_STEPS_NAME, PAIRS_NAME
from hier_peft.data.step_rows import in_file
from hier_peft.proving.runs.results import MANIFEST_NAME, RESULTS_NAME, read_manifest, read_results
from hier_peft.proving.search.result import RULES, UNPOSED, Result, TrainingRows

PROOFS_NAME = "proofs"
_LOCKS_NAME = ".locks"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.results_path, self.manifest_path = path / RESULTS_NAME, path / MANIFEST_NAME
        self.steps_path, self._pairs_path = path / FOUND_STEPS_NAME, path / PAIRS_NAME
        self._tried_paths = (path / FAILED_STEPS_NAME, self._pairs_path)
        self._folder = JobFolder(path, RESULTS_NAME, has_keys=False)
        self.journal = self._folder.journal
        self._ledger = path / _LOCKS_NAME / "proof-files"
        """The name of each proof file that we have written here."""

    def require_same(self, manifest: Mapping[str, Any]) -> None:
        """Refuse to add to results that were found otherwise. Sections that `manifest` lacks are not compared."""
        self._folder.refuse_a_file()
        # A run that searched for nothing, perhaps because of a setting, binds nobody.
        if self._has_rows() and self._unposed() is None:
            self._require_manifest(manifest)

    def _unposed(self) -> int | None:
        """How many rows there are, if each is of a theorem that could not be posed."""
        with suppress(HierPeftError):  # A file that cannot be read may be anybody's.
            read_manifest(self.manifest_path)
            results = read_results(self.results_path).values()
            return len(results) if all(result.failure in UNPOSED for result in results) else None
        return None

    def _has_rows(self) -> bool:
        return self.results_path.exists() and self.results_path.stat().st_size > 0

    def _require_manifest(self, manifest: Mapping[str, Any]) -> None:
        if not self.manifest_path.exists():
            raise HierPeftError(f"{self.path} has results but no {MANIFEST_NAME}. Choose another --output.")
        if differences := self._differences(manifest):
            raise HierPeftError(
                f"{self.path} holds a run with other settings: {'; '.join(differences)}. "
                "Resume it as it was started, or choose another --output."
            )

    def _differences(self, manifest: Mapping[str, Any]) -> list[str]:
        saved = read_manifest(self.manifest_path)
        return changes({"pairs": saved.get("pairs", False)}, {"pairs": manifest.get("pairs", False)}) + [
            change
            for section in ("theorems", "generator", "search", "versions")
            for change in changes(saved[section], _deciding(section, manifest), f"{section}.")
        ]

    def claimed(self, rank: int) -> AbstractContextManager[None]:
        return self._folder.claimed(f"{_LOCKS_NAME}/rank-{rank}", f"Another command is writing to {self.path}.")

    def resume(self) -> None:
        """In place of `start`, for a job that writes only the manifest and the results, and has found them its own."""
        with self._locked():
            self._folder.resume([self.manifest_path, self.results_path])

    def start(
        self, manifest: Mapping[str, Any], names: Sequence[str] = (), may_restart: bool = True
    ) -> dict[str, Result]:
        """The results so far. Proof files of ours that none of them names are deleted. `names` are the theorems'.

        A run in which no theorem elaborated starts afresh. If the settings are the same, it does so only once it has
        ended, and only if `may_restart`: other ranks may still be at it, or may just have ended it.
        """
        with self._locked():
            self.require_same(manifest)
            unposed = self._unposed()
            if unposed and (self._differences(manifest) or (may_restart and unposed == len(names))):
                write_whole(self.results_path, b"")
            ours = set(self._ledger.read_text().split()) if self._ledger.exists() else set()
            drafted = [self.manifest_path, self.results_path, self.steps_path, *self._tried_paths]
            drafted += [self.path / file for file in ours]
            if self.manifest_path.exists():
                read_manifest(self.manifest_path)  # another program's file of that name must not be replaced
                ours |= {_proof_file(number, name) for number, name in enumerate(names, 1)}  # from before the ledger
            else:
                self._folder.refuse_existing([self.steps_path])
            if manifest.get("pairs") and not self._keeps_pairs():
                self._folder.refuse_existing(self._tried_paths)
            if not self._has_rows():
                write_record(self.manifest_path, manifest)
            (self.path / PROOFS_NAME).mkdir(exist_ok=True)
            self._folder.resume(drafted)
            results = read_results(self.results_path)
            stale = ours - {result.proof_file for result in results.values()}
            for file in (self.path / PROOFS_NAME).iterdir():
                if f"{PROOFS_NAME}/{file.name}" in stale:
                    file.unlink()
            self._tidy_steps(results)
            return results

    def add(self, result: Result, rows: TrainingRows, number: int, manifest: Mapping[str, Any]) -> None:
        with self._locked():
            self._require_manifest(manifest)  # another rank may have been started with other settings
            if result.source is not None:
                result.proof_file = _proof_file(number, result.name)
                with self._ledger.open("a") as ledger:
                    ledger.write(f"{result.proof_file}\n")
                write_whole(self.path / result.proof_file, result.source)
                Journal(self.steps_path).add(*in_file(rows.steps, result.proof_file))
            for path, tried in zip(self._tried_paths, (rows.failed, rows.pairs), strict=True):
                if tried:
                    Journal(path).add(*({**row, "name": result.name} for row in tried))
            self.journal.add(result.to_row())

    def revise(self, verdicts: Mapping[str, bool]) -> None:
        """For rows of earlier rules, whether each still holds. One that does not is dropped, to be searched again."""
        with self._locked():
            results = self._read()
            for name, holds in verdicts.items():
                results[name].rules = RULES
                if not holds:
                    del results[name]
            self._write(results.values())

    def _write(self, results: Iterable[Result]) -> None:
        write_whole(self.results_path, b"".join(json_line(result.to_row()) for result in results))

    def count_pairs(self) -> int:
        return self._pairs_path.read_bytes().count(b"\n")

    def _keeps_pairs(self) -> bool:
        return self.manifest_path.exists() and bool(read_manifest(self.manifest_path).get("pairs"))

    def finish(self, names: list[str]) -> dict[str, Result]:
        """The results so far. Once all are there, they are put in the theorems' order."""
        with self._locked():
            results = self._read()
            if results.keys() == set(names) and list(results) != names:
                results = {name: results[name] for name in names}
                self._write(results.values())
            self._tidy_steps(results)
            return results

    def _tidy_steps(self, results: Mapping[str, Result]) -> None:
        """Keep the training data of the theorems that have a row, in an order that no worker's speed decides."""
        _keep_rows(self.steps_path, "file", {result.proof_file for result in results.values()})
        if self._keeps_pairs():
            for path in self._tried_paths:
                _keep_rows(path, "name", results)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Ranks write only while they hold this, so a draft that its holder finds is that of a dead one."""
        with locked(self.path / _LOCKS_NAME / "results"), writing(self.path):
            yield

    def _read(self) -> dict[str, Result]:
        self.journal.mend()  # A rank may have been killed in mid-row.
        return read_results(self.results_path)


def _keep_rows(path: Path, key: str, values: Container[str | None]) -> None:
    lines = {}
    content = path.read_bytes() if path.exists() else b""
    for line in content.split(b"\n"):
        with suppress(ValueError, KeyError, TypeError):
            if (value := json.loads(line)[key]) in values:
                lines[line + b"\n"] = value
    write_whole(path, b"".join(sorted(lines, key=lines.__getitem__)))


def _proof_file(number: int, name: str) -> str:
    """`number`, the theorem's place in the run, keeps file names apart whatever the theorems are called."""
    return f"{PROOFS_NAME}/{number:04}_{re.sub(r'[^A-Za-z0-9_]+', '_', name)[:100]}.lean"


def _deciding(section: str, manifest: Mapping[str, Any]) -> dict[str, Any]:
    """The rest says what a run was for its reader, and decides no result."""
    entries = manifest.get(section, {})
    deciding = {"lean"} if section == "versions" else entries.keys() - {"location", "training"}
    return {key: value for key, value in entries.items() if key in deciding}
