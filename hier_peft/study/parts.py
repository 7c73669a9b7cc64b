"""A part of a study: a folder that one process fills, and that remembers its settings and whether it is done."""

import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hier_peft.errors import HierPeftError
from hier_peft.files import BusyError, changes, locked, read_record, write_record
from hier_peft.terminal import note
from hier_peft.training.launching import run_python

# Pushes leave out names that start with an underscore.
RECORD_NAME, LOG_NAME, LOCK_NAME = "_part.json", "_log.txt", "_lock"
_LOG_LINES_SHOWN = 8


@dataclass
class Part:
    title: str
    folder: Path
    settings: dict[str, Any]
    """All that decides its result."""
    start: Callable[[], Sequence[str | Path] | None]
    """Does the work, or returns the arguments with which a new Python process does it."""
    needs: "Part | None" = None

    @property
    def is_done(self) -> bool:
        return bool(self._record().get("done"))

    @property
    def seconds(self) -> float:
        return self._record().get("seconds", 0.0)

    def require_same_settings(self) -> None:
        before = self._record().get("settings", self.settings)
        unset = dict.fromkeys(before | self.settings)  # A user's setting that is new, or gone, is a change too.
        if differences := changes(unset | before, unset | self.settings):
            raise HierPeftError(
                f"{self.folder} was begun with other settings: {'; '.join(differences)}. "
                "Choose another --output, or delete that folder to have it made again."
            )

    def run_if_free(self, announce: Callable[[str, Path], None]) -> bool:
        """False if it is done, or if another copy of the study is at it."""
        with suppress(BusyError), locked(self.folder / LOCK_NAME, if_busy="taken"):
            self.require_same_settings()
            if self.is_done:
                return False
            announce(self.title, self.folder)
            is_new, started = not self._record(), time.monotonic() - self.seconds
            self._write_record(done=False, seconds=self.seconds)
            try:
                if arguments := self.start():
                    self._run_python(arguments)
            except HierPeftError:
                # The settings may be the cause, so they bind only if there is something to resume.
                if is_new and not any(self.folder.glob("checkpoint-*")):
                    (self.folder / RECORD_NAME).unlink()
                raise
            except KeyboardInterrupt:
                self._write_record(done=False, seconds=time.monotonic() - started)
                note("Stopped. The same command resumes.")
                raise
            self._write_record(done=True, seconds=time.monotonic() - started)
            return True
        return False

    def _run_python(self, arguments: Sequence[str | Path]) -> None:
        path = self.folder / LOG_NAME
        with path.open("ab") as log:
            status = run_python(arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        if status:
            ending = path.read_text(errors="replace").splitlines()[-_LOG_LINES_SHOWN:]
            shown = "\n".join(f"  {line}" for line in ending)
            raise HierPeftError(f"{self.title} failed with status {status}. The end of {path}:\n{shown}")

    def _record(self) -> dict[str, Any]:
        return read_record(self.folder / RECORD_NAME) if (self.folder / RECORD_NAME).is_file() else {}

    def _write_record(self, done: bool, seconds: float) -> None:
        write_record(self.folder / RECORD_NAME, {"done": done, "seconds": round(seconds, 1), "settings": self.settings})


def run_parts(parts: list[Part], announce: Callable[[str, Path], None]) -> None:
    """Run parts until each is done, or is taken by another copy of the study, or needs one that is."""
    for part in parts:
        part.require_same_settings()
    while True:
        left = [part for part in parts if not part.is_done]
        if not any(part.run_if_free(announce) for part in left if part.needs is None or part.needs.is_done):
            return
