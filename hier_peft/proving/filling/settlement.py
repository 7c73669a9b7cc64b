"""Deciding which proofs are written: the last pass checks exactly the files that the run leaves behind.

Whatever keeps a proof from being written, it is withheld and all files are gone through again without it. So nothing
is called proved on top of a lemma that stays open, and no file changes unless its importers compile with it.
"""

from contextlib import nullcontext
from pathlib import Path

from hier_peft.common.errors import HierPeftError
from hier_peft.common.terminal import warn
from hier_peft.lean.imports import in_import_order
from hier_peft.lean.pool import LeanPool
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.toolchain.scratch import scratch_folder
from hier_peft.proving.filling.build_check import ProjectState
from hier_peft.proving.filling.checking_pass import CheckingPass, Findings, HeldBack
from hier_peft.proving.filling.errors_met import ErrorMet
from hier_peft.proving.filling.files import SourceFile
from hier_peft.proving.filling.filler import HoleResult
from hier_peft.proving.filling.hole_searches import HoleSearches
from hier_peft.proving.filling.snapshot import Snapshot
from hier_peft.proving.filling.write_together import NotWrittenError, write_together

Snapshots = dict[Toolchain, Snapshot]


class Settlement:
    """Make it before the search, so that it notices what is edited from then on."""

    def __init__(self, files: list[SourceFile], checks_importers: bool) -> None:
        self._files, self._checks_importers = files, checks_importers
        self._withheld = HeldBack()
        self._at_start = self._snapshots()
        self.errors: list[str] = []
        """One for each file that Lean did not get through, or that is left alone."""
        self.errors_met: list[ErrorMet] = []

    def settle(self, searches: HoleSearches, pool: LeanPool, write: bool) -> dict[SourceFile, list[HoleResult]]:
        """With `write`, each hole that has an edit is then filled in its file."""
        now = self._snapshots()
        self._withhold_outdated(now)
        while True:  # Each time, more proofs are withheld.
            findings, checked = Findings(), now
            is_through = all(self._attempt(state, searches, findings, pool) for state in self._states(checked))
            now = self._snapshots()
            self._withhold_outdated(now)
            if self._checks_importers:
                self._withhold_unchecked(findings, checked, now)
            is_final = is_through and not any(file in self._withheld.files for file, _ in findings.filled())
            if is_final:
                _warn_of_own_errors(findings)  # First, since a caller may have made warnings errors.
                if not write or self._write(findings):
                    break
        self.errors = [findings.errors[file] for file in self._files if file in findings.errors]
        self.errors_met = [error for file in self._files for error in findings.own_errors.get(file, [])]
        return {file: findings.holes[file] for file in self._files if file in findings.holes}

    def _snapshots(self) -> Snapshots:
        paths: dict[Toolchain, list[Path]] = {}
        for file in self._files:
            for toolchain in filter(None, (file.toolchain, file.linking_toolchain)):
                paths.setdefault(toolchain, []).append(file.path)
        return {toolchain: Snapshot(toolchain, own, self._checks_importers) for toolchain, own in paths.items()}

    def _states(self, snapshots: Snapshots) -> list[ProjectState]:
        """Each project comes after those whose files it builds too."""
        needs = {
            toolchain: {file.toolchain for file in self._files if file.real_path in snapshot.imports} - {toolchain}
            for toolchain, snapshot in snapshots.items()
        }
        return [ProjectState(toolchain, snapshots[toolchain]) for toolchain in in_import_order(needs)]

    def _attempt(self, state: ProjectState, searches: HoleSearches, findings: Findings, pool: LeanPool) -> bool:
        compiles = self._checks_importers and state.toolchain.project
        with scratch_folder() if compiles else nullcontext() as scratch:
            return CheckingPass(state, self._files, searches, self._withheld, findings, scratch).run(pool)

    def _withhold_outdated(self, now: Snapshots) -> None:
        """A file's proofs are about its text and its imports as they were when the search began."""
        for file in self._files:
            try:
                file.text.require_unchanged()
            except HierPeftError as error:
                self._withheld.files.setdefault(file, str(error))
        for toolchain, at_start in self._at_start.items():
            for changed in now[toolchain].changes_since(at_start):
                cause = f"it depends on {changed}, which has changed meanwhile. Run `lake build`, then this again"
                self._withhold(at_start.depending_on(changed), cause)

    def _withhold_unchecked(self, findings: Findings, checked: Snapshots, now: Snapshots) -> None:
        """An importer that has changed since a pass began, or that is new, may no longer compile with the proofs."""
        filled = {file.real_path for file, _ in findings.filled()}
        for toolchain, snapshot in now.items():
            for changed in snapshot.changes_since(checked[toolchain]):
                cause = f"{changed} has changed while its proofs were checked. Run this again"
                for one in (snapshot, checked[toolchain]):
                    self._withhold(one.with_imports(one.depending_on(changed)) & filled, cause)

    def _withhold(self, paths: set[Path], cause: str) -> None:
        for file in self._files:
            if file.real_path in paths:
                self._withheld.files.setdefault(file, f"{file.path} is left alone, since {cause}.")

    def _write(self, findings: Findings) -> bool:
        try:
            write_together({file.text: content for file in self._files if (content := findings.content_of(file))})
        except NotWrittenError as error:
            for file in self._files:
                if file.text in error.reasons:
                    self._withheld.files[file] = error.reasons[file.text]
            return False
        return True


def _warn_of_own_errors(findings: Findings) -> None:
    for file, line in findings.unread_lines.items():
        warn(f"{file.path}, line {line} has an error. A hole in text that Lean cannot read is not listed.")
    if findings.unchecked:
        names = ", ".join(map(str, sorted(findings.unchecked)))
        warn(f"These files import a changed one, and do not compile even without the new proofs: {names}")
