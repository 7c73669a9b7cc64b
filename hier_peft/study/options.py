"""The options of `run_study`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from hier_peft.common.files import PathLike
from hier_peft.common.settings import Option, Settings

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class StudyOptions(Settings):
    """What one call does. The study itself is in its file."""

    settings: Annotated[PathLike, Option("The study's YAML file, such as studies/cpu.yaml.", Path, is_argument=True)]
    output: Annotated[PathLike, Option("The study's folder.", Path)]
    _: KW_ONLY
    changes: Annotated[PathLike | None, Option("A YAML file whose settings take the place of the study's.", str)] = None
    split: Annotated[
        str, Option("What to measure on. Turn to test once the settings are fixed.", metavar="validation|test")
    ] = "validation"
    arm: Annotated[Names, Option("Run only the parts of this arm, or of several.", list[str])] = None
    stage: Annotated[Names, Option("Run only this stage, or several: train, evaluate or search.", list[str])] = None
    dry_run: Annotated[bool, Option("Only check the settings, and list the parts.")] = False
