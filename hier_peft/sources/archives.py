"""Tar and zip archives. Data is read straight from them, and nothing is unpacked."""

import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, Any, NamedTuple

from hier_peft.errors import HierPeftError


class Member(NamedTuple):
    size: int
    open: Callable[[], IO[bytes]]


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(4) == b"PK\x03\x04":
            return True
    try:
        with tarfile.open(path) as archive:
            return archive.next() is not None
    except (tarfile.TarError, EOFError, zlib.error):
        return False


@contextmanager
def open_archive(path: Path) -> Iterator[dict[str, Member]]:
    """The archive's files by name. One with a link, a device or a path that leads outside is refused whole."""
    try:
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
        with zipfile.ZipFile(path) if is_zip else tarfile.open(path) as archive:
            yield {_checked_name(path, name, is_file): member for name, is_file, member in _members(archive)}
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
        raise HierPeftError(f"{path} is damaged or incomplete ({error}). Download it again.") from error
    except RuntimeError as error:  # how `zipfile` reports a password or a compression that it does not know
        raise HierPeftError(f"{path} cannot be read: {error}. Unpack it yourself, and name the folder.") from error


def _members(archive: Any) -> Iterator[tuple[str, bool, Member]]:
    if isinstance(archive, zipfile.ZipFile):
        for entry in archive.infolist():
            if not entry.is_dir():
                yield entry.filename, True, Member(entry.file_size, partial(archive.open, entry))
    else:
        for member in archive:
            if not member.isdir():
                yield member.name, member.isfile(), Member(member.size, partial(archive.extractfile, member))


def _checked_name(archive: Path, name: str, is_file: bool) -> str:
    path = PureWindowsPath(name)  # the stricter reading: it knows drives and both kinds of slash
    if path.anchor or ".." in path.parts or not is_file:
        fault = "leads outside its folder" if is_file else "is a link or a device"
        raise HierPeftError(f"{archive} is refused: its member {name!r} {fault}.")
    return path.as_posix()
