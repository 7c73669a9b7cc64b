"""`hier_peft.fill`: search the `sorry`s of Lean files where they stand, and put the proofs in."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import NamesPath
from hier_peft.common.settings import job
from hier_peft.data.step_rows import in_file, marked
from hier_peft.lean.results import FailureKind
from hier_peft.proving.filling.changes import FileChanges
from hier_peft.proving.filling.errors_met import ErrorMet, errors_without_holes
from hier_peft.proving.filling.files import may_have_holes, paths_of, source_files
from hier_peft.proving.filling.filler import HoleResult, Status, edits_in
from hier_peft.proving.filling.folder import FillFolder
from hier_peft.proving.filling.hole_searches import HoleSearches
from hier_peft.proving.filling.patch import diff_root
from hier_peft.proving.filling.settings import FillSettings
from hier_peft.proving.filling.settlement import Settlement
from hier_peft.proving.filling.workshop import Workshop
from hier_peft.proving.search.found_steps import is_benchmark_file

REPORT_FORMAT_VERSION = 1


@dataclass
class FillOutcome(NamesPath, FileChanges):
    """What `fill` did. As a path it is the file of the steps that were found, so `train` takes it."""

    output: Path
    steps: int = 0
    """How many that file has."""
    holes: list[HoleResult] = field(default_factory=list)
    broken: list[ErrorMet] = field(default_factory=list)
    """The declarations in which Lean has met an error. `repair` mends those that are in a proof."""

    def count(self, status: Status) -> int:
        return sum(hole.status == status for hole in self.holes)

    def to_dict(self) -> dict[str, Any]:
        """What `hier-peft fill --json` prints."""
        holes = [
            {key: value for key, value in vars(hole).items() if key not in ("edit", "steps")}
            | {
                "text": hole.edit and hole.edit.text,
                "counterexample": hole.counterexample and vars(hole.counterexample),
            }
            for hole in self.holes
        ]
        return {
            "format_version": REPORT_FORMAT_VERSION,
            **{status.value: self.count(status) for status in Status},
            **{"holes": holes, "steps": self.steps, "steps_file": str(self.output)},
            "broken": [error._asdict() for error in self.broken],
            **super().to_dict(),
        }


@job(FillSettings)
def fill(settings: FillSettings) -> FillOutcome:
    """Search for a proof of each `sorry` or `admit` in Lean files. The same call resumes one that was interrupted.

    Returns:
        The `holes`, each with its `status`, and the `diff`.

    Example:
        >>> hier_peft.fill("MyProject/", write=True).count("proved")
        1
    """
    with Workshop(settings, settings.choice()) as workshop:
        return fill_in(workshop, settings)


def fill_in(workshop: Workshop, settings: FillSettings) -> FillOutcome:
    choice, paths = workshop.choice, paths_of(settings.targets)
    settings.search_for(choice)  # A mistake in them shows also where there is no hole.
    files, errors = source_files(paths, settings.named_project, workshop.toolchain_of, may_have_holes)
    folder = FillFolder(settings.folder_for("fill"))
    outcome = FillOutcome(folder.steps_path, root=diff_root([file.path for file in files]), errors=errors)
    with folder.claimed():
        if files:
            settlement, pool = Settlement(files, settings.checks_importers), workshop.pool_for(files[0].toolchain)
            searches = HoleSearches(workshop, settings, folder, pool)
            searches.search_all(files)
            if choice.tactics:
                _require_tactics(searches)
            found = settlement.settle(searches, pool, settings.write)
            outcome.errors += workshop.lost_servers[:1] + searches.goals.faults + settlement.errors
            outcome.usage, outcome.broken = choice.usage, settlement.errors_met
            for file, holes in found.items():
                outcome.holes += holes
                if edits := edits_in(holes):
                    outcome.add(file.text, edits, settings.write)
        _keep_steps(folder, outcome)
    outcome.broken += errors_without_holes(paths, files, settings, workshop)
    return outcome


def _require_tactics(searches: HoleSearches) -> None:
    kinds = {
        kind
        for searched in searches.all_searched()
        for kind in (searched.rejected if not searched.proof else ["proof"])
    }
    if kinds == {FailureKind.SYNTAX}:
        raise HierPeftError("No line of --tactics is a tactic that Lean can parse in these files. Write one a line.")


def _keep_steps(folder: FillFolder, outcome: FillOutcome) -> None:
    proofs = [
        in_file(marked(rows, is_benchmark_file(Path(hole.file))), hole.file)
        for hole in outcome.holes
        if hole.status == Status.PROVED
        for rows in hole.steps
    ]
    try:
        outcome.steps = folder.add_steps(proofs)
    except HierPeftError as error:  # The files may have been changed by now, which the report must still say.
        outcome.errors.append(str(error))
