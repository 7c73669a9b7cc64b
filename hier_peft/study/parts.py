"""A part of a study: a folder that one process fills, and that remembers its settings and whether it is done."""

import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import BusyError, changes, locked, read_record, write_record
from hier_peft.common.terminal import note
from hier_peft.training.child_process import run_python

Arguments = list[str | Path]
RECORD_NAME, LOG_NAME, LOCK_NAME = "_part.json", "_log.txt", "_lock"
_LOG_LINES_SHOWN = 8
_SECONDS_BETWEEN_LOOKS = 0.2


@dataclass
class Part:
    title: str
    folder: Path
    settings: dict[str, Any]
    """All that decides its result."""
    start: Callable[[], Sequence[str | Path] | None]
    """Does the work, or returns the arguments with which a new Python process does it."""
    needs: "Part | None" = None
    start_together: "Callable[[list[Part]], Sequence[str | Path]] | None" = None
    """Parts that have the same one wait for each other, and it stands in for `start` for all that are left of them."""
    is_awaited: bool = False
    """A copy of the study waits while another is at this part, since it would otherwise end with nothing to do."""

    @property
    def is_ready(self) -> bool:
        return self.needs is None or self.needs.is_done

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

    def run_if_free(self, announce: Callable[[str, Path], None], others: Sequence["Part"] = ()) -> bool:
        """False if it is done, or if another copy of the study is at it. `others` start together with it."""
        with suppress(BusyError), ExitStack() as locks:
            for part in (self, *others):
                locks.enter_context(locked(part.folder / LOCK_NAME, if_busy="taken"))
                part.require_same_settings()
            if parts := [part for part in (self, *others) if not part.is_done]:
                for part in parts:
                    announce(part.title, part.folder)
                parts[0]._run_for(parts)
            return bool(parts)
        return False

    def _run_for(self, parts: list["Part"]) -> None:
        new, started = [part for part in parts if not part._record()], time.monotonic()

        def record(done: bool) -> None:
            share = (time.monotonic() - started) / len(parts)
            for part in parts:
                part._write_record(done, part.seconds + share)

        record(done=False)
        try:
            if arguments := self.start_together(parts) if self.start_together else self.start():
                self._run_python(arguments)
        except HierPeftError:
            # The settings may be the cause, so they bind only if there is something to resume.
            for part in new:
                if not any(part.folder.glob("checkpoint-*")):
                    (part.folder / RECORD_NAME).unlink()
            raise
        except KeyboardInterrupt:
            record(done=False)
            note("Stopped. The same command resumes.")
            raise
        record(done=True)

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
    for part in parts:
        while part.is_awaited and not part.is_done and not part.run_if_free(announce):
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def run_if_ready(part: Part) -> bool:
        group = [other for other in parts if part.start_together and other.start_together is part.start_together]
        first, *others = group or [part]
        return all(member.is_ready for member in (first, *others)) and first.run_if_free(announce, others)

    while any(run_if_ready(part) for part in parts if not part.is_done):
        pass
