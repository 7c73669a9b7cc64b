"""`hier_peft.repair`: make the broken proofs of Lean files work again, each by the smallest change that is found."""

from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from hier_peft.common.settings import job
from hier_peft.lean.toolchain.finding import Toolchain
from hier_peft.lean.toolchain.modules import is_built_project
from hier_peft.lean.toolchain.projects import is_project
from hier_peft.lean.toolchain.scratch import scratch_folder
from hier_peft.proving.filling.build_check import ProjectState
from hier_peft.proving.filling.changes import FileChanges
from hier_peft.proving.filling.files import SourceFile, paths_of, source_files
from hier_peft.proving.filling.patch import Edit, LeanText, diff_root
from hier_peft.proving.filling.places import Target
from hier_peft.proving.filling.settings import FillSettings
from hier_peft.proving.filling.snapshot import Snapshot
from hier_peft.proving.filling.workshop import Workshop
from hier_peft.proving.filling.write_together import NotWrittenError, write_together
from hier_peft.proving.repairing.folder import RepairFolder
from hier_peft.proving.repairing.plan import unbuilt_files
from hier_peft.proving.repairing.project_repair import ProjectRepair, RepairRun
from hier_peft.proving.repairing.proof_repair import Means
from hier_peft.proving.repairing.results import Broken, RepairStatus
from hier_peft.proving.search.drafts.memory import Memory
from hier_peft.proving.tactics.chat import Usage

REPORT_FORMAT_VERSION = 1


@dataclass
class RepairOutcome(FileChanges):
    """What `repair` did."""

    broken: list[Broken] = field(default_factory=list)
    """One for each command with an error, by file and line."""
    hidden: list[str] = field(default_factory=list)
    """The files that were not looked at, since they import one that could not be got through."""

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
            "broken": broken,
            "hidden": self.hidden,
            **super().to_dict(),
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
    with Workshop(settings, settings.choice()) as workshop:
        return repair_in(workshop, settings)


def repair_in(workshop: Workshop, settings: FillSettings) -> RepairOutcome:
    means = Means(workshop, settings, settings.search_for(workshop.choice), Memory(settings.hinted))
    targets = [target for target in settings.targets if target.is_place or not is_built_project(target.root)]
    if settings.targets and not targets:
        return RepairOutcome(root=Path.cwd())
    files, errors = source_files(paths_of(targets), settings.named_project, workshop.toolchain_of)
    run = RepairRun(means, RepairFolder(settings.folder_for("repair")), errors=errors)
    with run.folder.claimed():
        for toolchain in dict.fromkeys(file.toolchain for file in files):
            _repair_project(run, toolchain, [file for file in files if file.toolchain == toolchain], targets)
        if settings.write:
            _write(run)
    run.errors += workshop.lost_servers[:1]
    return _outcome(run, settings.write, workshop.choice.usage)


def _repair_project(run: RepairRun, toolchain: Toolchain, files: list[SourceFile], targets: list[Target]) -> None:
    checks_importers, paths = run.means.job.checks_importers, {file.real_path for file in files}
    take_snapshot = partial(Snapshot, toolchain, [file.path for file in files], checks_importers)
    at_start, pool = take_snapshot(), run.means.workshop.pool_for(toolchain)
    parts = [target for target in targets if target.is_place or not is_project(target.root)]
    named = paths & {path.resolve() for path in paths_of(parts)} if parts else set()
    state = ProjectState(toolchain, at_start)
    is_one_file = len(paths) == 1 and named == paths and not checks_importers
    if toolchain.project is None or (is_one_file and run.means.workshop.can_load(files[0])):
        ProjectRepair(run, state, files, None).go_through({path: set() for path in sorted(paths)}, pool)
    else:
        graph = unbuilt_files(toolchain, at_start, named, paths - named, checks_importers)
        with scratch_folder() as scratch:
            ProjectRepair(run, state, files, scratch).go_through(graph, pool)
    for changed in take_snapshot().changes_since(at_start):
        outdated = at_start.depending_on(changed)
        for text in [text for text in _edits(run) if text.path.resolve() in outdated]:
            cause = f"{changed} has changed meanwhile"
            _leave_alone(run, text, f"{text.path} is left alone, since {cause}. Run this again.")


def _edits(run: RepairRun) -> dict[LeanText, list[Edit]]:
    edits = {text: [edit for one in found for edit in one.edits()] for text, found in run.found.items()}
    return {text: own for text, own in sorted(edits.items(), key=lambda entry: entry[0].path) if own}


def _leave_alone(run: RepairRun, text: LeanText, error: str) -> None:
    run.errors.append(error)
    for one in run.found[text]:
        if one.broken.is_mended:
            one.broken.leave("a change was found, but its file was left alone")


def _write(run: RepairRun) -> None:
    """A mend rests on the statements of other files, not on their proofs, so it holds if one of those is left alone."""
    while True:
        try:
            return write_together({text: text.edited(edits) for text, edits in _edits(run).items()})
        except NotWrittenError as error:
            for text, reason in error.reasons.items():
                _leave_alone(run, text, reason)


def _outcome(run: RepairRun, is_written: bool, usage: Usage | None) -> RepairOutcome:
    edits = _edits(run)
    root = diff_root([text.path for text in edits])
    broken = sorted((one.broken for found in run.found.values() for one in found), key=lambda one: (one.file, one.line))
    outcome = RepairOutcome(broken, sorted(run.hidden), root=root, errors=run.errors, usage=usage)
    for text, own in edits.items():
        outcome.add(text, own, is_written)
    return outcome
