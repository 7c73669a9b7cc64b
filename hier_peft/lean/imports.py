"""What Lean texts import from a project: the files, and a fingerprint by which a change to them is noticed."""

import hashlib
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import TypeVar

from hier_peft.common.files import digest
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.toolchain.modules import name_parts
from hier_peft.lean.toolchain.projects import package_around

_BEFORE_IMPORT = {"module", "prelude", "public", "meta"}
# A comment that documents something is a command, and so ends the header.
_HEADER_TOKEN = re.compile(r"\s+|--.*|(?P<comment>/-(?![-!]))|(?P<word>(?:«[^»]*»|[\w.'!?℀-⅏])+)")
_COMMENT_EDGE = re.compile(r"/-|-/")
Node = TypeVar("Node", bound=Hashable)


def imported_modules(text: str) -> list[str]:
    """Those that the header names. An `import` in a comment, or further down, is none."""
    words, modules = _leading_words(text), []
    for word in words:
        if word == "import":
            name = next(words, "")
            modules.append(next(words, "") if name == "all" else name)
        elif word not in _BEFORE_IMPORT:
            break
    return [module for module in modules if module]


def digest_of_imports(texts: Iterable[str], toolchain: Toolchain) -> str:
    """It covers imports of imports, and leaves out Lean's own library, for which the version stands."""
    built, sources = (toolchain.folders(variable) for variable in ("LEAN_PATH", "LEAN_SRC_PATH"))
    waiting = {module for text in texts for module in imported_modules(text)}
    hashes: dict[str, list[str]] = {}
    while waiting:
        module = waiting.pop()
        source, compiled = find_module(sources, module, ".lean"), find_module(built, module, ".olean")
        # Lake keeps a hash beside each compiled file, which spares reading Mathlib's gigabytes.
        compiled = compiled and (find_module(built, module, ".olean.hash") or compiled)
        hashes[module] = [hashlib.sha256(file.read_bytes()).hexdigest() for file in (source, compiled) if file]
        if source:
            waiting |= set(imported_modules(source.read_text("utf-8-sig", "replace"))) - hashes.keys()
    return digest(sorted(entry for entry in hashes.items() if entry[1]))


def sources_in_project(modules: Iterable[str], toolchain: Toolchain, importer: Path | None) -> list[Path]:
    """The files of those modules that are the project's own, and no dependency's.

    In Lean's own library and in Mathlib, each topic such as `Init/Data/List` counts as a project.
    """
    if importer and importer.is_relative_to(toolchain.sources):
        topic = list(importer.relative_to(toolchain.sources).with_suffix("").parts[:3])
        folders, modules = [toolchain.sources], (module for module in modules if module.split(".")[:3] == topic)
    elif project := toolchain.project:
        inside = (folder.resolve() for folder in toolchain.folders("LEAN_SRC_PATH"))
        folders = [one for one in inside if package_around(one) == project]
        is_inside = importer is not None and importer.is_relative_to(project)
        topic = list(importer.relative_to(project).with_suffix("").parts[:3]) if importer and is_inside else []
        modules = (one for one in modules if name_parts(one)[0] != "Mathlib" or one.split(".")[:3] == topic)
    else:
        return []
    return [file.resolve() for module in modules if (file := find_module(folders, module, ".lean"))]


def nearest_imports(paths: Iterable[Path], toolchain: Toolchain) -> list[Path]:
    """The project's files that these import directly, then those that they import, and so on."""
    found: dict[Path, None] = {}
    for path in (waiting := [path.resolve() for path in paths]):
        with suppress(OSError):
            modules = imported_modules(path.read_text("utf-8-sig", "replace"))
            new = dict.fromkeys(one for one in sources_in_project(modules, toolchain, path) if one not in found)
            found |= new
            waiting += new
    return list(found)


def import_graph(paths: Iterable[Path], toolchain: Toolchain) -> dict[Path, set[Path]]:
    """Each file with those among them that it imports directly. It comes after them."""
    folders, graph = [*toolchain.folders("LEAN_SRC_PATH"), toolchain.sources], {path: set[Path]() for path in paths}
    for path, imported in graph.items():
        with suppress(OSError):  # Whoever reads it for its content will say so.
            modules = imported_modules(path.read_text("utf-8-sig", "replace"))
            files = (find_module(folders, module, ".lean") for module in modules)
            imported.update(graph.keys() & {file.resolve() for file in files if file})
    return in_import_order(graph)


def in_import_order(graph: Mapping[Node, Iterable[Node]]) -> dict[Node, set[Node]]:
    """Each after what it imports. A cycle, which Lake will name, loses one of its imports."""
    imports = {node: set(imported) for node, imported in graph.items()}
    while True:
        try:
            return {node: imports[node] for node in TopologicalSorter(imports).static_order()}
        except CycleError as error:
            imported, importer = error.args[1][:2]
            imports[importer].remove(imported)


def find_module(folders: list[Path], module: str, suffix: str) -> Path | None:
    name = "/".join(name_parts(module)) + suffix
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def _leading_words(text: str) -> Iterator[str]:
    """Up to the first thing that is neither a word nor a comment."""
    position = 0
    while token := _HEADER_TOKEN.match(text, position):
        position = _comment_end(text, position) if token["comment"] else token.end()
        if token["word"]:
            yield token["word"]


def _comment_end(text: str, start: int) -> int:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(text, start):
        depth += 1 if edge[0] == "/-" else -1
        if depth == 0:
            return edge.end()
    return len(text)
