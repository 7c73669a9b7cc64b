"""What Lean texts import from a project: the files, and a fingerprint by which a change to them is noticed."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from hier_peft.files import digest
from hier_peft.lean.theorems import imports_of
from hier_peft.toolchain.finding import Toolchain
from hier_peft.toolchain.projects import package_around

_KEYWORDS = {"prelude", "module", "public", "meta", "import", "all"}


def digest_of_imports(texts: Iterable[str], toolchain: Toolchain) -> str:
    """It covers imports of imports, and leaves out Lean's own library, for which the version stands."""
    built, sources = (toolchain.folders(variable) for variable in ("LEAN_PATH", "LEAN_SRC_PATH"))
    waiting = {module for text in texts for module in _modules(text)}
    hashes: dict[str, list[str]] = {}
    while waiting:
        module = waiting.pop()
        source, compiled = _find(sources, module, ".lean"), _find(built, module, ".olean")
        # Lake keeps a hash beside each compiled file, which spares reading Mathlib's gigabytes.
        compiled = compiled and (_find(built, module, ".olean.hash") or compiled)
        hashes[module] = [hashlib.sha256(file.read_bytes()).hexdigest() for file in (source, compiled) if file]
        if source:
            waiting |= _modules(source.read_text(encoding="utf-8-sig", errors="replace")) - hashes.keys()
    return digest(sorted(entry for entry in hashes.items() if entry[1]))


def sources_in_project(modules: Iterable[str], toolchain: Toolchain, importer: Path | None) -> list[Path]:
    """The files of those modules that are the project's own, and no dependency's.

    In Lean's own library, each topic such as `Init/Data/List` counts as a project.
    """
    if importer and importer.is_relative_to(toolchain.sources):
        topic = list(importer.relative_to(toolchain.sources).with_suffix("").parts[:3])
        folders, modules = [toolchain.sources], (module for module in modules if module.split(".")[:3] == topic)
    elif project := toolchain.project:
        inside = (folder.resolve() for folder in toolchain.folders("LEAN_SRC_PATH"))
        folders = [one for one in inside if package_around(one) == project]
    else:
        return []
    return [file.resolve() for module in modules if (file := _find(folders, module, ".lean"))]


def import_graph(paths: Iterable[Path], toolchain: Toolchain) -> dict[Path, set[Path]]:
    """Each file with those among them that it imports directly, by a quick reading. It comes after them."""
    folders, graph = [*toolchain.folders("LEAN_SRC_PATH"), toolchain.sources], {path: set[Path]() for path in paths}
    for path, imported in graph.items():
        with suppress(OSError):  # Whoever reads it for its content will say so.
            files = (_find(folders, module, ".lean") for module in _modules(path.read_text("utf-8-sig", "replace")))
            imported.update(graph.keys() & {file.resolve() for file in files if file})
    with suppress(CycleError):  # Lean will name it.
        return {path: graph[path] for path in TopologicalSorter(graph).static_order()}
    return graph


def _modules(text: str) -> set[str]:
    return {word for line in imports_of(text).split("\n") for word in line.partition("--")[0].split()} - _KEYWORDS


def _find(folders: list[Path], module: str, suffix: str) -> Path | None:
    name = module.replace(".", "/").replace("«", "").replace("»", "") + suffix
    return next((folder / name for folder in folders if (folder / name).is_file()), None)
