"""What Lean reports of a goal beside its text. `program/HierPeft/Goals.lean` describes each field."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Unfoldable:
    name: str
    is_own: bool
    is_recursive: bool
    is_direct: bool


@dataclass(frozen=True)
class Splittable:
    name: str
    is_proof: bool
    is_recursive: bool
    is_in_conclusion: bool
    others: tuple[str, ...]


@dataclass(frozen=True)
class Facts:
    mentions: tuple[str, ...] = ()
    definitions: tuple[Unfoldable, ...] = ()
    splittable: tuple[Splittable, ...] = ()
    binders: tuple[str, ...] = ()
    tactics: tuple[str, ...] = ()
