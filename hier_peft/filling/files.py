"""The files in which to look for holes, each with the Lean that reads it."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from hier_peft.errors import HierPeftError
from hier_peft.files import is_lean_file
from hier_peft.filling.patch import LeanText
from hier_peft.lean_text.syntax import HOLE_WORD
from hier_peft.proving.lean_files import files_below
from hier_peft.toolchain.finding import LeanNotFoundError, Toolchain, find_toolchain
from hier_peft.toolchain.modules import Module, module_of
from hier_peft.toolchain.projects import build_fingerprint, project_around
from hier_peft.toolchain.versions import UnsupportedLeanError, require_axioms_known

_MAY_BE_HOLE = re.compile(HOLE_WORD.pattern.encode())


@dataclass(eq=False)
class FileWithHoles:
    text: LeanText
    toolchain: Toolchain
    imports_fingerprint: str
    sorries: list[int]
    """Where it may have holes, in bytes. Lean says which are."""

    @property
    def path(self) -> Path:
        return self.text.path

    @functools.cached_property
    def module(self) -> Module:
        """Raises `MissingImportError`."""
        return module_of(self.toolchain, self.path)


def files_with_holes(roots: list[Path], project: Path | None) -> tuple[list[FileWithHoles], list[str]]:
    """And why each of the others cannot be read. For a single file, that is an error."""
    toolchain_of, fingerprint_of = functools.cache(find_toolchain), functools.cache(build_fingerprint)
    files, errors, paths = [], [], _paths(roots)
    for path in paths:
        try:
            text = LeanText(path)
            if sorries := [found.start() for found in _MAY_BE_HOLE.finditer(text.text.encode())]:
                toolchain = toolchain_of(project or project_around(path))
                require_axioms_known(toolchain.version, text.text, str(path))
                files.append(FileWithHoles(text, toolchain, fingerprint_of(toolchain.project), sorries))
        except HierPeftError as error:
            if len(paths) == 1 or isinstance(error, LeanNotFoundError | UnsupportedLeanError):
                raise
            errors.append(str(error))
    return files, list(dict.fromkeys(errors))


def _paths(roots: list[Path]) -> list[Path]:
    files: dict[Path, Path] = {}
    for root in roots:
        if not root.exists():
            raise HierPeftError(f"{root}: no such file or folder.")
        found = files_below(root) if root.is_dir() else [root] * is_lean_file(root)
        if not found:
            raise HierPeftError(f"{root}: not a .lean file, and not a folder with one.")
        files |= {file.resolve(): file for file in found if file.resolve() not in files}
    if not files:
        raise HierPeftError("Name at least one Lean file, folder or Lake project to fill.")
    return list(files.values())
