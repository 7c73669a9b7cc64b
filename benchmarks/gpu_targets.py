"""The targets of docs/reference/speed.md for one H100, and the table that sets a run's figures against them."""

import json
from typing import NamedTuple

MODELS = ("Pythia-2.8B", "Llama-7B")
MET, MISSED, NOT_MEASURED, NOT_JUDGED = "met", "MISSED", "NOT MEASURED", "not judged"


class Target(NamedTuple):
    title: str
    most: float
    unit: str = ""
    models: tuple[str, ...] = MODELS
    holds_when_small: bool = False


TARGETS = {
    "inexact": Target("Batches on which the loss is not exact", 0, holds_when_small=True),
    "mathlib time": Target("Time, Mathlib-like batches", 1.02, "×"),
    "random time": Target("Time, random levels at 4,096 tokens", 1.05, "×"),
    "memory": Target("Peak memory", 1.02, "×"),
    "second calls": Target("Second calls on cuDNN", 0),
    "decoding calls": Target("Decoding calls on cuDNN", 0),
    "hours": Target("The paper's three epochs", 2, " hours", MODELS[:1]),
}


class Row(NamedTuple):
    check: str
    model: str
    measured: str
    target: str
    verdict: str


class Findings:
    """Figures by target and model. With a file, they outlast a run that is cut short."""

    def __init__(self, path=None, figures=None):
        self.path, self.figures = path, figures or {}

    @classmethod
    def read(cls, path):
        return cls(figures=json.loads(path.read_text()) if path.exists() else None)

    def add(self, model, key, value):
        self.figures.setdefault(key, {})[model] = value
        if self.path:
            self.path.write_text(json.dumps(self.figures))

    def rows(self, small):
        return [
            _row(target, model, self.figures.get(key, {}).get(model), small)
            for key, target in TARGETS.items()
            for model in target.models
        ]


def _row(target, model, value, small):
    if value is None:
        measured, verdict = "–", NOT_MEASURED
    elif small and not target.holds_when_small:
        measured, verdict = "–", NOT_JUDGED
    else:
        measured, verdict = f"{value:.{3 if target.unit else 0}f}{target.unit}", MET if value <= target.most else MISSED
    return Row(target.title, model, measured, f"{target.most}{target.unit}", verdict)


def table(rows):
    """In Markdown, ready for the manual."""
    rows = [Row("Check", "Model", "Measured", "Target, at most", "Verdict"), *rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
