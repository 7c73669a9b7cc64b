"""`hier_peft.repair`: make the broken proofs of Lean files work again, each by the smallest change that is found."""

import tempfile
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from hier_peft.common.files import digest, writing
from hier_peft.common.settings import job
from hier_peft.lean.pool import LeanPool
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.toolchain.modules import is_built_project
from hier_peft.lean.toolchain.projects import is_project
from hier_peft.proving.filling.build_check import ProjectState
from hier_peft.proving.filling.files import SourceFile, paths_below, source_files
from hier_peft.proving.filling.goal_searches import identity_of
from hier_peft.proving.filling.patch import Edit, LeanText, diff_root
from hier_peft.proving.filling.settings import FillSettings
from hier_peft.proving.filling.snapshot import Snapshot
from hier_peft.proving.filling.write_together import NotWrittenError, write_together
from hier_peft.proving.repairing.folder import RepairFolder
from hier_peft.proving.repairing.plan import unbuilt_files
from hier_peft.proving.repairing.project_repair import ProjectRepair, Run
from hier_peft.proving.repairing.proof_repair import Means
from hier_peft.proving.repairing.results import Broken, RepairStatus
from hier_peft.proving.tactics.chat import Usage

REPORT_FORMAT_VERSION = 1
_REPAIR_VERSION = 1
"""Raise it when the changes get better, so that what an earlier release gave up on is tried again."""


@dataclass
class RepairOutcome:
    """What `repair` did."""

    broken: list[Broken] = field(default_factory=list)
    """One for each command with an error, by file and line."""
    diff: str = ""
    root: Path = Path()
    """The folder in which `git apply` takes the diff."""
    written: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """One for each file that could not be got through or written, and for each repair that the machine cut short."""
    hidden: list[str] = field(default_factory=list)
    """The files that were not looked at, since they import one that could not be got through."""
    usage: Usage | None = None
    """What this run asked of a chat model."""

    def count(self, status: RepairStatus) -> int:
        return sum(one.status == status for one in self.broken)

    @property
    def is_complete(self) -> bool:
        """Whether no error is left once the diff is applied."""
        return not self.errors and all(one.is_mended for one in self.broken)

    def to_dict(self) -> dict[str, Any]:
        """What `hier-peft repair --json` prints."""
        broken = [asdict(one) | {"errors": [error._asdict() for error in one.errors]} for one in self.broken]
        return {
            "format_version": REPORT_FORMAT_VERSION,
            **{status.value: self.count(status) for status in RepairStatus},
            **{"broken": broken, "diff": self.diff, "root": str(self.root), "written": self.written},
            **{"errors": self.errors, "hidden": self.hidden, "usage": self.usage and vars(self.usage)},
        }


@job(FillSettings)
def repair(settings: FillSettings) -> RepairOutcome:
    """Mend the proofs that have errors in Lean files. The same call resumes one that was interrupted.

    Returns:
        The `broken` commands, each with its `status`, and the `diff`.

    Example:
        >>> hier_peft.repair("MyProject/", write=True).count("mended")
        1
    """
    choice, search = settings.sources_and_search()
    if settings.roots and not (roots := [root for root in settings.roots if not is_built_project(root)]):
        return RepairOutcome(root=Path.cwd())
    files, errors = source_files(paths_below(roots if settings.roots else []), settings.named_project)
    seconds, folder = settings.seconds_without_model, RepairFolder(settings.folder_for("repair"))
    means = Means(choice.source, search, seconds, settings.refutes, settings.trust_compiler)
    identity = digest(
        _REPAIR_VERSION, identity_of(choice.source, search, seconds), means.refutes, means.trusts_compiler
    )
    run = Run(means, folder, identity, errors=errors)
    with folder.claimed():
        for toolchain in dict.fromkeys(file.toolchain for file in files):
            _repair_project(run, toolchain, [file for file in files if file.toolchain == toolchain], settings)
        if settings.write:
            _write(run)
    return _outcome(run, settings.write, choice.usage)


def _repair_project(run: Run, toolchain: Toolchain, files: list[SourceFile], settings: FillSettings) -> None:
    take_snapshot = lambda: Snapshot(toolchain, [file.path for file in files], settings.check_importers)  # noqa: E731
    at_start, paths = take_snapshot(), {file.real_path for file in files}
    with ExitStack() as stack:
        graph, scratch = {path: set[Path]() for path in sorted(paths)}, None
        if toolchain.project:
            parts = [root for root in settings.roots if not is_project(root)]
            named = paths & {path.resolve() for path in paths_below(parts)} if parts else set()
            graph = unbuilt_files(toolchain, at_start, named, paths - named, settings.check_importers)
            with writing(Path(tempfile.gettempdir())):
                scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pool = stack.enter_context(LeanPool(toolchain, settings))
        ProjectRepair(run, ProjectState(toolchain, at_start), files, scratch).go_through(graph, pool)
    for changed in take_snapshot().changes_since(at_start):
        outdated = (
            at_start.depending_on(changed) if changed in at_start.imports or changed.name.startswith("lake") else ()
        )
        for text in [text for text in _edits(run) if text.path.resolve() in outdated]:
            _leave_alone(
                run, text, f"{text.path} is left alone, since {changed} has changed meanwhile. Run this again."
            )


def _edits(run: Run) -> dict[LeanText, list[Edit]]:
    edits = {text: [edit for one in found for edit in one.edits()] for text, found in run.found.items()}
    return {text: own for text, own in sorted(edits.items(), key=lambda entry: entry[0].path) if own}


def _leave_alone(run: Run, text: LeanText, error: str) -> None:
    run.errors.append(error)
    for one in run.found[text]:
        if one.broken.is_mended:
            one.broken.leave("a change was found, but its file was left alone")


def _write(run: Run) -> None:
    """A mend rests on the statements of other files, not on their proofs, so it holds if one of those is left alone."""
    while True:
        try:
            return write_together({text: text.edited(edits) for text, edits in _edits(run).items()})
        except NotWrittenError as error:
            for text, reason in error.reasons.items():
                _leave_alone(run, text, reason)


def _outcome(run: Run, is_written: bool, usage: Usage | None) -> RepairOutcome:
    edits = _edits(run)
    root = diff_root([text.path for text in edits])
    broken = sorted((one.broken for found in run.found.values() for one in found), key=lambda one: (one.file, one.line))
    diff = "".join(text.diff(own, text.path.resolve().relative_to(root).as_posix()) for text, own in edits.items())
    written = [str(text.path) for text in edits] if is_written else []
    return RepairOutcome(broken, diff, root, written, run.errors, sorted(run.hidden), usage)
