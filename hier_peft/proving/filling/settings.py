"""What `fill` and `repair` both take: files, sources of tactics, a budget, and whether to write."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Annotated

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import PathLike, as_path, digest
from hier_peft.common.settings import Option, Positive
from hier_peft.lean.pool import PoolOptions
from hier_peft.lean.toolchain.finding import cache_folder
from hier_peft.proving.filling.places import NAME, Target
from hier_peft.proving.search.settings import BEST_FIRST, WHOLE_PROOF, Budget, SearchOptions, SearchSettings
from hier_peft.proving.tactics.choice import SourceChoice
from hier_peft.proving.tactics.options import SourceOptions

SECONDS_A_HOLE = 30.0


@dataclass(frozen=True)
class FillSettings(PoolOptions, SearchOptions, SourceOptions):
    paths: Annotated[
        PathLike | Sequence[PathLike],
        Option(
            "Lean files, folders or Lake projects; or one declaration, as FILE:LINE or by its name.",
            list[str],
            is_argument=True,
        ),
    ]
    _: KW_ONLY
    write: Annotated[bool, Option("Change the files. Otherwise they stay as they are, and you get a diff.")] = False
    output: Annotated[PathLike | None, Option("The folder for the run's progress. Default: one in our cache.", str)] = (
        None
    )
    project: Annotated[
        PathLike | None, Option("The Lake project that has the imports. Default: the one around each file.", str)
    ] = None
    k: Budget = None
    time_limit: Annotated[
        Positive | None,
        Option(
            f"Seconds for a hole or a broken proof. Default: {SECONDS_A_HOLE:g}, or 600 with a model or a list.",
            panel="Search",
        ),
    ] = None
    hints: Annotated[
        Sequence[str] | None,
        Option("A lemma that you suspect is needed.", list[str], aliases=("--hint",), panel="Tactics"),
    ] = None
    check_importers: Annotated[
        bool | None,
        Option(
            "Check all that follows a changed proof and imports it. On, except for the diff of single declarations."
        ),
    ] = None
    counterexamples: Annotated[
        bool | None, Option("Try small values, to show that a goal is false. On unless there is a fixed list.")
    ] = None
    trust_compiler: Annotated[
        bool, Option("Also write proofs by bv_decide, which trust Lean's compiler beside its kernel.", panel="Tactics")
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for hint in self.hinted:
            if not (isinstance(hint, str) and NAME.fullmatch(hint)):
                raise HierPeftError(f"A hint is the name of one lemma or definition, not {hint!r:.100}.")

    @property
    def targets(self) -> list[Target]:
        paths = [self.paths] if isinstance(self.paths, str | os.PathLike) else self.paths
        return [Target.read(as_path(path)) for path in paths]

    @property
    def hinted(self) -> tuple[str, ...]:
        return (self.hints,) if isinstance(self.hints, str) else tuple(self.hints or ())

    @property
    def checks_importers(self) -> bool:
        is_quick_look = not self.write and all(target.is_place for target in self.targets)
        return not is_quick_look if self.check_importers is None else self.check_importers

    @property
    def named_project(self) -> Path | None:
        return as_path(self.project) if self.project else None

    @property
    def seconds_without_model(self) -> float:
        return self.time_limit or SECONDS_A_HOLE

    @property
    def refutes(self) -> bool:
        return not self.tactics if self.counterexamples is None else self.counterexamples

    def folder_for(self, job: str) -> Path:
        roots = dict.fromkeys(target.root.resolve() for target in self.targets)
        return as_path(self.output) if self.output else cache_folder() / job / digest(*roots)

    def choice(self) -> SourceChoice:
        return SourceChoice(**self.helping_sources(), poses_goals=self.strategy == WHOLE_PROOF)

    def search_for(self, choice: SourceChoice) -> SearchSettings:
        usual_limit = SECONDS_A_HOLE if choice.model is None and not choice.tactics else None
        search = replace(self, time_limit=self.time_limit or usual_limit).for_source(choice, self.k)
        # A prover of whole proofs has its own stage, and the strategy is for the other sources.
        return replace(search, strategy=BEST_FIRST) if choice.poses_goals else search
