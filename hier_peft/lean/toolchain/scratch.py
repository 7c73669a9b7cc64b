"""A scratch copy of a project's build, in which modules are compiled from other texts. The project stays as it is."""

import json
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from subprocess import CompletedProcess

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import writing
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.toolchain.modules import Module, name_parts

Errors = list[tuple[int, str]]
"""Lean's errors in a text, each with its line."""
_PROBE_BYTES = 2**16


class CompileLostError(HierPeftError):
    """Lean gave no verdict on the text, as when it is killed or the disk is full."""


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with writing(Path(tempfile.gettempdir())):
        folder = tempfile.TemporaryDirectory()
    with folder as name:
        yield Path(name)


class ScratchBuild:
    """`toolchain` imports what has been compiled here, and all else as the project has built it."""

    def __init__(self, toolchain: Toolchain, folder: Path) -> None:
        self._original, self._folder, self._library = toolchain, folder, folder / "lib"
        search_path = f"{self._library}{os.pathsep}{toolchain.environment['LEAN_PATH']}"
        self.toolchain = replace(
            toolchain, environment=toolchain.environment | {"LEAN_PATH": search_path}, rebuilt=set()
        )
        self._lock = threading.Lock()

    def compile(self, module: Module, content: bytes, *flags: str) -> Errors:
        """As if its file held `content`. Returns Lean's errors in that text, or raises `CompileLostError`."""
        try:
            self._folder.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                return self._compile_in(Path(scratch), module, content, flags)
        except OSError as error:
            raise CompileLostError(f"{self._folder} cannot be written: {error.strerror}") from error

    def _compile_in(self, scratch: Path, module: Module, content: bytes, flags: tuple[str, ...]) -> Errors:
        assert module.source is not None
        *folders, stem = name_parts(module.name)
        copy = _among_its_neighbours(module.source, scratch / "source")
        copy.write_bytes(content)
        root, output = copy.parents[len(folders)], scratch / f"{stem}.olean"
        done = module.run_lean(self.toolchain, copy, "--json", f"--root={root}", f"--o={output}", *flags)
        # On a full disk, Lean cuts its output short and says nothing.
        with tempfile.TemporaryFile(dir=scratch) as probe:
            probe.write(bytes(_PROBE_BYTES))
        if done.returncode != 0:
            return _errors_in(done)
        self._link_library([*folders, stem][0])
        (target := self._library.joinpath(*folders)).mkdir(parents=True, exist_ok=True)
        for made in filter(Path.is_file, scratch.iterdir()):
            made.replace(target / made.name)  # It takes the place of the link, not of what that points to.
        self.toolchain.rebuilt.add(module.name)
        return []

    def _link_library(self, root: str) -> None:
        """Lean looks for all modules of a library in the first folder that has any, so they arrive at once."""
        with self._lock:
            if (self._library / root).exists():
                return
            (links := self._folder / "links" / root).mkdir(parents=True)
            self._library.mkdir(exist_ok=True)
            for built in self._original.folders("LEAN_PATH"):
                if (built / root).is_dir() or (built / f"{root}.olean").exists():
                    if (built / root).is_dir():
                        shutil.copytree(built / root, links, copy_function=os.symlink, dirs_exist_ok=True)
                    for file in built.glob(f"{root}.*"):
                        (self._library / file.name).symlink_to(file)
                    break
            links.rename(self._library / root)


def _among_its_neighbours(source: Path, mirror: Path) -> Path:
    """A place below `mirror` from which a relative path, as in `include_str`, leads where it does from `source`."""
    folder = Path(source.anchor)
    for part in Path(os.path.normpath(source)).parts[1:]:
        mirror.mkdir()
        with suppress(PermissionError):  # One may be let through a folder and not be allowed to list it.
            for neighbour in folder.iterdir():
                if neighbour.name != part:
                    (mirror / neighbour.name).symlink_to(neighbour)
        folder, mirror = folder / part, mirror / part
    return mirror


def _errors_in(done: CompletedProcess[str]) -> Errors:
    errors = []
    for line in done.stdout.split("\n"):
        with suppress(ValueError, TypeError, KeyError):  # A file may print what it likes between the messages.
            message = json.loads(line)
            if message["severity"] == "error":
                errors.append((message["pos"]["line"], message["data"]))
    # An import that is there and cannot be read is no fault of the text.
    if done.returncode == 1 and errors and not errors[0][1].startswith("failed to read file"):
        return errors
    how = "was killed" if done.returncode == -signal.SIGKILL else f"ended with status {done.returncode}"
    said = errors[0][1] if errors else done.stderr.strip()
    raise CompileLostError(f"Lean {how}. {said:.500}".strip())
