"""`hier_peft.fill`: search the `sorry`s of Lean files where they stand, and put the proofs in."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import NamesPath, PathLike, as_path, digest
from hier_peft.common.settings import Option, Positive, job
from hier_peft.data.step_rows import in_file, marked
from hier_peft.lean.pool import LeanPool, PoolOptions
from hier_peft.lean.results import FailureKind
from hier_peft.lean.toolchain.finding import cache_folder
from hier_peft.lean.toolchain.projects import project_around
from hier_peft.proving.filling.files import FileWithHoles, files_with_holes
from hier_peft.proving.filling.filler import HoleResult, Status, edits_in
from hier_peft.proving.filling.folder import FillFolder
from hier_peft.proving.filling.goal_searches import GoalSearches
from hier_peft.proving.filling.hole_rounds import HoleRounds
from hier_peft.proving.filling.hole_searches import HoleSearches
from hier_peft.proving.filling.settlement import Settlement
from hier_peft.proving.search.found_steps import is_benchmark_file
from hier_peft.proving.search.settings import BEST_FIRST, WHOLE_PROOF, Budget, SearchOptions
from hier_peft.proving.tactics.chat import Usage
from hier_peft.proving.tactics.choice import SourceChoice
from hier_peft.proving.tactics.options import SourceOptions

REPORT_FORMAT_VERSION = 1
SECONDS_A_HOLE = 30.0


@dataclass(frozen=True)
class FillSettings(PoolOptions, SearchOptions, SourceOptions):
    paths: Annotated[
        PathLike | Sequence[PathLike], Option("Lean files, folders or Lake projects.", list[str], is_argument=True)
    ]
    _: KW_ONLY
    write: Annotated[bool, Option("Change the files. Otherwise they stay as they are, and you get a diff.")] = False
    output: Annotated[
        PathLike | None, Option("The folder for the run's progress and steps. Default: one in our cache.", str)
    ] = None
    project: Annotated[
        PathLike | None, Option("The Lake project that has the imports. Default: the one around each file.", str)
    ] = None
    k: Budget = None
    time_limit: Annotated[
        Positive | None,
        Option(f"Seconds for a hole. Default: {SECONDS_A_HOLE:g}, or 600 with a model or a list.", panel="Search"),
    ] = None
    check_importers: Annotated[bool, Option("Compile the project's files that import a changed one.")] = True
    counterexamples: Annotated[
        bool | None, Option("Try small values, to show that a goal is false. On unless there is a fixed list.")
    ] = None
    trust_compiler: Annotated[
        bool, Option("Also write proofs by bv_decide, which trust Lean's compiler beside its kernel.", panel="Tactics")
    ] = False


@dataclass
class FillOutcome(NamesPath):
    """What `fill` did. As a path it is the file of the steps that were found, so `train` takes it."""

    output: Path
    steps: int = 0
    """How many that file has."""
    holes: list[HoleResult] = field(default_factory=list)
    diff: str = ""
    root: Path = Path()
    """The folder in which `git apply` takes the diff."""
    written: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """One for each file that could not be got through or written, and for each search that the machine cut short."""
    usage: Usage | None = None
    """What this run asked of a chat model."""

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
            **{"holes": holes, "diff": self.diff, "root": str(self.root), "written": self.written},
            **{"errors": self.errors, "steps": self.steps, "steps_file": str(self.output)},
            "usage": self.usage and vars(self.usage),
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
    paths, output, project = settings.paths, settings.output, settings.project
    choice = SourceChoice(**settings.helping_sources(), poses_goals=settings.strategy == WHOLE_PROOF)
    usual_limit = SECONDS_A_HOLE if choice.model is None and not choice.tactics else None
    search = replace(settings, time_limit=settings.time_limit or usual_limit).for_source(choice, settings.k)
    search = replace(search, strategy=BEST_FIRST) if choice.poses_goals else search  # That is for the other sources.
    roots = [as_path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    files, errors = files_with_holes(roots, as_path(project) if project else None)
    folder = FillFolder(as_path(output) if output else cache_folder() / "fill" / digest(*map(Path.resolve, roots)))
    outcome = FillOutcome(folder.steps_path, root=_diff_root([file.path for file in files]), errors=errors)
    with folder.claimed():
        if files:
            settlement, pool = Settlement(files, settings.check_importers), LeanPool(files[0].toolchain, settings)
            with pool:
                goals = GoalSearches(choice.source, search, settings.time_limit or SECONDS_A_HOLE, folder, pool)
                refutes = not choice.tactics if settings.counterexamples is None else settings.counterexamples
                searches = HoleSearches(goals, HoleRounds(pool), refutes, settings.trust_compiler)
                searches.search_all(files)
                if choice.tactics:
                    _require_tactics(searches)
                found = settlement.settle(searches, pool, settings.write)
            outcome.errors += goals.machine_faults + settlement.errors
            outcome.usage = choice.usage
            for file, holes in found.items():
                _report(file, holes, settings.write, outcome)
        _keep_steps(folder, outcome)
    return outcome


def _require_tactics(searches: HoleSearches) -> None:
    kinds = {
        kind
        for searched in searches.all_searched()
        for kind in (searched.rejected if not searched.proof else ["proof"])
    }
    if kinds == {FailureKind.SYNTAX}:
        raise HierPeftError("No line of --tactics is a tactic that Lean can parse in these files. Write one a line.")


def _diff_root(files: list[Path]) -> Path:
    """`git apply` takes no path that leaves the folder it runs in."""
    paths = [file.resolve() for file in files]
    if all(path.is_relative_to(Path.cwd()) for path in paths):
        return Path.cwd()
    common = Path(os.path.commonpath([path.parent for path in paths]))
    return project_around(common) or common


def _report(file: FileWithHoles, holes: list[HoleResult], is_written: bool, outcome: FillOutcome) -> None:
    outcome.holes += holes
    if edits := edits_in(holes):
        outcome.diff += file.text.diff(edits, file.real_path.relative_to(outcome.root).as_posix())
        if is_written:
            outcome.written.append(str(file.path))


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
