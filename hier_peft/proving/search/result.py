"""What a search ends with."""

from collections import Counter
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any

from hier_peft.data.prompts.examples import ProofContext
from hier_peft.data.step_rows import StepRow
from hier_peft.lean.results import ProofState, RestsOnSorryError, TheoremError

FORMAT_VERSION = 1
"""Of a result's row."""
RULES = 2
"""The version of the rules for what counts as a proof. Those of version 1 took some answers to other statements."""
PROMPT_TOO_LONG = "prompt_too_long"
NOT_HEARD = "the model was not heard"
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
    SERVER = "server"
    """A model's server gave no answer. No run stores that either."""

    @classmethod
    def of(cls, error: TheoremError) -> "Ending":
        return cls.RESTS_ON_SORRY if isinstance(error, RestsOnSorryError) else cls.STATEMENT


UNPOSED = (Ending.STATEMENT, Ending.RESTS_ON_SORRY)
UNSTORED = (Ending.MACHINE, Ending.SERVER)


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
    met_limited_pair: bool | None = None
    """If it was asked for: whether the flow loss could act on any of those states."""
    seen: bool = False
    """Whether the model has been trained on this theorem. If so, it counts in no pass rate."""
    sources: list[str] = field(default_factory=list)
    """For each tactic of `proof`, the source that gave it."""
    rules: int = RULES
    """Those by which it was judged."""

    @property
    def was_never_asked(self) -> bool:
        """Whether the model took none of this theorem's prompts."""
        return not self.proved and self.rejected.keys() == {PROMPT_TOO_LONG}

    def to_row(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in STORED_TYPES}
        rounded = {name: round(value, 3) for name, value in values.items() if isinstance(value, float)}
        return {"format_version": FORMAT_VERSION, **values, **rounded}


STORED_TYPES = {field.name: field.type for field in fields(Result) if field.repr}
"""A row holds what a result shows."""


@dataclass
class Trace:
    """What a search knows beside its result, from which the steps for training and the proofs of `fill` are made."""

    context: ProofContext = field(default_factory=ProofContext)
    """What prompts show around the first state."""
    expanded: set[str] = field(default_factory=set)
    """The states for which candidates were asked."""
    tried: Counter[str] = field(default_factory=Counter)
    """How many candidates of each source were run."""
    closest: ProofState | None = None
    """Without a proof: the most promising state that was reached."""
    is_progress: bool = False
    """Whether the steps to that state close all goals but one."""
    states: list[str] = field(default_factory=list)
    """The state before each tactic of the proof, unless that was written whole."""
    contexts: list[str] = field(default_factory=list)
    """What the project offers at each of `states`, if the model is shown that."""
    written: list[str] = field(default_factory=list)
    """After a tidy search: the proof with arms and bullets."""
    failed: list[dict[str, Any]] = field(default_factory=list)
    """On request: a row for each step that Lean did not take, and in `pairs` one for each preference."""
    pairs: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class TrainingRows:
    """What one theorem's search adds to the data in a run's folder."""

    steps: list[StepRow] = field(default_factory=list)
    failed: list[dict[str, Any]] = field(default_factory=list)
    pairs: list[dict[str, Any]] = field(default_factory=list)
