"""The folder of `hier-peft repair`: what became of each broken command, from which a run resumes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from hier_peft.common.job_folder import JobFolder
from hier_peft.common.settings import checked
from hier_peft.proving.repairing.results import Broken

REPAIRS_NAME = "repairs.jsonl"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Stored:
    broken: Broken
    growths: list[tuple[int, int]]
    """Of `CommandRepair`, which needs them to check a mend again."""


class RepairFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._folder = path, JobFolder(path, REPAIRS_NAME, FORMAT_VERSION)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with self._folder.claimed(".locks/repair", f"Another `hier-peft repair` is writing to {self.path}."):
            self._folder.resume([])
            yield

    def get(self, key: str) -> Stored | None:
        row = self._folder.journal.get(key)
        return None if row is None else checked(f"A row of {self._folder.journal.path}", Stored, row)

    def add(self, key: str, stored: Stored) -> None:
        self._folder.journal.add({"key": key, **asdict(stored)})
