"""The files that `fill` or `repair` is given, each with the Lean that reads it."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import digest, is_lean_file
from hier_peft.common.lean_text.syntax import HOLE_WORD
from hier_peft.common.terminal import note
from hier_peft.lean.imports import imported_modules
from hier_peft.lean.toolchain.finding import LeanNotFoundError, Toolchain
from hier_peft.lean.toolchain.modules import Module, module_of
from hier_peft.lean.toolchain.projects import is_project, project_around, project_as_named
from hier_peft.lean.toolchain.versions import UnsupportedLeanError, require_axioms_known
from hier_peft.proving.filling.patch import LeanText
from hier_peft.proving.filling.places import Place, Target
from hier_peft.proving.filling.snapshot import Snapshot
from hier_peft.proving.filling.walk import WalkingLean
from hier_peft.proving.runs.lean_files import files_below

_MAY_BE_HOLE = re.compile(HOLE_WORD.pattern.encode())


@dataclass(eq=False)
class SourceFile:
    text: LeanText
    toolchain: Toolchain
    linking_toolchain: Toolchain | None = None
    """That of another project, which has the file through a link."""
    places: tuple[Place, ...] = ()
    """If there are any, the job is only about the declarations at these."""

    def __post_init__(self) -> None:
        self.real_path = self.path.resolve()

    @property
    def path(self) -> Path:
        return self.text.path

    @property
    def last_line(self) -> int:
        """No command that the job is about starts below it."""
        return max((place.line for place in self.places), default=self.text.text.count("\n") + 1)

    @property
    def no_such_place(self) -> str:
        line, name = self.places[0]
        return (
            f"{self.path} has no declaration `{name}`." if name else f"{self.path} has no declaration at line {line}."
        )

    def selects(self, lean: WalkingLean) -> bool:
        """Whether the job is about the command at which Lean stands."""
        return not self.places or any(place.is_in(lean.command, lean.last_line) for place in self.places)

    @functools.cached_property
    def imports_fingerprint(self) -> str:
        """It changes with the file's header, with any file that it imports, and with the project's options."""
        snapshot = Snapshot(self.toolchain, [self.path], whole_project=False)
        return digest(imported_modules(self.text.text), snapshot.digest_of(snapshot.imports[self.real_path]))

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
    paths: Mapping[Path, tuple[Place, ...]],
    project: Path | None,
    toolchain_of: Callable[[Path | None], Toolchain],
    is_wanted: Callable[[LeanText], bool] = lambda text: True,
) -> tuple[list[SourceFile], list[str]]:
    """And why each of the others cannot be read. For a single file, that is an error."""
    files, errors = [], []
    for path, places in paths.items():
        try:
            text = LeanText(path)
            if places or is_wanted(text):
                named_in = project or project_as_named(path)
                home = project or project_around(path) or named_in
                toolchain = toolchain_of(home)
                require_axioms_known(toolchain.version, text.text, str(path))
                linking = toolchain_of(named_in) if named_in and named_in != home else None
                files.append(SourceFile(text, toolchain, linking, places))
        except HierPeftError as error:
            if len(paths) == 1 or isinstance(error, LeanNotFoundError | UnsupportedLeanError):
                raise
            errors.append(str(error))
    return files, list(dict.fromkeys(errors))


def paths_of(targets: Sequence[Target]) -> dict[Path, tuple[Place, ...]]:
    """The Lean files that these name, each once and with its places. One that is named whole has none."""
    files: dict[Path, Path] = {}
    places: dict[Path, list[Place | None]] = defaultdict(list)
    for target in targets:
        for file, place in _named_by(target, [one.root for one in targets]):
            # Lake may know a file by a link to it, and that link leads to the file's own place as well.
            if file.resolve() not in files or file.is_symlink():
                files[file.resolve()] = file
            places[file.resolve()].append(place)
    if not files:
        raise HierPeftError("Name at least one Lean file, folder or Lake project.")
    return {file: () if None in places[real] else tuple(filter(None, places[real])) for real, file in files.items()}


def _named_by(target: Target, roots: list[Path]) -> Sequence[tuple[Path, Place | None]]:
    root = target.root
    if not root.exists():
        raise HierPeftError(f"{root}: no such file or folder.")
    found = _own_files(root, roots) if root.is_dir() else [root]
    if target.name and not (named := list(target.places_in(found))):
        where = f"no such file or folder, and no declaration of that name below {root.absolute()}"
        raise HierPeftError(
            f"{target.name}: {where}." if root == Path() else f"{root} has no declaration `{target.name}`."
        )
    if not found or not is_lean_file(found[0]):
        raise HierPeftError(f"{root}: not a .lean file, and not a folder with one.")
    if not target.is_place:
        return [(file, None) for file in found]
    return named if target.name else list(target.places_in(found))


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
