"""The files that `fill` or `repair` is given, each with the Lean that reads it."""

import functools
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import is_lean_file
from hier_peft.common.lean_text.syntax import HOLE_WORD
from hier_peft.common.terminal import note
from hier_peft.lean.toolchain.finding import LeanNotFoundError, Toolchain, find_toolchain
from hier_peft.lean.toolchain.modules import Module, module_of
from hier_peft.lean.toolchain.projects import build_fingerprint, is_project, project_around, project_as_named
from hier_peft.lean.toolchain.versions import UnsupportedLeanError, require_axioms_known
from hier_peft.proving.filling.patch import LeanText
from hier_peft.proving.runs.lean_files import files_below

_MAY_BE_HOLE = re.compile(HOLE_WORD.pattern.encode())


@dataclass(eq=False)
class SourceFile:
    text: LeanText
    toolchain: Toolchain
    imports_fingerprint: str
    linking_toolchain: Toolchain | None = None
    """That of another project, which has the file through a link."""

    def __post_init__(self) -> None:
        self.real_path = self.path.resolve()

    @property
    def path(self) -> Path:
        return self.text.path

    @functools.cached_property
    def sorries(self) -> list[int]:
        """Where it may have holes, in bytes. Lean says which are."""
        return [found.start() for found in _MAY_BE_HOLE.finditer(self.text.text.encode())]

    @functools.cached_property
    def module(self) -> Module:
        """Raises `MissingImportError`."""
        return module_of(self.toolchain, self.path)


def may_have_holes(text: LeanText) -> bool:
    return bool(_MAY_BE_HOLE.search(text.text.encode()))


def source_files(
    paths: list[Path], project: Path | None, is_wanted: Callable[[LeanText], bool] = lambda text: True
) -> tuple[list[SourceFile], list[str]]:
    """And why each of the others cannot be read. For a single file, that is an error."""
    toolchain_of, fingerprint_of = functools.cache(find_toolchain), functools.cache(build_fingerprint)
    files, errors = [], []
    for path in paths:
        try:
            text = LeanText(path)
            if is_wanted(text):
                named_in = project or project_as_named(path)
                home = project or project_around(path) or named_in
                toolchain = toolchain_of(home)
                require_axioms_known(toolchain.version, text.text, str(path))
                linking = toolchain_of(named_in) if named_in and named_in != home else None
                files.append(SourceFile(text, toolchain, fingerprint_of(toolchain.project), linking))
        except HierPeftError as error:
            if len(paths) == 1 or isinstance(error, LeanNotFoundError | UnsupportedLeanError):
                raise
            errors.append(str(error))
    return files, list(dict.fromkeys(errors))


def paths_below(roots: list[Path]) -> list[Path]:
    """Of the Lean files that these name, each once."""
    files: dict[Path, Path] = {}
    for root in roots:
        if not root.exists():
            raise HierPeftError(f"{root}: no such file or folder.")
        found = _own_files(root, roots) if root.is_dir() else [root]
        if not found or not is_lean_file(found[0]):
            raise HierPeftError(f"{root}: not a .lean file, and not a folder with one.")
        for file in found:
            # Lake may know a file by a link to it, and that link leads to the file's own place as well.
            if file.resolve() not in files or file.is_symlink():
                files[file.resolve()] = file
    if not files:
        raise HierPeftError("Name at least one Lean file, folder or Lake project.")
    return list(files.values())


def _own_files(root: Path, named: list[Path]) -> list[Path]:
    """Those in the folder, without the checkouts and projects that are nested in its own."""
    files = files_below(root)
    folders = {root / folder for file in files for folder in file.relative_to(root).parents} - {root}
    nested = {folder for folder in folders if _is_nested(folder, root)}
    for folder in sorted(nested):
        is_named = any(path.resolve().is_relative_to(folder.resolve()) for path in named)
        if nested.isdisjoint(folder.parents) and not is_named:
            note(f"note: {folder} is a checkout or a project of its own, and is left out. Name it to have it taken in.")
    return [file for file in files if nested.isdisjoint(file.parents)]


def _is_nested(folder: Path, root: Path) -> bool:
    outer = project_around(folder.parent)
    if _is_checkout(folder):
        return outer is not None or any(_is_checkout(above) for above in folder.parents if above.is_relative_to(root))
    return outer is not None and is_project(folder) and project_around(folder) != outer


def _is_checkout(folder: Path) -> bool:
    return os.path.lexists(folder / ".git")  # In a submodule or a worktree, that is a file.
