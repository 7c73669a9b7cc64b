"""One pass through a project: each file is filled on top of its imports as they will then be, and compiled."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from pathlib import Path

from hier_peft.common.errors import HierPeftError
from hier_peft.common.terminal import progress
from hier_peft.lean.client import Lean
from hier_peft.lean.pool import LeanPool
from hier_peft.lean.toolchain.finding import MissingImportError
from hier_peft.lean.toolchain.scratch import Errors
from hier_peft.lean.worker import RequestError
from hier_peft.proving.filling.build_check import BuildCheck, ProjectState
from hier_peft.proving.filling.errors_met import ErrorMet
from hier_peft.proving.filling.files import SourceFile
from hier_peft.proving.filling.filler import Filler, HoleResult, edits_in
from hier_peft.proving.filling.hole_searches import HoleSearches
from hier_peft.proving.filling.snapshot import content_or_nothing


@dataclass
class HeldBack:
    """The proofs that must not be written, each with the reason."""

    files: dict[SourceFile, str] = field(default_factory=dict)
    declarations: dict[SourceFile, dict[str, str]] = field(default_factory=dict)


@dataclass
class Findings:
    """Of one pass through all projects."""

    holes: dict[SourceFile, list[HoleResult]] = field(default_factory=dict)
    errors: dict[SourceFile, str] = field(default_factory=dict)
    """Why Lean did not get through a file, or why the proofs that were found for it are not written."""
    own_errors: dict[SourceFile, list[ErrorMet]] = field(default_factory=dict)
    unread_lines: dict[SourceFile, int] = field(default_factory=dict)
    """For each file that Lean cannot wholly parse, the first such line."""
    unchecked: set[Path] = field(default_factory=set)
    """The importing files that do not compile even without the new proofs."""

    def content_of(self, file: SourceFile) -> bytes | None:
        """With the proofs in it, if it gets any."""
        edits = edits_in(self.holes.get(file, []))
        return file.text.edited(edits) if edits else None

    def filled(self) -> Iterator[tuple[SourceFile, HoleResult]]:
        return ((file, hole) for file, holes in self.holes.items() for hole in holes if hole.edit)


class CheckingPass:
    """It adds to `findings`. At a file that the proofs break, or that it cannot check, it withholds some and stops.

    `files` may include some of another project, which has had its pass. With no `scratch` folder, nothing is compiled.
    """

    def __init__(
        self,
        state: ProjectState,
        files: list[SourceFile],
        searches: HoleSearches,
        withheld: HeldBack,
        findings: Findings,
        scratch: Path | None,
    ) -> None:
        self._state, self._snapshot, self._searches = state, state.snapshot, searches
        self._withheld, self._findings = withheld, findings
        self._files = {file.real_path: file for file in files if file.real_path in self._snapshot.imports}
        self._check = BuildCheck(state, scratch) if scratch else None
        paths = self._snapshot.with_importers(self._files) if scratch else set(self._files)
        self._graph = {path: self._snapshot.imports[path] & paths for path in sorted(paths)}
        self._changing: set[Path] = set()
        """The files that get proofs, and those that import one."""
        self._broken: dict[Path, Errors] = {}
        """The files that compiled, and no longer do."""
        self._lost: dict[Path, str] = {}
        """With the cause: the files on which Lean gave no verdict."""

    def run(self, pool: LeanPool) -> bool:
        """Whether it got through."""
        order = TopologicalSorter(self._graph)
        order.prepare()
        with progress("Checking the proofs in place", len(self._graph)) as advance:
            while order.is_active() and not (self._broken or self._lost):
                ready = order.get_ready()
                pool.each(ready, self._fill_if_ours)
                # Only now, since each compilation takes the place of a worker's process.
                pool.each(ready, self._compile_if_changed, lambda _: advance())
                order.done(*ready)
        for path, errors in self._broken.items():
            self._withhold_suspects(path, errors)
        for path, cause in self._lost.items():
            for file, _ in self._filled_above(path):
                reason = f"{file.path} is left alone, since {path} could not be compiled with its proofs: {cause}"
                self._withheld.files.setdefault(file, reason)
        return not (self._broken or self._lost)

    def _is_affected(self, path: Path) -> bool:
        return not self._changing.isdisjoint(self._graph[path])

    def _fill_if_ours(self, path: Path, worker: Lean) -> None:
        if (file := self._files.get(path)) and file.toolchain == self._state.toolchain:
            self._fill(file, worker, self._is_affected(path))

    def _compile_if_changed(self, path: Path, worker: Lean) -> None:
        file, is_affected = self._files.get(path), self._is_affected(path)
        content = self._findings.content_of(file) if file else None
        if self._check is None or not (content or is_affected):
            return
        self._changing.add(path)
        worker.close()
        try:
            errors = self._check.with_proofs.compile(path, content)
            if errors and self._check.compiles_as_it_is(path):
                self._broken[path] = errors
            elif errors and is_affected:
                self._findings.unchecked.add(path)
        except (HierPeftError, OSError) as error:
            self._lost[path] = f"{str(error).rstrip('.')}."

    def _fill(self, file: SourceFile, worker: Lean, is_affected: bool) -> None:
        toolchain = self._check.with_proofs.toolchain if self._check and is_affected else None
        try:
            lean = self._searches.rounds.lean_for(worker, file, toolchain)
            filler = Filler(lean, file, self._searches, self._withheld.declarations.get(file, {}))
            holes = filler.run()
        except MissingImportError as error:
            self._findings.errors[file] = str(error)
            return
        except RequestError as error:
            self._findings.errors[file] = f"{file.path}: {error}"
            return
        self._findings.holes[file], self._findings.own_errors[file] = holes, filler.own_errors
        if file.places and not filler.has_selected:
            self._findings.errors[file] = file.no_such_place
        if filler.unread_line:
            self._findings.unread_lines[file] = filler.unread_line
        if reason := self._withheld.files.get(file):
            for hole in holes:
                if hole.edit:
                    hole.leave("a proof was found, but its file was left alone")
                    self._findings.errors[file] = reason

    def _filled_above(self, path: Path) -> list[tuple[SourceFile, HoleResult]]:
        """The filled holes of a file and of all that it imports."""
        above = self._snapshot.with_imports([path])
        return [(file, hole) for file, hole in self._findings.filled() if file.real_path in above]

    def _withhold_suspects(self, path: Path, errors: Errors) -> None:
        suspects, (line, message) = self._suspects(path, errors), errors[0]
        said = " ".join(message.split())
        proofs = "it" if len(suspects) == 1 else f"these {len(suspects)} proofs"
        reason = f"a proof was found, but with {proofs} {path.name} no longer builds (line {line}: {said:.500})"
        for file, hole in suspects:
            self._withheld.declarations.setdefault(file, {})[hole.declaration] = reason

    def _suspects(self, path: Path, errors: Errors) -> list[tuple[SourceFile, HoleResult]]:
        """The filled holes above a broken file that are named nearest to its errors, or else all."""
        filled, source = self._filled_above(path), self._source_of(path)
        numbers = {line for line, _ in errors}
        lines = [text for number, text in enumerate(source.split("\n"), 1) if number in numbers]
        for text in ("\n".join(lines), "\n".join(message for _, message in errors), source):
            words = set(re.findall(r"[\w']+", text.replace("'", " ") + " " + text))
            if named := [(file, hole) for file, hole in filled if hole.declaration.rpartition(".")[2] in words]:
                return named
        return filled

    def _source_of(self, path: Path) -> str:
        """As it was compiled."""
        file = self._files.get(path)
        content = self._findings.content_of(file) if file else None
        return (content or content_or_nothing(path)).decode(errors="replace")
