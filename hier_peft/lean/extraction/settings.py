"""The settings of an extraction."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from pydantic import Field

from hier_peft.common.files import PathLike
from hier_peft.common.settings import Count, Option, Positive
from hier_peft.data.rows import RowOptions, SkipBadRows
from hier_peft.lean.pool import PoolOptions


@dataclass(frozen=True, kw_only=True)
class TheoremRowOptions(RowOptions):
    """For theorems that come as the rows of a data set."""

    header: Annotated[
        str | None,
        Option(
            "Lean text to put before each row's statement, in place of its own header.",
            panel="Rows",
            from_flag=lambda text: text and text.replace("\\n", "\n"),  # A shell passes `\n` on as two characters.
        ),
    ] = None


@dataclass(frozen=True)
class ExtractSettings(PoolOptions, TheoremRowOptions):
    paths: Annotated[
        PathLike | Sequence[PathLike],
        Option(
            "Lean files, folders, a Lake project, parts of Lean's library such as Init, or data sets of whole proofs.",
            list[str],
            is_argument=True,
        ),
    ]
    output: Annotated[PathLike, Option("The JSON Lines file for the training steps.", str)]
    _: KW_ONLY
    project: Annotated[PathLike | None, Option("The Lake project. Default: the one around the first path.", str)] = None
    held_out: Annotated[
        float, Field(ge=0, le=1), Option("The share of theorems to hold out, in two files beside the output.")
    ] = 0.0
    seed: Annotated[int, Option("Picks the held-out theorems.")] = 0
    context: Annotated[bool, Option("Give each step the definitions, lemmas and earlier steps that suit it.")] = True
    limit: Annotated[Count | None, Option("Take only so many Lean files, and so many rows.")] = None
    timeout: Annotated[Positive, Option("Seconds for a file's imports, and for each declaration.")] = 300.0
    skip_bad_rows: SkipBadRows = False
    trust_remote_code: Annotated[bool, Option("Let rows, and a Lean file from a URL, run code.", panel="Rows")] = False
