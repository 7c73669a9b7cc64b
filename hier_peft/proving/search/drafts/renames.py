"""Changes that give a name as it is now: of a lemma, a hypothesis, a case or a constructor."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from hier_peft.lean.drafts import Fault
from hier_peft.lean.syntax_tree import Node
from hier_peft.proving.search.drafts.changes import Change, Rule, rewritten
from hier_peft.proving.search.drafts.draft import Draft

_IS_MISSING = re.compile(
    r"unknown (?:identifier|constant)|invalid (?:field|alternative name)|case tag .* not found", re.IGNORECASE
)
_QUOTED = re.compile(r"`([^`\s()]+)`|(?<!\w)'([^\s()]+)'(?![\w'])")
_FULL_NAME = re.compile(r"does not contain [`'](\S+)[`']")
_USES = re.compile(r"(?:\.(?:mp|mpr|symm|trans|le|ne|elim|\d))+$")
"""What may follow a lemma's name, and is no part of it."""
_MOST_NAMED = 6


@dataclass(frozen=True)
class OldName:
    """`leaf` is where it is written, and `name` what Lean took that for."""

    leaf: Node
    name: str
    suggested: list[str]
    """The other names in Lean's message."""
    is_missing: bool

    @property
    def words(self) -> str:
        return f"write {{}} for `{self.name}`"

    def renamed(self, names: Iterable[str]) -> Iterator[Change]:
        parts, (space, _, last) = self.leaf.text.split("."), self.name.rpartition(".")
        index = len(parts) - 1 - parts[::-1].index(last)
        before, after = parts[:index], parts[index + 1 :]
        is_field = bool(before) and not self.name.endswith(".".join([*before, last]))
        is_field = is_field or self.leaf.data[self.leaf.start - 1 : self.leaf.start] == b"."
        for name in names:
            new_space, _, new_last = name.rpartition(".")
            written = [*before, new_last] if is_field or (space and new_space == space) else [name]
            change = rewritten(Rule(self.words, name), self.leaf, ".".join([*written, *after]))
            yield replace(change, is_called_for=not self.is_missing)


def old_names(draft: Draft) -> Iterator[OldName]:
    """The one that Lean does not know, and those that it calls deprecated in the failing step or just before."""
    tactics = [draft.failing, *draft.earlier]
    for said in (draft.fault, *draft.ran.warnings):
        is_missing = said is draft.fault and bool(_IS_MISSING.search(said.message.partition("\n")[0]))
        tactic = next((one for one in tactics if one.start <= said.start < one.stop), None)
        if tactic and (is_missing or "deprecated" in said.message) and (old := _named_in(said, tactic, is_missing)):
            yield old


def missing_name(message: str) -> str | None:
    """The name that Lean does not know, if that is what it says."""
    if not _IS_MISSING.search(message.partition("\n")[0]):
        return None
    full = _FULL_NAME.search(message)
    return _USES.sub("", full[1] if full else next(_quoted(message), "")) or None


def _quoted(message: str) -> Iterator[str]:
    return (ticked or quoted for ticked, quoted in _QUOTED.findall(message))


def _named_in(said: Fault, tactic: Node, is_missing: bool) -> OldName | None:
    name = (missing_name(said.message) if is_missing else next(_quoted(said.message), None)) or ""
    last = name.rpartition(".")[2]
    leaves = (one for one in (tactic, *tactic.walk()) if one.kind == "ident" and one.stop > said.start)
    if (leaf := next((one for one in leaves if last in one.text.split(".")), None)) is None:
        return None
    others = [one for one in dict.fromkeys(_quoted(said.message)) if one != name]
    others.sort(key=lambda one: -SequenceMatcher(None, one, name).ratio())
    return OldName(leaf, name, others[:_MOST_NAMED], is_missing)
