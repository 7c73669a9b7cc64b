"""`hier_peft.install_tactic`: write `hier_suggest` into a Lean project, as one file that needs no package."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import NamesPath, PathLike, as_path, digest, read_text, write_whole
from hier_peft.lean.build import PROGRAM
from hier_peft.lean.toolchain.projects import pinned_toolchain, require_project
from hier_peft.lean.toolchain.versions import NEWEST, release_in

FILE_NAME = "HierSuggest.lean"
_STAMP = "-- Written by `hier-peft install-tactic`, which replaces it only while it is unedited: {}\n"
# Any file can import a `module`, and a `module` can import nothing else.
_MODULE_HEADER = "module\npublic import Lean\npublic meta import Lean\npublic meta section\n"
_FIRST_WITH_MODULES = (4, 27)
_LIBRARY = re.compile(r"^\s*(?:@\[.*\]\s*)?lean_lib\s+«?([\w.]+)", re.MULTILINE)


@dataclass(frozen=True)
class InstalledTactic(NamesPath):
    output: Path
    module: str
    """What to import."""


def install_tactic(project: PathLike = ".") -> InstalledTactic:
    """Write the tactic `hier_suggest`, which asks `hier-peft serve`, into the first library of a Lake project.

    Args:
        project: The project's folder.

    Returns:
        The file, and the `module` to import.

    Example:
        >>> hier_peft.install_tactic("MyProject/").module
        'MyProject.HierSuggest'
    """
    folder = as_path(project)
    require_project(folder)
    sources, library = _first_library(folder)
    path = sources.joinpath(*library.split("."), FILE_NAME)
    if path.exists():
        stamp, _, rest = read_text(path).partition("\n")
        if f"{stamp}\n" != _STAMP.format(digest(rest)):
            raise HierPeftError(f"{path} exists, and is not as we wrote it. Move it away first.")
    is_module = (release_in(pinned_toolchain(folder)) or NEWEST) >= _FIRST_WITH_MODULES
    write_whole(path, _STAMP.format(digest(source := tactic_source(is_module))) + source)
    return InstalledTactic(path, f"{library}.{path.stem}")


def tactic_source(is_module: bool = True) -> str:
    """The tactic refuses what a search refuses, and describes a goal as a search does, by the same code."""
    files = (read_text(PROGRAM / "HierPeft" / name) for name in ("Refusals.lean", "Goals.lean", "Facts.lean"))
    shared = "\n".join(
        text.partition("namespace HierPeft\n")[2].partition("\nend HierPeft")[0].lstrip() for text in files
    )
    text = read_text(Path(__file__).with_name(FILE_NAME))
    text = text.replace("import Lean\n", _MODULE_HEADER, 1) if is_module else text
    return text.replace("-- What it shares with a search is put here.\n", shared)


def _first_library(project: Path) -> tuple[Path, str]:
    """The folder of its sources, and its root module."""
    if (file := project / "lakefile.lean").is_file():
        text = read_text(file)
        if found := _LIBRARY.search(text):
            own_part = re.split(r"\n(?=\S)", text[found.end() :])[0]
            sources = re.search(r'srcDir\s*:=\s*"([^"]*)"', own_part)
            return project / (sources[1] if sources else ""), found[1]
    else:
        try:
            settings = tomllib.loads(read_text(file := project / "lakefile.toml"))
            for library in settings.get("lean_lib", ()):
                root = (library.get("roots") or [library["name"]])[0]
                return project / settings.get("srcDir", "") / library.get("srcDir", ""), root
        except (tomllib.TOMLDecodeError, KeyError, TypeError, AttributeError) as error:
            raise HierPeftError(f"{file} is not a lakefile: {error}") from error
    raise HierPeftError(f"{file} has no `lean_lib`, so there is nowhere to import the tactic from. Add one.")
