"""A run's two files, `results.jsonl` and `manifest.json`: their rows, versions and readers."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from enum import StrEnum
from pathlib import Path
from typing import Any, TypedDict

from hier_peft.config import migrate_prompt_format
from hier_peft.data.step_rows import StepRow
from hier_peft.errors import HierPeftError
from hier_peft.files import read_record, read_rows
from hier_peft.lean.results import ProofState, RestsOnSorryError, TheoremError
from hier_peft.prompts.examples import ProofContext
from hier_peft.settings import checked

FORMAT_VERSION = 1
MANIFEST_VERSION = 2
"""It differs from version 1 as that of `hierarchy_config.json` does, in one prompt format's name."""
RULES = 2
"""The version of the rules for what counts as a proof. Those of version 1 took some answers to other statements."""
RESULTS_NAME = "results.jsonl"
MANIFEST_NAME = "manifest.json"
ANSWERS = "answers"
"""The generator's kind in the manifest of `check`, whose results have a row for each answer."""
PROMPT_TOO_LONG = "prompt_too_long"
TRY_AGAIN = "The same command tries again. If memory was short, raise --memory-limit or lower --workers."


class Ending(StrEnum):
    """Why a theorem was not proved."""

    STATEMENT = "statement"
    RESTS_ON_SORRY = "rests_on_sorry"
    EXHAUSTED = "exhausted"
    BUDGET = "budget"
    TIME = "time"
    CUT = "cut"
    """Every reply reached its limit of tokens."""
    MACHINE = "machine"
    """Lean was killed or ran short of memory. That says nothing of the prover, so no run stores it."""

    @classmethod
    def of(cls, error: TheoremError) -> "Ending":
        return cls.RESTS_ON_SORRY if isinstance(error, RestsOnSorryError) else cls.STATEMENT


UNPOSED = (Ending.STATEMENT, Ending.RESTS_ON_SORRY)


@dataclass
class Result:
    """What became of one theorem. `attempt` is the one that found the proof, counted from 1."""

    name: str
    proved: bool = False
    proof: list[str] = field(default_factory=list)
    failure: str | None = None
    message: str | None = None
    attempt: int | None = None
    expansions: int = 0
    rejected: dict[str, int] = field(default_factory=dict)
    model_seconds: float = 0.0
    lean_seconds: float = 0.0
    load_seconds: float = 0.0
    counted_seconds: float = 0.0
    """What the search used of its time limit. Loading, and waiting for another worker's turn, do not count."""
    proof_file: str | None = None
    source: str | None = field(default=None, repr=False)
    """A whole Lean file with the proof. A run keeps it in `proof_file`, not in the row."""
    reasons: dict[str, str] = field(default_factory=dict)
    """By the kinds in `rejected`: why the first whole answer failed, and why a prompt was too long."""
    cut_replies: int = 0
    """How many of the model's replies reached the limit of tokens, repeats included."""
    most_goals: int = 0
    """Of any state that was expanded."""
    met_limited_pair: bool = False
    """Whether the flow loss could act on any of those states."""
    seen: bool = False
    """Whether the model has been trained on this theorem. If so, it counts in no pass rate."""
    sources: list[str] = field(default_factory=list)
    """For each tactic of `proof`, the source that gave it."""
    rules: int = RULES
    """Those by which it was judged."""
    states: list[str] = field(default_factory=list, repr=False, compare=False)
    """The state before each tactic of `proof`, unless that was written whole. Rows hold neither these nor the rest."""
    contexts: list[str] = field(default_factory=list, repr=False, compare=False)
    """What the project offers at each of `states`, if the model is shown that."""
    written: list[str] = field(default_factory=list, repr=False, compare=False)
    """After a tidy search: the proof with arms and bullets."""
    tried: dict[str, int] = field(default_factory=dict, repr=False, compare=False)
    """How many candidates of each source were run."""
    closest: ProofState | None = field(default=None, repr=False, compare=False)
    """Without a proof: the most promising state that was reached."""
    context: ProofContext | None = field(default=None, repr=False, compare=False)
    steps: list[StepRow] = field(default_factory=list, repr=False, compare=False)
    failed: list[dict[str, Any]] = field(default_factory=list, repr=False, compare=False)
    """On request: a row for each step that Lean did not take, and in `pairs` one for each preference."""
    pairs: list[dict[str, Any]] = field(default_factory=list, repr=False, compare=False)

    @property
    def was_never_asked(self) -> bool:
        """Whether the model took none of this theorem's prompts."""
        return not self.proved and self.rejected.keys() == {PROMPT_TOO_LONG}

    def to_row(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in _STORED_TYPES}
        rounded = {name: round(value, 3) for name, value in values.items() if isinstance(value, float)}
        return {"format_version": FORMAT_VERSION, **values, **rounded}


_STORED_TYPES = {field.name: field.type for field in fields(Result) if field.repr}
"""A row holds what a result shows."""


class Tally(TypedDict):
    """The counts of some results. With no theorem, there is no pass rate and no interval."""

    theorems: int
    proved: int
    pass_rate: float | None
    interval: list[float] | None
    proved_in_several_steps: int


class Summary(Tally):
    """Of a finished run, as `hier-peft prove --json` prints it."""

    format_version: int
    output: str
    k: int
    seen: list[str]
    steps_by_source: dict[str, int]
    failures: dict[str, int]
    cut_replies: int
    not_elaborated: dict[str, str | None]
    rests_on_sorry: dict[str, str | None]
    rewritten: dict[str, list[str]]
    notes: list[str]
    pairs: int | None
    model_seconds: float
    lean_seconds: float
    load_seconds: float


def read_answers(path: Path) -> Iterator[tuple[str, Result]]:
    """Every row, after its place."""
    return ((where, _result(row, where)) for where, row in read_rows(path, FORMAT_VERSION, FORMAT_VERSION))


def read_results(path: Path) -> dict[str, Result]:
    """The rows by name. Only `name`, `proved` and `proof` are needed, so that other tools can write the file."""
    results: dict[str, Result] = {}
    for where, result in read_answers(path):
        if result.name in results:
            raise HierPeftError(f"{where}: {result.name!r} has a row already. Remove one of the two.")
        results[result.name] = result
    return results


def _result(row: dict[str, Any], where: str) -> Result:
    given = {name: row[name] for name in _STORED_TYPES if row.get(name) is not None}
    if not given.keys() >= {"name", "proved"}:
        raise HierPeftError(f"{where}: a result needs `name`, a string, and `proved`, true or false.")
    given["proof"] = row.get("proof") or []
    for name, value in given.items():
        checked(f"{where}: `{name}`", _STORED_TYPES[name], value, strict=True)
    if given["proved"] and not given["proof"]:
        raise HierPeftError(f"{where}: `proof` must be the list of the proof's tactics, and is empty.")
    return Result(**{"rules": 1, **given})


def read_manifest(path: Path) -> dict[str, Any]:
    manifest = read_record(path, MANIFEST_VERSION)
    match manifest:
        case {
            "search": {"attempts": int(attempts), "samples": int(samples)},
            "theorems": {"count": int(), "digest": str()},
            "generator": dict(),
            "versions": dict(),
        } if attempts > 0 and samples > 0:
            migrate_prompt_format(manifest["generator"], manifest["format_version"])
            return manifest
    raise HierPeftError(f"{path}: not a manifest that `hier-peft prove` or `check` wrote.")
