"""What the comparisons and `analyze` return, and print as JSON. docs/reference/files.md explains each key."""

from typing import Any, TypedDict

TrainedWith = dict[str, float | str] | None
STOCK_SEARCH = "try"
"""The key of Lean's `try?` among the sources, which the others are set against."""


class Score(TypedDict):
    """One side at one budget."""

    k: int | None
    proved: int
    pass_rate: float
    interval: list[float]
    mean_length: float | None
    mean_length_of_all: float | None
    not_elaborated: list[str]


class Budget(TypedDict):
    k: int | None
    baseline: Score
    ours: Score
    won: list[str]
    lost: list[str]
    proofs: dict[str, list[str]]
    p_value: float
    difference: float
    difference_interval: list[float]
    both_proved: int
    shorter: int
    longer: int
    length_p_value: float
    ratio_of_means: float | None
    mean_of_ratios: float | None
    diff: float | None
    verdict: str


class Side(TypedDict):
    label: str
    path: str
    prover: str
    trained_with: TrainedWith
    lm_loss: float | None
    flow_loss: float | None


class Comparison(TypedDict):
    format_version: int
    baseline: Side
    ours: Side
    theorems: int
    theorems_source: str | None
    budgets: list[Budget]
    notes: list[str]


class SourceScore(TypedDict):
    title: str
    proved: int
    pass_rate: float
    interval: list[float]
    won: list[str]
    lost: list[str]
    difference: float
    difference_interval: list[float]
    seconds: float
    proof_seconds: list[float]


class SourceTable(TypedDict):
    format_version: int
    theorems_source: str
    offered: int
    seen: int
    theorems: int
    not_posed: list[str]
    without_baseline: list[str]
    time_limit: float
    sources: dict[str, SourceScore]


class Predictions(TypedDict):
    lm_loss: float
    accuracy: float
    token_accuracy: float


class Attention(TypedDict):
    examples: int
    tokens: int
    flow_loss: float
    constrained_layers: int
    mass: list[list[list[float]]]
    limited_by_layer: list[float]
    limited_by_head: list[list[float]]
    shares: dict[str, dict[str, dict[str, float] | None] | None]
    destinations: dict[str, float]


class ModelAnalysis(Predictions, Attention):
    format_version: int
    model: str
    base_model: str | None
    levels: list[str]
    limited_examples: int
    trained_with: TrainedWith
    example: dict[str, Any]
    training: dict[str, list[list[float]]]


class Analysis(ModelAnalysis):
    baseline: ModelAnalysis | None
    data: str
    verdict: str
    attention_went: str | None
