"""What Lean reports of a goal beside its text. `Facts.lean` and `Fits.lean` of our Lean program describe each field.

An editor may have an earlier release's tactic, which sends only the fields that have no default here.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Unfoldable:
    name: str
    is_own: bool
    is_recursive: bool
    is_direct: bool
    is_endless: bool = False
    has_cases: bool = False
    has_loop: bool = False
    calls: tuple[str, ...] = ()


@dataclass(frozen=True)
class Predicate:
    name: str
    rules: tuple[str, ...]


@dataclass(frozen=True)
class Splittable:
    name: str
    is_proof: bool
    is_recursive: bool
    is_in_conclusion: bool
    others: tuple[str, ...]
    is_in_hypothesis: bool = False
    is_awaited: bool = False
    type: str = ""
    constructors: int = 2
    fixed_indices: tuple[str, ...] = ()
    patterns: int = 0


@dataclass(frozen=True)
class Facts:
    mentions: tuple[str, ...] = ()
    definitions: tuple[Unfoldable, ...] = ()
    predicates: tuple[Predicate, ...] = ()
    splittable: tuple[Splittable, ...] = ()
    binders: tuple[str, ...] = ()
    is_general: bool = False
    tactics: tuple[str, ...] = ()
    unnamed: tuple[str, ...] = ()
    conclusion: str = ""
    head: str = ""
    witnesses: tuple[str, ...] = ()
    branching: tuple[str, ...] = ()
    scrutinized: tuple[str, ...] = ()
    siblings: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()
    """Those of the user's that name something here."""


@dataclass(frozen=True)
class Application:
    term: str
    goals: int
    guesses: bool


@dataclass(frozen=True)
class Fit:
    name: str
    kind: Literal["hypothesis", "rule", "own", "library"]
    declaration: str = ""
    is_simp: bool = False
    foreign: int = 0
    application: Application | None = None
    rewrites: bool = False
    rewrites_back: bool = False
    consequence: str | None = None


@dataclass(frozen=True)
class Fits:
    fits: tuple[Fit, ...] = ()
