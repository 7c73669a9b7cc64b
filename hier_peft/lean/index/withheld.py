"""Whose proofs no context may show."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from hier_peft.common.lean_text.statements import declared_name
from hier_peft.lean.theorems import Draw, Statement, Theorem


@dataclass(frozen=True)
class Withheld:
    """Theorems by name, and all that a draw holds out, even those in files that it was never applied to."""

    names: frozenset[str] = frozenset()
    draws: frozenset[Draw] = frozenset()
    is_for_training: bool = False
    """If so, the proofs in a benchmark's files are withheld too."""

    @classmethod
    def of(cls, theorems: Sequence[Theorem]) -> Self:
        declared = (declared_name(theorem.statement) for theorem in theorems if isinstance(theorem, Statement))
        names = {theorem.name for theorem in theorems}.union(filter(None, declared))
        return cls(frozenset(names), frozenset(theorem.draw for theorem in theorems if theorem.draw))

    def __contains__(self, theorem: str) -> bool:
        if not theorem:  # An `example` is held out by its place, which may have moved.
            return bool(self.names or self.draws)
        return theorem in self.names or any(draw.holds_out(theorem) for draw in self.draws)
