"""One pass through a project in the order of imports: each file is compiled, and repaired if it has errors."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from graphlib import TopologicalSorter
from pathlib import Path

from hier_peft.common.errors import HierPeftError
from hier_peft.common.terminal import progress
from hier_peft.lean.client import Lean
from hier_peft.lean.pool import LeanPool
from hier_peft.lean.toolchain.modules import Module
from hier_peft.lean.toolchain.scratch import CompileLostError, Errors, ScratchBuild
from hier_peft.lean.worker import RequestError
from hier_peft.proving.filling.build_check import ProjectState
from hier_peft.proving.filling.files import SourceFile
from hier_peft.proving.filling.patch import LeanText
from hier_peft.proving.repairing.broken_lean import BrokenLean
from hier_peft.proving.repairing.compiling import compile_repaired
from hier_peft.proving.repairing.file_repair import BrokenCommand, FileRepair
from hier_peft.proving.repairing.folder import RepairFolder
from hier_peft.proving.repairing.proof_repair import Means

_SECONDS_BETWEEN_LOOKS = 0.2


@dataclass
class RepairRun:
    """What the passes through all projects share, and what they find."""

    means: Means
    folder: RepairFolder
    found: dict[LeanText, list[BrokenCommand]] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    """For each file that Lean did not get through, and each repair that the machine cut short."""
    hidden: list[str] = field(default_factory=list)
    """The files that import one that could not be compiled even with stand-ins."""


class ProjectRepair:
    """Only the `named` files are mended. With no `scratch` folder, which takes a project, nothing is compiled."""

    def __init__(self, run: RepairRun, state: ProjectState, named: list[SourceFile], scratch: Path | None) -> None:
        self._run, self._state, self._named = run, state, {file.real_path: file for file in named}
        self._build = ScratchBuild(state.toolchain, scratch) if scratch else None
        self._failed: set[Path] = set()

    def go_through(self, graph: dict[Path, set[Path]], pool: LeanPool) -> None:
        order, changed = TopologicalSorter(graph), threading.Condition()
        order.prepare()
        ready = list(order.get_ready())

        def take() -> Path | None:
            with changed:
                while order.is_active() and not ready:
                    changed.wait(_SECONDS_BETWEEN_LOOKS)
                    pool.clock()
                return ready.pop(0) if ready else None

        def work(worker: Lean) -> Iterator[None]:
            while path := take():
                self._visit(path, graph[path], worker, pool)
                with changed:
                    order.done(path)
                    ready.extend(order.get_ready())
                    changed.notify_all()
                yield None

        with progress("Compiling and repairing", len(graph)) as advance:
            pool.run(work, lambda _: advance())

    def _visit(self, path: Path, imports: set[Path], worker: Lean, pool: LeanPool) -> None:
        named = self._named.get(path)
        shown = named.path if named else path
        if not self._failed.isdisjoint(imports):
            self._failed.add(path)
            self._run.hidden.append(str(shown))
            return
        try:
            if errors := self._repair(named or SourceFile(LeanText(path), self._state.toolchain), worker):
                raise HierPeftError("line {}: {}".format(*errors[0]))
        except (HierPeftError, RequestError, OSError) as error:
            pool.clock()
            self._failed.add(path)
            self._run.errors.append(str(error) if str(error).startswith(str(shown)) else f"{shown}: {error}")

    def _repair(self, file: SourceFile, worker: Lean) -> Errors:
        """Returns the errors for which its importers cannot be compiled."""
        run, build, text = self._run, self._build, file.text
        modules = self._state.prerequisites(file.real_path).modules if build else []
        if build:
            # After an upgrade, one proof may take all memory. Going through the commands shows which.
            with suppress(CompileLostError):
                if not self._compile(modules, worker, text.content, f"--memory={run.means.job.memory_limit}"):
                    return []
            file.module = modules[0]  # Lake describes no file whose imports it has not built.
        lean = run.means.workshop.lean_for(worker, file, BrokenLean, build.toolchain if build else None)
        is_named, lists_all = file.real_path in self._named, build is not None or not file.places
        repair = FileRepair(lean, file, run.means, run.folder, is_named, lists_all)
        found = repair.run()
        run.errors += repair.faults
        errors = compile_repaired(text, repair, found, partial(self._compile, modules, worker)) if build else []
        if errors:
            for one in (one for one in found if one.broken.is_mended):
                one.broken.leave("a change was found, but its file could not be compiled")
        run.found[text] = found
        return errors

    def _compile(self, modules: list[Module], worker: Lean, content: bytes, *flags: str) -> Errors:
        assert self._build is not None
        worker.close()  # The compilation takes its place.
        return next(filter(None, (self._build.compile(module, content, *flags) for module in modules)), [])
