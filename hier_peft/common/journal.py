"""The record of finished work, from which a job resumes however it was ended."""

import json
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import json_line, parse_record, writing

_START_OF_A_ROW = b'{"format_version"'


class Journal:
    """A JSON Lines file that only grows. A row that a kill cut short is dropped, and its work is done again.

    Threads may share one. Processes that share the file hold a lock around each call.
    """

    def __init__(self, path: Path, version: int = 1) -> None:
        self.path, self._version = path, version
        self._offsets: dict[str, int] = {}
        """Of the last row with each key. The rows themselves may not fit in memory."""
        self._lock = threading.Lock()

    def add(self, *rows: Mapping[str, Any]) -> None:
        """They are on disk when this returns."""
        with self._lock, writing(self.path), self.path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                start = file.seek(0)
                for last in file:
                    if last.endswith(b"\n"):
                        start += len(last)
                if _is_cut_short(last):
                    file.seek(file.truncate(start))
                else:
                    file.write(b"\n")
            for row in rows:
                if "key" in row:
                    self._offsets[row["key"]] = file.tell()
                file.write(json_line({"format_version": self._version, **row}))
            file.flush()
            os.fsync(file.fileno())

    def mend(self) -> None:
        """Create the file, or make it end with a whole row."""
        self.add()

    def resume(self) -> None:
        """Find the rows of earlier runs, for `get`. A file with a row that has no `key` is refused, and left alone."""
        with writing(self.path), self.path.open("a+b") as file:
            offset = file.seek(0)
            for number, line in enumerate(file, 1):
                is_ours = number > 1 or _START_OF_A_ROW.startswith(line[: len(_START_OF_A_ROW)])
                if is_ours and _is_cut_short(line):
                    break
                key = parse_record(line, where := f"{self.path}, line {number}", self._version).get("key")
                if not isinstance(key, str):
                    raise HierPeftError(f"{where}: this command did not write it. Choose another --output.")
                self._offsets[key] = offset
                offset += len(line)

    def get(self, key: str) -> dict[str, Any] | None:
        """The last row that was added under this `key`, without that and its version."""
        with self._lock:
            if key not in self._offsets:
                return None
            with self.path.open("rb") as file:
                file.seek(self._offsets[key])
                row = json.loads(file.readline())
        return {name: value for name, value in row.items() if name not in ("format_version", "key")}


def _is_cut_short(line: bytes) -> bool:
    if line.endswith(b"\n"):
        return False
    try:
        json.loads(line)
    except ValueError:
        return True
    return False
