"""The folder in which `fill`, `prove`, `check` or `extract` keeps its progress."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import locked, remove_drafts
from hier_peft.common.journal import Journal


class JobFolder:
    """A job claims it, refuses what is not its own, resumes, and then adds each piece of finished work to `journal`.

    `has_keys` says whether the journal's rows are looked up by their key. Otherwise the job reads the file itself.
    """

    def __init__(self, path: Path, journal: str, version: int = 1, has_keys: bool = True) -> None:
        self.path, self.journal = path, Journal(path / journal, version)
        self._has_keys = has_keys

    def refuse_a_file(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise HierPeftError(f"{self.path} is a file, where a folder is needed. Choose another --output.")

    def refuse_existing(self, files: Iterable[Path]) -> None:
        """For files that the job would replace, and cannot have written yet."""
        for file in files:
            if file.exists():
                raise HierPeftError(f"{file} was not written by this run. Choose another --output.")

    @contextmanager
    def claimed(self, lock: str, if_busy: str) -> Iterator[None]:
        """`lock` is a path in the folder. It must never change, so that all releases exclude each other."""
        self.refuse_a_file()
        with locked(self.path / lock, if_busy):
            yield

    def resume(self, replaced: Iterable[Path]) -> None:
        """Read the journal, and clear away what a kill left: a row cut short, and the drafts of the `replaced` files.

        The caller holds the lock under which those files are written, so nobody is still at one of their drafts.
        """
        if self._has_keys:
            self.journal.resume()
        self.journal.mend()
        remove_drafts(replaced)

    def remove(self, lock: str) -> None:
        """For a job that keeps its result elsewhere, once that is whole."""
        self.journal.path.unlink()
        (self.path / lock).unlink()
        with suppress(OSError):  # It may hold a file of the user's.
            self.path.rmdir()
