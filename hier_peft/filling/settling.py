"""Writing the proofs into all files, each on top of its imports as they will then be."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from pathlib import Path

from hier_peft.extraction.lean_files import lean_files_below
from hier_peft.filling.files import FileWithHoles
from hier_peft.filling.filler import Filler, HoleResult
from hier_peft.filling.searching import HoleSearches
from hier_peft.lean.client import Lean
from hier_peft.lean.imports import import_graph
from hier_peft.lean.pool import LeanPool
from hier_peft.lean.worker import RequestError
from hier_peft.terminal import progress
from hier_peft.toolchain.finding import MissingImportError, Toolchain
from hier_peft.toolchain.modules import module_of
from hier_peft.toolchain.scratch import ScratchBuild

Found = dict[FileWithHoles, list[HoleResult] | str]
"""For each file its holes, or why Lean did not get through it."""


def settle(files: list[FileWithHoles], searches: HoleSearches, pool: LeanPool, checks_importers: bool) -> Found:
    found: Found = {}
    for toolchain in dict.fromkeys(file.toolchain for file in files):
        own = {file.path.resolve(): file for file in files if file.toolchain == toolchain}
        graph = {path: set[Path]() for path in own}
        if checks_importers and toolchain.project and any(map(searches.has_proofs, own.values())):
            graph = _affected(own, searches, toolchain)
        left_out: dict[FileWithHoles, dict[str, str]] = {}
        while True:  # Each time, more proofs are left out.
            with tempfile.TemporaryDirectory() as folder:
                build = ScratchBuild(toolchain, Path(folder)) if any(graph.values()) else None
                attempt = _Attempt(own, graph, searches, build, left_out)
                attempt.run(pool)
            if not attempt.broken:
                break
            for path, errors in attempt.broken.items():
                for file, name in attempt.suspects(path, errors):
                    left_out.setdefault(file, {})[name] = f"a proof was found, but with it {path.name} no longer builds"
        found |= attempt.found
    return {file: found[file] for file in files}


def _affected(files: dict[Path, FileWithHoles], searches: HoleSearches, toolchain: Toolchain) -> dict[Path, set[Path]]:
    """The files, and all of the project that import one with a proof. Each has those of its imports that may change."""
    assert toolchain.project is not None
    changing, graph = {path for path, file in files.items() if searches.has_proofs(file)}, {}
    for path, imports in import_graph(
        {*map(Path.resolve, lean_files_below(toolchain.project)), *files}, toolchain
    ).items():
        if (affecting := imports & changing) or path in files:
            graph[path] = affecting
            changing.update([path] * bool(affecting))
    return graph


@dataclass
class _Attempt:
    files: dict[Path, FileWithHoles]
    graph: dict[Path, set[Path]]
    searches: HoleSearches
    build: ScratchBuild | None
    left_out: dict[FileWithHoles, dict[str, str]]
    found: Found = field(default_factory=dict)
    rebuilt: set[Path] = field(default_factory=set)
    broken: dict[Path, str] = field(default_factory=dict)
    """With Lean's errors: the files that compiled, and no longer do."""

    def run(self, pool: LeanPool) -> None:
        order = TopologicalSorter(self.graph)
        order.prepare()
        with progress("Checking the proofs in place", len(self.graph)) as advance:
            while order.is_active() and not self.broken:
                pool.each(ready := order.get_ready(), self._settle, lambda _: advance())
                order.done(*ready)

    def suspects(self, path: Path, errors: str) -> list[tuple[FileWithHoles, str]]:
        """The filled declarations above a broken file that its errors name, or else that it names, or else all."""
        files = filter(None, map(self.files.get, {path, *self._above(path)}))
        results = [(file, holes) for file in files if isinstance(holes := self.found.get(file), list)]
        filled = [(file, hole.declaration) for file, holes in results for hole in holes if hole.edit]
        for text in (errors, path.read_text(errors="replace")):
            words = set(re.findall(r"[\w']+", text.replace("'", " ") + " " + text))
            if named := [(file, name) for file, name in filled if name.rpartition(".")[2] in words]:
                return named
        return filled

    def _above(self, path: Path) -> Iterator[Path]:
        waiting = list(self.graph[path])
        for imported in waiting:
            waiting += self.graph[imported].difference(waiting)
            yield imported

    def _settle(self, path: Path, worker: Lean) -> None:
        build, content = self.build, None
        is_affected = not self.rebuilt.isdisjoint(self.graph[path])
        if file := self.files.get(path):
            holes = self.found[file] = self._fill(file, worker, build.toolchain if build and is_affected else None)
            if not isinstance(holes, str) and (edits := [hole.edit for hole in holes if hole.edit]):
                content = file.text.edited(edits)
        if build is None or not (is_affected or (content and any(path in imports for imports in self.graph.values()))):
            return
        try:
            module = file.module if file else module_of(build.original, path)
        except MissingImportError:
            return  # It does not build as it is.
        if (errors := build.compile(path, module, content)) is None:
            self.rebuilt.add(path)
        elif is_affected and build.compiled_before(path, module) and self.suspects(path, errors):
            self.broken[path] = errors

    def _fill(self, file: FileWithHoles, worker: Lean, toolchain: Toolchain | None) -> list[HoleResult] | str:
        try:
            lean = self.searches.lean_for(worker, file, toolchain)
            return Filler(lean, file, self.searches, self.left_out.get(file, {})).run()
        except MissingImportError as error:
            return str(error)
        except RequestError as error:
            return f"{file.path}: {error}"
