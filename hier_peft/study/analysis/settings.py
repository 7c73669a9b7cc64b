"""The options of `compare`, `compare_sources` and `analyze`."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from hier_peft.common.errors import HierPeftError, import_extra
from hier_peft.common.files import PathLike, as_path, writing
from hier_peft.common.settings import Count, Option, Positive, Settings
from hier_peft.common.user_files.opening import Data
from hier_peft.data.rows import RowOptions, SkipBadRows
from hier_peft.lean.pool import PoolOptions
from hier_peft.proving.search.settings import TACTIC_TOKENS, Budgets

_OUR_TITLES = (b"<title>Attention and the hierarchy</title>", b"<title>Proof search, compared</title>")
_SAVED = " By default as the model was trained."


@dataclass(frozen=True, kw_only=True)
class Plots(Settings):
    """Where figures are to go. Making it checks all that can be checked, so make it before the work."""

    plots: Annotated[PathLike | None, Option("Also write each figure to this folder.", Path, metavar="DIR")] = None
    plot_format: Annotated[Literal["png", "svg"], Option("The format of those figures.", metavar="png|svg")] = "png"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.draws:
            import_extra("matplotlib", "Drawing figures and reports")

    @property
    def draws(self) -> bool:
        return bool(self.plots)


@dataclass(frozen=True, kw_only=True)
class Drawings(Plots):
    report: Annotated[
        PathLike | None, Option("Also write a self-contained page.", Path, aliases=("--output",), metavar="FILE.html")
    ] = None

    @property
    def draws(self) -> bool:
        return bool(self.plots or self.report)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.report and ((report := as_path(self.report)).is_file() or report.is_dir()):
            with writing(report), report.open("rb") as file:
                head = file.read(1000)
            if head and not any(title in head for title in _OUR_TITLES):
                raise HierPeftError(f"{report} is not one of our reports, so it stays. Choose another --report.")


@dataclass(frozen=True)
class CompareSettings(Drawings):
    baseline: Annotated[
        PathLike, Option("A run, its results.jsonl, or a folder of runs at several K.", Path, is_argument=True)
    ]
    ours: Annotated[PathLike, Option("The same, for the prover that is judged.", Path, is_argument=True)]
    _: KW_ONLY
    k: Annotated[Budgets, Option("The budgets to show, such as 1,2,4. Default: the runs' own.", list[str])] = None


@dataclass(frozen=True)
class CompareSourcesSettings(PoolOptions, Plots):
    theorems: Annotated[
        PathLike,
        Option(
            "A Lean file, folder or project, whose finished theorems are proved anew; or held-out theorems.",
            str,
            is_argument=True,
        ),
    ]
    output: Annotated[PathLike, Option("A folder, in which each source gets a run.", str)]
    _: KW_ONLY
    model: Annotated[PathLike | None, Option("An adapter or a model that writes tactics, to measure too.", str)] = None
    time_limit: Annotated[Positive, Option("Seconds for a theorem, the same for every source.")] = 10.0
    limit: Annotated[Count, Option("Take a random sample of this many theorems at most.")] = 100
    seed: Annotated[int, Option("Picks the sample.")] = 0
    project: Annotated[PathLike | None, Option("The Lake project. Default: that of the theorems.", str)] = None
    prompt_format: Annotated[str | None, Option("A name or a template." + _SAVED)] = None
    max_new_tokens: Annotated[Count, Option("The most tokens in one of the model's tactics.")] = TACTIC_TOKENS
    trust_remote_code: Annotated[bool, Option("Run the model's own code, and any in rows of statements.")] = False


@dataclass(frozen=True)
class AnalyzeSettings(Drawings, RowOptions):
    model: Annotated[PathLike, Option("A model or adapter: a folder or a hub name.", str)]
    data: Annotated[Data, Option("Proof steps, in any layout that training takes.", str)]
    _: KW_ONLY
    baseline: Annotated[PathLike | None, Option("Another model, to measure on the same terms.", str)] = None
    skip_bad_rows: SkipBadRows = False
    limit: Annotated[Count, Option("Measure a random sample of this many examples at most.")] = 500
    max_length: Annotated[int, Field(ge=2), Option("The most tokens in an example.")] = 1024
    prompt_format: Annotated[str | None, Option("A name or a template." + _SAVED)] = None
    tagger: Annotated[str | None, Option("The tagger's name." + _SAVED, str)] = None
    num_layers: Annotated[int | None, Option("L, for which layers count as constrained." + _SAVED)] = None
    schedule: Annotated[str | None, Option("linear or uniform." + _SAVED)] = None
    trust_remote_code: Annotated[bool, Option("Run code from the models' repositories.")] = False
