"""Finding Lean: the user's Lake project, else `lean` on the PATH, else the one in our cache."""

import contextlib
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import PathLike, as_path
from hier_peft.lean.toolchain.processes import run_to_end
from hier_peft.lean.toolchain.projects import pinned_toolchain, require_dependencies, require_project
from hier_peft.lean.toolchain.versions import note_if_newer, require_supported

_NEEDED_VARIABLE = re.compile(
    r"PATH|HOME|USER|LANG|LC_\w+|TZ|TMPDIR|XDG_CACHE_HOME|(LEAN|LAKE|ELAN)(_\w+)?|(LD|DYLD)_LIBRARY_PATH|NIX_LD\w*"
)
_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|URL|ENDPOINT")


class LeanNotFoundError(HierPeftError):
    """No Lean toolchain is installed."""


class MissingImportError(HierPeftError):
    """A module that the theorem imports, `module`, is not installed or not built."""

    def __init__(self, module: str, message: str) -> None:
        super().__init__(message)
        self.module = module


def cache_folder() -> Path:
    if chosen := os.environ.get("HIER_PEFT_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hier_peft"


def installed_prefix() -> Path:
    """Where `hier-peft install-lean` puts Lean."""
    return cache_folder() / "lean"


def installed_marker() -> Path:
    """Written last, so an interrupted installation does not count."""
    return installed_prefix() / ".complete"


@dataclass(frozen=True)
class Toolchain:
    """One Lean installation, and the Lake project (if any) whose libraries it can import."""

    sysroot: Path
    version: str
    project: Path | None = None
    environment: dict[str, str] = field(default_factory=dict, repr=False, compare=False)
    rebuilt: set[str] = field(default_factory=set, repr=False, compare=False)
    """The modules that a scratch build has on its search path, in place of the project's."""
    known_setups: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False, compare=False)
    """What Lake has said of a header's imports."""

    @property
    def lean(self) -> Path:
        return self.sysroot / "bin" / "lean"

    @property
    def sources(self) -> Path:
        """The folder with the sources of `Init` and `Std`."""
        return self.sysroot / "src" / "lean"

    def folders(self, variable: str) -> list[Path]:
        """Those of `LEAN_PATH` or `LEAN_SRC_PATH`, without Lean's own."""
        entries = filter(None, self.environment.get(variable, "").split(os.pathsep))
        folders = (Path(self.project or "", entry) for entry in entries)
        return [folder for folder in folders if not folder.resolve().is_relative_to(self.sysroot)]


def find_toolchain(project: PathLike | None = None) -> Toolchain:
    """The toolchain of the Lake project in the folder `project`, or without one, the default Lean."""
    if project is None:
        return _describe(_find_lean(), None, _needed(os.environ))
    project = as_path(project).resolve()
    # Started inside the project, elan's `lake` picks the version that lean-toolchain names.
    listing = _output([find_lake(), "env"], environment_for_lake(project), project)
    settings = dict(line.split("=", 1) for line in listing.splitlines() if "=" in line)
    environment = _needed(os.environ | {name: value for name, value in settings.items() if value})
    toolchain = _describe(Path(settings["LEAN_SYSROOT"]) / "bin" / "lean", project, environment)
    _require_pinned_version(toolchain, project)
    return toolchain


def environment_for_lake(project: Path) -> dict[str, str]:
    """Raises if Lake could not be started there without downloading something."""
    require_project(project)
    require_supported(pinned_toolchain(project), f"{project / 'lean-toolchain'} asks for")
    require_dependencies(project)
    _require_installed(pinned_toolchain(project), project)
    return _needed(os.environ)


def _needed(variables: Mapping[str, str]) -> dict[str, str]:
    """What Lean and Lake get of an environment. Whatever runs in them could read the rest."""
    return {
        name: value
        for name, value in variables.items()
        if _NEEDED_VARIABLE.fullmatch(name) and not _SECRET_VARIABLE.search(name)
    }


def _find_lean() -> Path:
    if found := shutil.which("lean"):
        return Path(found).absolute()
    if installed_marker().exists():
        return installed_prefix() / "bin" / "lean"
    raise LeanNotFoundError("`lean` is not on the PATH. Install Lean with: hier-peft install-lean")


def find_lake(search_path: str | None = None) -> Path:
    if found := shutil.which("lake", path=search_path):
        return Path(found).absolute()
    with contextlib.suppress(LeanNotFoundError):
        if (beside_lean := _find_lean().resolve().with_name("lake")).exists():
            return beside_lean
    other_way = "" if shutil.which("lean") else ", or run: hier-peft install-lean"
    raise LeanNotFoundError(
        f"A Lake project needs `lake`, which is not on the PATH. Install elan, Lean's version manager{other_way}"
    )


def _describe(lean: Path, project: Path | None, environment: dict[str, str]) -> Toolchain:
    version = _output([lean, "--version"], environment, project)
    if not version.startswith("Lean (version 4."):
        raise HierPeftError(f"{lean} is not Lean 4: it calls itself {version!r}.")
    require_supported(version, f"{lean} is")
    note_if_newer(version)
    sysroot = Path(_output([lean, "--print-prefix"], environment, project)).resolve()
    # The toolchain's own C compiler and SAT solver live beside `lean`.
    search_path = os.pathsep.join([str(sysroot / "bin"), environment.get("PATH", os.defpath)])
    return Toolchain(sysroot, version, project, environment | {"PATH": search_path})


def _require_installed(pin: str, project: Path) -> None:
    """elan's `lake` would download it. A project that has been built has it."""
    release, elan = re.search(r"v?(4\.\d+\.\d+\S*)$", pin), shutil.which("elan")
    if release and elan and release[1] not in _output([elan, "toolchain", "list"], _needed(os.environ), None):
        raise HierPeftError(f"{project} has not been built: elan lacks its Lean, {pin}. Run `lake build` there.")


def _require_pinned_version(toolchain: Toolchain, project: Path) -> None:
    release = pinned_toolchain(project).rpartition(":")[2].removeprefix("v")
    if release.startswith("4.") and f"version {release}," not in toolchain.version:
        raise HierPeftError(
            f"{project / 'lean-toolchain'} asks for Lean {release}, but the one found is {toolchain.version}. "
            "Install elan, Lean's version manager, and put its `lake` first on the PATH."
        )


def _output(command: list[str | Path], environment: dict[str, str], folder: Path | None) -> str:
    done = run_to_end(command, environment, folder)
    if done.returncode != 0:
        raise HierPeftError(f"`{' '.join(map(str, command))}` failed:\n{(done.stderr or done.stdout).strip()}")
    return done.stdout.strip()
