"""What can be told of a Lake project without starting Lake, which would download whatever the project lacks."""

import json
import re
from pathlib import Path

from hier_peft.errors import HierPeftError
from hier_peft.files import digest, read_text

_LAKEFILES = ("lakefile.toml", "lakefile.lean")
_REQUIRE = re.compile(r"^\s*(?:\[\[\s*)?require\b", re.MULTILINE)
_COMMIT = re.compile(r"[0-9a-f]{40}")


def is_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _LAKEFILES)


def project_around(path: Path) -> Path | None:
    # A path that is not here names a benchmark, or a part of Lean's own library.
    folders = [path.resolve(), *path.resolve().parents] if path.exists() else []
    return next((folder for folder in folders if is_project(folder)), None)


def pinned_toolchain(project: Path) -> str:
    pin = project / "lean-toolchain"
    return read_text(pin).strip() if pin.is_file() else ""


def require_dependencies(project: Path) -> None:
    if lacking := _lacking(project):
        raise HierPeftError(
            f"{project} has not been built: {lacking}. Run `lake build` there, "
            "after `lake exe cache get` if it uses Mathlib."
        )


def _lacking(project: Path) -> str | None:
    file = project / "lake-manifest.json"
    if not file.is_file():
        texts = [read_text(project / name) for name in _LAKEFILES if (project / name).is_file()]
        return "its dependencies have not been fetched" if any(map(_REQUIRE.search, texts)) else None
    try:
        manifest = json.loads(read_text(file))
        packages = project / (manifest.get("packagesDir") or ".lake/packages")
        commits = {one["name"]: one.get("rev") for one in manifest.get("packages", []) if one.get("type") == "git"}
    except (ValueError, AttributeError, KeyError, TypeError) as error:
        raise HierPeftError(f"{file} is not a manifest of Lake's ({error}).") from error
    for name, commit in commits.items():
        folder = packages / name.replace("«", "").replace("»", "")
        if not folder.is_dir():
            return f"its dependency {name} is missing"
        head = read_text(folder / ".git/HEAD").strip() if (folder / ".git/HEAD").is_file() else ""
        if _COMMIT.fullmatch(head) and head != commit:
            return f"its dependency {name} is not at the commit that {file.name} names"
    return None


def build_fingerprint(project: Path | None) -> str:
    """Changes whenever what the project's files import may have."""
    files = [project / "lake-manifest.json", *sorted((project / ".lake" / "build").rglob("*.olean"))] if project else []
    return digest([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()])
