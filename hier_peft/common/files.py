"""Our own files: versioned records, replacement that is whole or not at all, and locks.

The rule that all writing follows: we delete or replace only what we wrote, and only once its replacement is whole.
"""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from hier_peft.common.errors import HierPeftError

MAX_TEXT_BYTES = 16 * 2**20
PathLike = str | os.PathLike[str]
_DRAFT = re.compile(r"\.(?P<target>[0-9a-f]{16})\.[0-9a-f]{32}\.draft")
"""It holds a digest of its target's name, since the name itself may leave no room for more."""


class NamesPath:
    """A job's result, which the next job takes as a path."""

    output: Path

    def __fspath__(self) -> str:
        return str(self.output)


def as_path(path: PathLike) -> Path:
    return Path(as_name(path))


def as_name(path: PathLike) -> str:
    """For what may also be a hub name or a URL, which `Path` would garble."""
    return os.path.expanduser(path)  # noqa: PTH111


def is_lean_file(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(".lean")


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def read_text(path: Path, max_bytes: int | None = MAX_TEXT_BYTES) -> str:
    try:
        if max_bytes is not None and path.stat().st_size > max_bytes:
            raise HierPeftError(f"{path}: larger than {max_bytes // 2**20} MB. Split it into smaller files.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise HierPeftError(f"{path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise HierPeftError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from error
    if "\0" in text:
        raise HierPeftError(f"{path}: holds NUL bytes, as UTF-16 does. Save the file as UTF-8.")
    return text


def read_record(path: Path, newest: int = 1) -> dict[str, Any]:
    """One of our JSON files, in a format from version 1 to `newest`."""
    try:
        return parse_record(path.read_bytes(), str(path), newest)
    except OSError as error:
        raise HierPeftError(f"{path} cannot be read: {error.strerror}.") from error


def read_rows(path: Path, newest: int = 1, unversioned: int | None = None) -> Iterator[tuple[str, dict[str, Any]]]:
    """The records of one of our JSON Lines files, each after its place."""
    for number, line in enumerate(read_text(path, max_bytes=None).split("\n"), 1):
        if line := line.lstrip("\ufeff").strip():
            yield (where := f"{path}, line {number}"), parse_record(line, where, newest, unversioned)


def parse_record(text: str | bytes, where: str, newest: int = 1, unversioned: int | None = None) -> dict[str, Any]:
    """`unversioned` is the version to assume for a record that names none, where other tools may write one."""
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise HierPeftError(f"{where}: not valid JSON ({error}).") from error
    if not isinstance(record, dict):
        raise HierPeftError(f"{where}: expected a JSON object with a format_version, not {record!r:.60}.")
    if (version := record.get("format_version", unversioned)) not in range(1, newest + 1):
        raise HierPeftError(
            f"{where}: format_version is {version!r:.20}, and this release reads {newest}. "
            "If a later release wrote it, upgrade hier_peft."
        )
    return record


def write_record(path: Path, fields: Mapping[str, Any], version: int = 1) -> None:
    text = json.dumps({"format_version": version, **fields}, indent=2, ensure_ascii=False)
    write_whole(path, text + "\n")


def json_line(row: Mapping[str, Any]) -> bytes:
    return json.dumps(row, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def changes(before: Mapping[str, Any], now: Mapping[str, Any], prefix: str = "") -> list[str]:
    """A phrase for each setting that differs. One that `before` lacks, as an earlier release's would, has not."""
    return [
        f"{prefix}{name} was {before[name]!r:.200} and is now {value!r:.200}"
        for name, value in json.loads(json.dumps(now)).items()
        if before.get(name, value) != value
    ]


def write_whole(path: Path, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file, which takes the place of `path` if the block ends well. Until then, `path` stays as it is."""
    with writing(path):
        if path.exists() and not path.is_file():  # A device, such as /dev/stdout, is written to and never replaced.
            with path.open("wb") as file:
                yield file
            return
    with draft_of(path) as draft, synced(draft) as file:
        yield file


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """An empty file with the owner and the mode of `path`, whose place it takes if the block ends well."""
    target = path.resolve()  # A link stays one.
    draft = target.with_name(f".{digest(target.name)}.{uuid.uuid4().hex}.draft")
    with writing(path):
        # A rename asks only the folder for leave, and root is never refused.
        if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
            raise PermissionError("it is read-only")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.touch(exist_ok=False)
            if target.exists():
                _copy_owner(target, draft)
                shutil.copymode(target, draft)
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def remove_drafts(paths: Iterable[Path]) -> None:
    """Delete what killed processes left of their drafts of `paths`. Nobody may be writing one of `paths` meanwhile."""
    targets = {(target.parent, digest(target.name)) for target in map(Path.resolve, paths)}
    for folder in {folder for folder, _ in targets}:
        for file in folder.glob(".*.draft"):
            if (draft := _DRAFT.fullmatch(file.name)) and (folder, draft["target"]) in targets:
                with suppress(OSError):  # Another user's may not be ours to delete, and is in nobody's way.
                    file.unlink()


@contextmanager
def synced(path: Path) -> Iterator[IO[bytes]]:
    """The file, open for writing. When the block has ended well, all of it is on the disk."""
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _copy_owner(source: Path, target: Path) -> None:
    """As far as we may: only root can give a file away, and others can only give it to a group of theirs."""
    status = source.stat()
    for user, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.chown(target, user, group)


@contextmanager
def writing(place: Path) -> Iterator[None]:
    """Turn a full disk or a read-only folder into a message."""
    try:
        yield
    except OSError as error:
        raise HierPeftError(f"Cannot write {place}: {error.strerror or error}.") from error


class BusyError(HierPeftError):
    """Another process holds the lock."""


@contextmanager
def locked(path: Path, if_busy: str | None = None) -> Iterator[None]:
    """Hold the lock file `path`, which ends with the process. Wait for it, or with `if_busy` raise that at once."""
    from filelock import FileLock, Timeout  # slow to import, and `tag` needs no lock

    with writing(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(path).acquire(blocking=if_busy is None)
        except Timeout:
            raise BusyError(if_busy) from None
    with held:
        yield
