"""One call of an agent's tool, from its arguments to the text of its answer."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import PathLike, as_path, is_lean_file
from hier_peft.common.settings import Option, Positive
from hier_peft.lean.build import build_program
from hier_peft.lean.deadline import Deadline
from hier_peft.lean.pool import PoolOptions
from hier_peft.lean.toolchain.finding import Toolchain, find_toolchain
from hier_peft.lean.toolchain.projects import configuration_files, pinned_toolchain, project_around
from hier_peft.proving.agents.warm_file import WarmFile
from hier_peft.proving.filling import report as fill_report
from hier_peft.proving.filling.files import SourceFile
from hier_peft.proving.filling.job import fill_in
from hier_peft.proving.filling.patch import LeanText
from hier_peft.proving.filling.settings import SECONDS_A_HOLE, FillSettings
from hier_peft.proving.filling.snapshot import content_or_nothing
from hier_peft.proving.filling.write_together import NotWrittenError, write_together
from hier_peft.proving.repairing import report as repair_report
from hier_peft.proving.repairing.job import repair_in
from hier_peft.proving.tactics.options import SourceOptions

WARM_FILES = 3
_SHARE_FOR_THE_ANSWER, _SECONDS_FOR_THE_ANSWER = 0.1, 1.5
"""Of a call's time, the larger of these is kept for checking what was found, but no more than half."""


@dataclass(frozen=True, kw_only=True)
class McpSettings(PoolOptions, SourceOptions):
    project: Annotated[
        PathLike | None,
        Option(
            "The only folder whose files the tools take. Default: the Lake project around this one, or this one.", str
        ),
    ] = None
    time_limit: Annotated[Positive, Option("Seconds for a call that names no limit of its own.")] = SECONDS_A_HOLE
    trust_compiler: Annotated[bool, Option("Also give proofs by bv_decide, which trust Lean's compiler.")] = False


@dataclass
class Call:
    path: str
    line: int | None
    hints: Sequence[str]
    seconds: float
    deadline: Deadline = field(init=False)

    def __post_init__(self) -> None:
        kept = min(max(_SHARE_FOR_THE_ANSWER * self.seconds, _SECONDS_FOR_THE_ANSWER), self.seconds / 2)
        self.deadline = Deadline(time.monotonic() + self.seconds - kept)


@dataclass(frozen=True)
class ToolReply:
    report: list[str]
    diff: str
    contents: dict[LeanText, bytes]

    def text(self, write: bool) -> str:
        """With `write`, it changes the file first."""
        closing = ["The file is unchanged. Lean has checked this edit:", self.diff] if self.diff else []
        if write and self.contents:
            try:
                write_together(self.contents)
            except NotWrittenError as error:
                return "\n".join([*self.report, *error.reasons.values(), *closing])
            closing = ["Lean has checked this edit, and it has been written:", self.diff]
        return "\n".join([*self.report, *closing])


Tool = Callable[[WarmFile, FillSettings], ToolReply]


def fill_tool(warm: WarmFile, settings: FillSettings) -> ToolReply:
    outcome = fill_in(warm, settings)
    return ToolReply(fill_report.describe(outcome, is_verbose=True) + outcome.errors, outcome.diff, outcome.contents)


def repair_tool(warm: WarmFile, settings: FillSettings) -> ToolReply:
    outcome = repair_in(warm, settings)
    return ToolReply(repair_report.describe(outcome) + outcome.errors, outcome.diff, outcome.contents)


class Calls:
    """They run one at a time. The files of the last few stay elaborated."""

    def __init__(self, settings: McpSettings) -> None:
        self._settings, self._lock = settings, threading.Lock()
        self.root = (as_path(settings.project) if settings.project else project_around(Path()) or Path()).resolve()
        if not self.root.is_dir():
            raise HierPeftError(f"{self.root}: no such folder.")
        self._choice = FillSettings(self.root, **settings.part(SourceOptions)).choice()
        self._toolchain_for = cache(lambda project, *configuration: find_toolchain(project))
        self._warm: OrderedDict[Path, WarmFile] = OrderedDict()

    def close(self) -> None:
        with self._lock:
            while self._warm:
                self._warm.popitem()[1].close()

    def run(self, tool: Tool, call: Call) -> ToolReply:
        path = self._inside(call.path)
        with self._lock:
            if call.deadline.is_cancelled:
                raise HierPeftError("The call was cancelled.")
            warm = self._warm_file(path)
            warm.begin_call(call.deadline)
            shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
            settings = FillSettings(
                f"{shown}:{call.line}" if call.line else shown,
                **self._settings.part(SourceOptions),
                output=warm.output,
                time_limit=call.seconds,
                hints=call.hints,
                check_importers=False,
                trust_compiler=self._settings.trust_compiler,
            )
            try:
                return tool(warm, settings)
            except BaseException:
                self._warm.pop(path).close()  # An error stops a pool for good.
                raise

    def _inside(self, given: str) -> Path:
        path = (self.root / given.replace("\0", "")).resolve()
        if not path.is_relative_to(self.root) or ".lake" in path.relative_to(self.root).parts:
            raise HierPeftError(f"{given} is not among the files of this server's project, {self.root}.")
        if not (path.is_file() and is_lean_file(path)):
            raise HierPeftError(f"{given}: no such .lean file in {self.root}.")
        return path

    def _toolchain(self, path: Path) -> Toolchain:
        if (project := project_around(path)) is None:
            return self._toolchain_for(None)
        configuration = map(content_or_nothing, configuration_files(project))
        return self._toolchain_for(project, pinned_toolchain(project), *configuration)

    def _warm_file(self, path: Path) -> WarmFile:
        file = SourceFile(LeanText(path), toolchain := self._toolchain(path))
        build_program(toolchain)
        known = self._warm.get(path)
        if known and (known.imports_fingerprint != file.imports_fingerprint or known.toolchain is not toolchain):
            self._warm.pop(path).close()
        if path not in self._warm:
            self._warm[path] = WarmFile(file, self._settings, self._choice)
        for other in (warm for own, warm in self._warm.items() if own != path):
            other.reading.pause()
        self._warm[path].reading.read_imports_of(path)
        self._warm.move_to_end(path)
        if len(self._warm) > (self._settings.workers or WARM_FILES):
            self._warm.popitem(last=False)[1].close()
        return self._warm[path]
