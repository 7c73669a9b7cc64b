"""The parts of a goal as Lean prints it: its locals and its conclusion."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, groupby
from typing import NamedTuple, Self

from hier_peft.common.lean_text.brackets import BRACKET, OPENING
from hier_peft.common.lean_text.syntax import ENTRY_BREAK

WORD = re.compile(r"«[^«»\n]*»|[^\W\d][\w'!?✝]*|\d+|[-+*/<>=&|^:]+|[^\s.]")
"""A part of a name, a number, an operator or a bracket."""
_HIDDEN_NAME = re.compile(r"([\w']+)✝[⁰¹²³⁴⁵⁶⁷⁸⁹]*")


class Local(NamedTuple):
    name: str
    type: str


@dataclass(frozen=True)
class Goal:
    """Each text is on one line."""

    locals: tuple[Local, ...]
    conclusion: str

    @classmethod
    def read(cls, state: str) -> Self:
        """The first goal of a state."""
        found, conclusion = [], ""
        for entry in ENTRY_BREAK.split(first_goal(state)):
            entry = " ".join(entry.split())
            names, colon, declared = entry.partition(" : ")
            if entry.startswith(("⊢", "| ")):
                conclusion = entry[1:].lstrip()
            elif colon:
                found += [Local(name, declared) for name in names.split()]
        return cls(tuple(found), conclusion)

    @classmethod
    def of_signature(cls, signature: str) -> Self:
        """From `(n : Nat) (h : 0 < n) : n ≠ 0`, with one name in each bracket."""
        found, start, depth = [], 0, 0
        for bracket in BRACKET.finditer(signature):
            if not signature.startswith("(", start):
                break
            depth += 1 if bracket[0] in OPENING else -1
            if not depth:
                name, _, declared = signature[start + 1 : bracket.start()].partition(" : ")
                found.append(Local(name, declared))
                start = bracket.end() + 1
        return cls(tuple(found), " ".join(signature[start:].removeprefix(":").split()))

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(local.name for local in self.locals)

    @cached_property
    def usable_names(self) -> list[str]:
        """For each local its name, or a new one if that has a `✝`, which no text can mention."""
        taken, usable = set(self.names), []
        for name, _ in self.locals:
            stem, is_hidden, _ = name.partition("✝")
            choices = chain([stem], (f"{stem}_{number}" for number in count(1)))
            usable.append(next(new for new in choices if new not in taken) if is_hidden else name)
            taken.add(usable[-1])
        return usable

    @cached_property
    def shape(self) -> tuple[str, ...]:
        """Equal for goals that differ only in their locals' names and order."""
        parts = re.compile(rf"{_HIDDEN_NAME.pattern}|[\w']+")
        numbers: dict[str, str] = {}

        def numbered(found: re.Match[str]) -> str:
            return numbers.setdefault(found[0], f"#{len(numbers)}") if found[0] in self.names else found[0]

        def nameless(local: Local) -> str:
            return parts.sub(lambda found: "#" if found[0] in self.names else found[0], local.type)

        types = (local.type for local in sorted(self.locals, key=nameless))
        return tuple(parts.sub(numbered, text) for text in (self.conclusion, *types))

    def as_theorem(self, name: str) -> str:
        """Up to and with `:= by`."""
        names = {local.name: usable for local, usable in zip(self.locals, self.usable_names, strict=True)}
        groups = groupby(self.locals, lambda local: (local.type, local.name.startswith("inst✝") and local.name))
        binders = (
            f"[{instance} : {declared}]" if instance else f"({' '.join(one.name for one in group)} : {declared})"
            for (declared, instance), group in groups
        )
        text = " ".join(["theorem", name, *binders, ":", self.conclusion, ":= by"])
        return _HIDDEN_NAME.sub(lambda found: names.get(found[0], found[1]), text)


def first_goal(state: str) -> str:
    return state.partition("\n\n")[0]
