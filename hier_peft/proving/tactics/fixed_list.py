"""The simplest source of tactics: a fixed list."""

import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import read_text
from hier_peft.proving.tactics.request import Candidate, Request
from hier_peft.proving.tactics.settings import BEAM, MAX_SAMPLES
from hier_peft.proving.tactics.source import TacticSource


class FixedTactics(TacticSource):
    """The same tactics for every state, all equally likely: the baseline that a model must beat."""

    is_instant = True

    def __init__(self, tactics: Sequence[str]) -> None:
        self.tactics = list(dict.fromkeys(tactics))

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        """One tactic a line. Empty lines and `--` comments are passed over."""
        lines = (line.strip() for line in read_text(Path(path)).replace("\xa0", " ").split("\n"))
        fixed = cls([line for line in lines if line and not line.startswith("--")])
        if not 0 < len(fixed.tactics) <= MAX_SAMPLES:
            raise HierPeftError(f"{path} has {len(fixed.tactics):,} tactics. Write 1 to {MAX_SAMPLES:,}, one a line.")
        return fixed

    def generate(self, request: Request) -> list[Candidate]:
        fitting = [tactic for tactic in self.tactics if tactic.startswith(request.prefix)]
        if request.settings.decoding == BEAM or not fitting:
            chosen = fitting[: request.count]
        else:
            chosen = random.Random(request.seed).choices(fitting, k=request.count)
        return [Candidate(tactic, -math.log(len(self.tactics)), source="tactics") for tactic in chosen]

    def describe(self) -> dict[str, Any]:
        return {"kind": "tactics", "tactics": self.tactics}
