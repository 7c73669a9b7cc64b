"""A part of a study: a folder that one process fills, and that remembers its settings and whether it is done."""

import fcntl
import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hier_peft.errors import HierPeftError
from hier_peft.terminal import printable

# Pushes leave out names that start with an underscore.
RECORD_NAME, LOG_NAME, LOCK_NAME = "_part.json", "_log.txt", "_lock"
FORMAT_VERSION = 1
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
        now = json.loads(json.dumps(self.settings))
        changes = [
            f"{name} was {before.get(name)!r:.200} and is now {now.get(name)!r:.200}"
            for name in before | now
            if before.get(name) != now.get(name)
        ]
        if changes:
            raise HierPeftError(
                f"{self.folder} was begun with other settings: {'; '.join(changes)}. "
                "Choose another --output, or delete that folder to have it made again."
            )

    def run_if_free(self, announce: Callable[[str, Path], None]) -> bool:
        """False if it is done, or if another copy of the study is at it."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / LOCK_NAME).open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            self.require_same_settings()
            if self.is_done:
                return False
            announce(self.title, self.folder)
            is_new, started = not self._record(), time.monotonic() - self.seconds
            self._write_record(done=False, seconds=self.seconds)
            try:
                if arguments := self.start():
                    self._run_python(arguments, lock.fileno())
            except HierPeftError:
                # The settings may be the cause, so they bind only if there is something to resume.
                if is_new and not any(self.folder.glob("checkpoint-*")):
                    (self.folder / RECORD_NAME).unlink()
                raise
            except (SystemExit, KeyboardInterrupt):
                self._write_record(done=False, seconds=time.monotonic() - started)
                raise
            self._write_record(done=True, seconds=time.monotonic() - started)
        return True

    def _run_python(self, arguments: Sequence[str | Path], lock: int) -> None:
        path = self.folder / LOG_NAME
        with path.open("ab") as log:
            # The child holds the lock too, so that the part stays taken if only this process is killed.
            child = subprocess.Popen(
                [sys.executable, *arguments], stdin=subprocess.DEVNULL, stdout=log, stderr=log, pass_fds=[lock]
            )
            with _passing_signals_to(child) as received:
                status = child.wait()
        if received and status:
            print("Stopped. The same command resumes.", file=sys.stderr)
            raise SystemExit(128 + received[0])
        if status:
            ending = path.read_text(errors="replace").splitlines()[-_LOG_LINES_SHOWN:]
            shown = "\n".join(f"  {printable(line)}" for line in ending)
            raise HierPeftError(f"{self.title} failed with status {status}. The end of {path}:\n{shown}")
        if received:
            signal.raise_signal(received[0])

    def _record(self) -> dict[str, Any]:
        path = self.folder / RECORD_NAME
        try:
            record = json.loads(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except ValueError as error:
            raise HierPeftError(f"{path} is damaged ({error}). Delete it, and the part is resumed.") from error
        if not isinstance(record, dict) or record.get("format_version") != FORMAT_VERSION:
            raise HierPeftError(f"{path} is not in format {FORMAT_VERSION}. If a later release wrote it, upgrade.")
        return record

    def _write_record(self, done: bool, seconds: float) -> None:
        record = {"format_version": FORMAT_VERSION, "done": done, "seconds": round(seconds, 1)}
        draft = self.folder / f"{RECORD_NAME}.draft"
        draft.write_text(json.dumps({**record, "settings": self.settings}, indent=2) + "\n")
        draft.replace(self.folder / RECORD_NAME)


def run_parts(parts: list[Part], announce: Callable[[str, Path], None]) -> None:
    """Run parts until each is done, or is taken by another copy of the study, or needs one that is."""
    for part in parts:
        part.require_same_settings()
    while True:
        left = [part for part in parts if not part.is_done]
        if not any(part.run_if_free(announce) for part in left if part.needs is None or part.needs.is_done):
            return


@contextmanager
def _passing_signals_to(child: subprocess.Popen[bytes]) -> Iterator[list[int]]:
    """A recipe that is told to stop saves a checkpoint first, so it must be waited for."""
    received: list[int] = []

    def pass_on(number: int, frame: Any) -> None:
        received.append(number)
        if number != signal.SIGINT:  # The terminal has sent that to the child already.
            child.send_signal(number)

    handlers = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
