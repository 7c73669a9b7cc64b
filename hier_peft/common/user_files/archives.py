"""Tar and zip archives. Data is read straight from them, and nothing is unpacked."""

import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from hier_peft.common.errors import HierPeftError
from hier_peft.common.user_files.files import Opener


def is_archive(path: Path) -> bool:
    if _is_zip(path):
        return True
    try:
        with tarfile.open(path) as archive:
            return archive.next() is not None
    except (tarfile.TarError, EOFError, zlib.error):
        return False


def _is_zip(path: Path) -> bool:
    # `zipfile.is_zipfile` looks at the end, which a cut download lacks.
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


@contextmanager
def open_archive(path: Path) -> Iterator[dict[str, Opener]]:
    """The archive's files by name. One with a link, a device or a path that leads outside is refused whole."""
    with _opened(path, zipfile.ZipFile if _is_zip(path) else tarfile.open, path) as archive:
        if isinstance(archive, zipfile.ZipFile):
            files = {_checked_name(path, one.filename, True): one for one in archive.infolist() if not one.is_dir()}
            open_member = archive.open
        else:
            files = {_checked_name(path, one.name, one.isfile()): one for one in archive if not one.isdir()}
            open_member = archive.extractfile
        yield {name: partial(_opened, path, open_member, member) for name, member in files.items()}


@contextmanager
def _opened(path: Path, open_part: Callable[[Any], Any], part: Any) -> Iterator[Any]:
    """The archive at `path`, or one of its members, with a message for whatever goes wrong while it is read."""
    try:
        with open_part(part) as opened:
            yield opened
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
        raise HierPeftError(f"{path} is damaged or incomplete ({error}). Download it again.") from error
    except RuntimeError as error:  # how `zipfile` reports a password or a compression that it does not know
        raise HierPeftError(f"{path} cannot be read: {error}. Unpack it yourself, and name the folder.") from error


def _checked_name(archive: Path, name: str, is_file: bool) -> str:
    path = PureWindowsPath(name)  # the stricter reading: it knows drives and both kinds of slash
    if path.anchor or ".." in path.parts or not is_file:
        fault = "leads outside its folder" if is_file else "is a link or a device"
        raise HierPeftError(f"{archive} is refused: its member {name!r} {fault}.")
    return path.as_posix()
