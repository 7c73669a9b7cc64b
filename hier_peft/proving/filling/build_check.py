"""Compiling a project's files in a scratch folder as `lake build` would, whether or not the project is up to date."""

import functools
import threading
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from hier_peft.lean.toolchain.finding import MissingImportError, Toolchain
from hier_peft.lean.toolchain.modules import Module, module_of, unbuilt_among
from hier_peft.lean.toolchain.scratch import Errors, ScratchBuild
from hier_peft.proving.filling.snapshot import Snapshot


@dataclass(frozen=True)
class Prerequisites:
    """What it takes to compile a file."""

    modules: list[Module]
    """What Lake builds from it: one module, unless links make it several."""
    unbuilt: list[Path]
    """The files that it imports, directly or not, and that Lake would compile first, in their order."""


class ProjectState:
    """What Lake says of a project's files as they are. Each question is asked once."""

    def __init__(self, toolchain: Toolchain, snapshot: Snapshot) -> None:
        self.toolchain, self.snapshot = toolchain, snapshot
        self.prerequisites = functools.cache(self._prerequisites)
        self._is_built: dict[str, bool] = {}

    def has_built(self, path: Path) -> bool:
        return not self._unbuilt_among([module.name for module in self.prerequisites(path).modules])

    def _unbuilt_among(self, modules: Collection[str]) -> set[str]:
        new = [module for module in modules if module not in self._is_built]
        unbuilt = unbuilt_among(self.toolchain, new)
        self._is_built.update({module: module not in unbuilt for module in new})
        return {module for module in modules if not self._is_built[module]}

    def _prerequisites(self, path: Path) -> Prerequisites:
        try:
            return Prerequisites(self._modules(path, None), [])
        except MissingImportError:
            built, unbuilt = self._split_imports(path)
            # Lake describes a file only if its imports are built, so it is told of no others.
            return Prerequisites(self._modules(path, built), unbuilt)

    def _split_imports(self, path: Path) -> tuple[list[str], list[Path]]:
        """The built modules that it imports, directly or through files that are not built, and then those files."""
        built: set[str] = set()
        unbuilt, waiting = {path}, [path]
        while waiting:
            imports = self.snapshot.named_imports[waiting.pop()]
            names = self._unbuilt_among(imports)
            built |= imports.keys() - names
            files = {imports[name] for name in names} - unbuilt
            unbuilt |= files
            waiting += files
        return sorted(built), [file for file in self.snapshot.imports if file in unbuilt and file != path]

    def _modules(self, path: Path, imports: list[str] | None) -> list[Module]:
        modules = [module_of(self.toolchain, place, imports) for place in sorted(self.snapshot.places[path])]
        by_name = {module.name: module for module in modules if module.is_in_lakefile}
        return list(by_name.values()) or modules[:1]


class ProjectBuild:
    """A file is compiled once, after those of its imports that get another text. `toolchain` imports the results."""

    def __init__(self, state: ProjectState, folder: Path) -> None:
        self._state, self._scratch = state, ScratchBuild(state.toolchain, folder)
        self.toolchain = self._scratch.toolchain
        self._errors: dict[Path, Errors] = {}
        self._locks: dict[Path, threading.Lock] = {}

    def compile(self, path: Path, content: bytes | None = None) -> Errors:
        """From `content`, or else from the file as it is. Returns Lean's errors in it or in an import.

        Raises `HierPeftError` or `OSError` if Lean or Lake gives no answer.
        """
        for imported in self._state.prerequisites(path).unbuilt:
            if errors := self._compile_once(imported, None):
                return errors
        return self._compile_once(path, content)

    def _compile_once(self, path: Path, content: bytes | None) -> Errors:
        with self._locks.setdefault(path, threading.Lock()):  # Several workers may need the same import.
            if path not in self._errors:
                self._errors[path] = self._compile(path, content)
            return self._errors[path]

    def _compile(self, path: Path, content: bytes | None) -> Errors:
        content = path.read_bytes() if content is None else content
        for module in self._state.prerequisites(path).modules:
            if errors := self._scratch.compile(module, content):
                return errors
        return []


class BuildCheck:
    """Two builds of a project, to tell an error that the proofs cause from one that was there before."""

    def __init__(self, state: ProjectState, folder: Path) -> None:
        self._state = state
        self.with_proofs = ProjectBuild(state, folder / "with")
        self._without_proofs = ProjectBuild(state, folder / "without")

    def compiles_as_it_is(self, path: Path) -> bool:
        return self._state.has_built(path) or not self._without_proofs.compile(path)
