"""What a project's build reads, at one moment: which file imports which, and a digest of each."""

import functools
import hashlib
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from hier_peft.common.files import digest
from hier_peft.lean.extraction.lean_files import is_source_name
from hier_peft.lean.imports import find_module, imported_modules, in_import_order
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.toolchain.projects import configuration_files, is_project, project_around

_SECONDS_TO_SETTLE = 2.0


class Snapshot:
    """Of `files`, of the whole project if asked, and of all that they import. A file goes by its resolved path."""

    def __init__(self, toolchain: Toolchain, files: Iterable[Path], whole_project: bool) -> None:
        self.named_imports: dict[Path, dict[str, Path]] = {}
        """For each file, the modules that its header names, each with its file. Lean's own are left out."""
        self.places: dict[Path, set[Path]] = {}
        """For each file, the paths that lead to it. Through links, a file can be several modules."""
        self._configuration = configuration_files(toolchain.project) if toolchain.project else []
        self._digests = {file: _digest(content_or_nothing(file)) for file in self._configuration}
        self._read([*files, *(_files_of(toolchain) if whole_project else ())], toolchain.folders("LEAN_SRC_PATH"))
        self.imports = in_import_order({path: named.values() for path, named in self.named_imports.items()})
        self._importers: dict[Path, set[Path]] = {path: set() for path in self.imports}
        for path, imports in self.imports.items():
            for imported in imports:
                self._importers[imported].add(path)

    def with_imports(self, paths: Iterable[Path]) -> set[Path]:
        """The files, and all that they import, directly or not."""
        return _reached(paths, self.imports)

    def with_importers(self, paths: Iterable[Path]) -> set[Path]:
        """The files, and all that import one of them, directly or not."""
        return _reached(paths, self._importers)

    def depending_on(self, path: Path) -> set[Path]:
        """The files that Lake builds again when this one changes."""
        return set(self.imports) if path in self._configuration else self.with_importers([path])

    def digest_of(self, paths: Iterable[Path]) -> str:
        """Of the files, all that they import, and how Lake builds them."""
        return digest(sorted(self._digests[path].hex() for path in (*self.with_imports(paths), *self._configuration)))

    def changes_since(self, earlier: "Snapshot") -> list[Path]:
        """The files that are new, gone or different."""
        return sorted({path for path, _ in self._digests.items() ^ earlier._digests.items()})

    def _read(self, waiting: list[Path], folders: list[Path]) -> None:
        @functools.cache
        def file_of(module: str) -> Path | None:
            if (place := find_module(folders, module, ".lean")) is None:
                return None
            waiting.append(place)
            return place.resolve()

        while waiting:
            place = waiting.pop()
            path = place.resolve()
            self.places.setdefault(path, set()).add(place.absolute())
            if path not in self.named_imports:
                self._digests[path], modules = _digest_and_imports(path)
                self.named_imports[path] = {module: file for module in modules if (file := file_of(module))}


def _files_of(toolchain: Toolchain) -> Iterator[Path]:
    """All that the project may build. Like Lake, this follows a link to a folder, and enters a nested checkout."""
    if (project := toolchain.project) is None:
        return
    outside = [folder for folder in toolchain.folders("LEAN_SRC_PATH") if not _lies_in(folder, project)]
    for root in (project, *outside):
        for folder, subfolders, names in os.walk(root, followlinks=True):
            subfolders[:] = [name for name in subfolders if _is_part_of(project, Path(folder, name))]
            files = (Path(folder, name) for name in names if is_source_name(name))
            yield from filter(Path.is_file, files)


def _lies_in(folder: Path, project: Path) -> bool:
    return Path(os.path.normpath(folder)).is_relative_to(project)


def _is_part_of(project: Path, folder: Path) -> bool:
    if folder.name.startswith(".") or not os.access(folder, os.X_OK):
        return False
    if folder.is_symlink() and any(above.resolve() == folder.resolve() for above in folder.parents):
        return False  # It leads round in a circle.
    return not is_project(folder) or project_around(folder) == project


def _digest_and_imports(path: Path) -> tuple[bytes, list[str]]:
    """Mathlib's thousands are read once. A file that has just been saved may change again within its time stamp."""
    with suppress(OSError):
        if time.time() - (status := path.stat()).st_ctime > _SECONDS_TO_SETTLE:
            return _read_once(path, status.st_ino, status.st_ctime_ns)
    return _read_once.__wrapped__(path)


@functools.lru_cache(maxsize=2**15)
def _read_once(path: Path, *_version: int) -> tuple[bytes, list[str]]:
    content = content_or_nothing(path)
    return _digest(content), imported_modules(content.decode("utf-8-sig", "replace"))


def content_or_nothing(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:  # Then Lake cannot build it either.
        return b""


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def _reached(paths: Iterable[Path], edges: Mapping[Path, set[Path]]) -> set[Path]:
    reached = set(paths)
    waiting = list(reached)
    while waiting:
        new = edges.get(waiting.pop(), set()) - reached
        reached |= new
        waiting += new
    return reached
