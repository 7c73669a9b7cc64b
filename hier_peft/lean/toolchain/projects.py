"""What can be told of a Lake project without starting Lake, which would download whatever the project lacks."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import read_text

_LAKEFILES = ("lakefile.toml", "lakefile.lean")
_MANIFEST = "lake-manifest.json"
_REQUIRE = re.compile(r"^\s*(?:\[\[\s*)?require\b", re.MULTILINE)
_COMMIT = re.compile(r"[0-9a-f]{40}")


def is_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _LAKEFILES)


def require_project(folder: Path) -> None:
    if not is_project(folder):
        raise HierPeftError(f"{folder} is not a Lake project: it has no {' or '.join(_LAKEFILES)}.")


def package_around(path: Path) -> Path | None:
    """The folder of the nearest lakefile."""
    # A path that is not here names a benchmark, or a part of Lean's own library.
    folders = [path.resolve(), *path.resolve().parents] if path.exists() else []
    return next(filter(is_project, folders), None)


def project_around(path: Path) -> Path | None:
    """Where `lake build` builds this path. A dependency that lies inside a project is built by that project."""
    project = package = package_around(path)
    for folder in filter(is_project, package.parents if package else ()):
        with contextlib.suppress(HierPeftError):  # A broken project says nothing of those inside it.
            if any(dependency.folder.resolve() == package for dependency in _dependencies(folder)):
                project = folder
    return project


def project_as_named(path: Path) -> Path | None:
    """The project around the path as it is written. If a link is on the way, the file itself may lie in another."""
    package = next(filter(is_project, folders_as_named(path)), None)
    return project_around(package) if package else None


def folders_as_named(path: Path) -> list[Path]:
    """The folders above the path, nearest first, with no link followed."""
    return list(Path(os.path.abspath(path)).parents)  # noqa: PTH100


def configuration_files(package: Path) -> list[Path]:
    """Those that say how Lake builds it, whether they exist or not."""
    return [package / name for name in (_MANIFEST, *_LAKEFILES)]


def lakefile_text(package: Path) -> str:
    return "\n".join(read_text(package / name) for name in _LAKEFILES if (package / name).is_file())


def pinned_toolchain(project: Path) -> str:
    pin = project / "lean-toolchain"
    return read_text(pin).strip() if pin.is_file() else ""


def require_dependencies(project: Path) -> None:
    if lacking := _lacking(project):
        raise HierPeftError(
            f"{project} has not been built: {lacking}. Run `lake build` there, "
            "after `lake exe cache get` if it uses Mathlib."
        )


class _Dependency(NamedTuple):
    name: str
    folder: Path
    clone: Path | None = None
    commit: str | None = None


def _dependencies(project: Path) -> list[_Dependency]:
    def described(entry: dict[str, Any]) -> _Dependency:
        if entry.get("type") != "git":
            return _Dependency(entry["name"], project / entry["dir"])
        clone = packages / entry["name"].replace("«", "").replace("»", "")
        return _Dependency(entry["name"], clone / (entry.get("subDir") or ""), clone, entry.get("rev"))

    file = project / _MANIFEST
    try:
        manifest = json.loads(read_text(file)) if file.is_file() else {}
        packages = project / (manifest.get("packagesDir") or ".lake/packages")
        return list(map(described, manifest.get("packages", [])))
    except (ValueError, AttributeError, KeyError, TypeError) as error:
        raise HierPeftError(f"{file} is not a manifest of Lake's ({error}).") from error


def _lacking(project: Path) -> str | None:
    if not (project / _MANIFEST).is_file() and _REQUIRE.search(lakefile_text(project)):
        return "its dependencies have not been fetched"
    for name, _, clone, commit in _dependencies(project):
        if clone and not clone.is_dir():
            return f"its dependency {name} is missing"
        head = read_text(clone / ".git/HEAD").strip() if clone and (clone / ".git/HEAD").is_file() else ""
        if _COMMIT.fullmatch(head) and head != commit:
            return f"its dependency {name} is not at the commit that {_MANIFEST} names"
    return None
