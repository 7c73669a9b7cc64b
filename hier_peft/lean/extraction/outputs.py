"""The files that an extraction writes, which earlier ones it may replace, and the account of what it wrote."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import NamesPath, is_lean_file, writing
from hier_peft.common.user_files.folders import HELD_OUT_STEPS, HELD_OUT_THEOREMS
from hier_peft.data.step_rows import KEYS_OF_EVERY_VERSION
from hier_peft.lean.theorems import Draw

_KEYS_OF_THEOREMS = ({"path", "line", "tactics"}, {"format_version", "name", "statement", "header"})


def is_held_out_row(row: Mapping[str, Any]) -> bool:
    return any(row.keys() >= keys for keys in _KEYS_OF_THEOREMS)


@dataclass(frozen=True)
class Outputs:
    """Where the steps go."""

    steps: Path
    held_out_share: float = 0.0
    seed: int = 0

    @property
    def held_out_steps(self) -> Path:
        return self.steps.with_name(self.steps.stem + HELD_OUT_STEPS)

    @property
    def held_out_theorems(self) -> Path:
        return self.steps.with_name(self.steps.stem + HELD_OUT_THEOREMS)

    @property
    def files(self) -> list[Path]:
        return [self.steps, self.held_out_steps, self.held_out_theorems] if self.held_out_share else [self.steps]

    @property
    def parts(self) -> Path:
        return self.steps.with_name(f"{self.steps.name}.parts")

    @property
    def draw(self) -> Draw:
        return Draw(self.held_out_share, self.seed)

    def refuse_to_replace(self, inputs: Iterable[str] = ()) -> None:
        """Raise unless each of the files is new, or is wholly that of an earlier extraction."""
        if (self.steps.exists() and not self.steps.is_file()) or is_lean_file(self.steps):
            raise HierPeftError(f"{self.steps}: the output must be a file for JSON Lines, such as steps.jsonl.")
        for name in inputs:
            if Path(name).resolve() in map(Path.resolve, self.files):
                raise HierPeftError(f"{name} would be replaced by its own steps. Choose another --output.")
        self.earlier_theorems()

    def earlier_theorems(self) -> set[str]:
        paths = [*self.files, *self.stale_files()]
        return {row["theorem"] for path in paths for row in _our_rows(path) if "theorem" in row}

    def stale_files(self) -> list[Path]:
        """What an earlier extraction held out, if this one holds nothing out. No file of the user's is listed."""
        stale = []
        for path in (self.held_out_steps, self.held_out_theorems):
            with suppress(HierPeftError):
                if path not in self.files and path.is_file() and all(_our_rows(path)):
                    stale.append(path)
        return stale


def _our_rows(path: Path) -> Iterator[dict[str, Any]]:
    if not path.exists():
        return
    with writing(path), path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                row = json.loads(line) if line.strip() else None
                if row is not None and not (
                    row.keys() >= KEYS_OF_EVERY_VERSION or ("format_version" in row and is_held_out_row(row))
                ):
                    raise ValueError
            except (ValueError, AttributeError):
                raise HierPeftError(
                    f"{path} would be replaced, but `hier-peft extract` did not write its line {number}. "
                    "Choose another --output, or delete that file."
                ) from None
            if row:
                yield row


@dataclass
class Extraction(NamesPath):
    """What `extract` did. `steps` and `theorems` count the training side."""

    output: Path
    files: int = 0
    resumed_files: int = 0
    rows: int = 0
    resumed_rows: int = 0
    theorems: int = 0
    steps: int = 0
    held_out_theorems: int = 0
    held_out_steps: int = 0
    nested_steps: int = 0
    """Those, held out or not, that have no proof so far."""
    skipped: Counter[str] = field(default_factory=Counter)
    errors: dict[str, list[str]] = field(default_factory=dict)
    rejected: list[str] = field(default_factory=list)
    data_sets: list[dict[str, Any]] = field(default_factory=list)
    """The reader's report on each source of rows."""
    kept_earlier_output: bool = False
    """Whether nothing was written, because this run failed to find theorems that the earlier output has."""

    @property
    def has_failed(self) -> bool:
        return bool(self.errors) or 0 < self.rows == len(self.rejected) or self.kept_earlier_output
