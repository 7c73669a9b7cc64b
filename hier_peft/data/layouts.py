"""The role that each column of a row plays, and the layout that those roles make."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from hier_peft.common.errors import HierPeftError
from hier_peft.common.user_files.report import BadRow

# For each role, the columns that play it, the likeliest first.
COLUMNS_BY_ROLE = {
    "steps": ("traced_tactics",),
    "transitions": ("translations", "transitions"),
    "problems": ("problems",),
    "proof_trees": ("theorems",),
    "state": ("state_before", "state", "tactic_state", "proof_state", "goal", "goals"),
    "tactic": ("tactic", "next_tactic", "step", "proof_step"),
    "theorem": ("full_name", "theorem_name", "theorem", "decl_id", "decl", "name", "problem_id", "id", "theory"),
    "statement": ("formal_statement", "statement", "theorem_statement"),
    "proof": ("formal_proof", "proof", "proof_metadata"),
    "full_proof": ("full_proof",),
    "header": ("header", "src_context"),
    "declaration": ("declaration",),
    "proof_so_far": ("proof_so_far", "proof_before"),
    "context": ("context",),
    "informal_prefix": ("informal_prefix",),
    "prompt": ("prompt", "input"),
    "completion": ("completion", "output", "response"),
    "chosen": ("chosen",),
    "rejected": ("rejected",),
    "answer": ("answer",),
    "finish_reason": ("finish_reason", "finish_reasons"),
    "instruction": ("instruction",),
    "system": ("system", "system_prompt"),
    "history": ("history",),
    "messages": ("messages", "conversations"),
    "text": ("text",),
    "split": ("split",),
    "held_out": ("held_out",),
    "file": ("file_path", "file"),
}
Columns = Mapping[str, str] | Iterable[str] | str | None
"""The user's own columns: `{"state": "before"}`, `["state=before"]` or `"state=before,tactic=next"`."""

# Each layout's name, the roles that it needs, and those that it also uses.
# The first whose roles are all there wins: Lean-Workbook's steps, say, also carry their statement.
_LAYOUTS = (
    ("LeanDojo theorems", ("steps",), ()),
    ("steps", ("state", "tactic"), ("header", "declaration", "statement", "proof_so_far", "context")),
    ("chat", ("messages",), ("system", "history")),
    ("prompts", ("prompt", "completion"), ("instruction", "system", "history")),
    ("prompts", ("instruction", "completion"), ("system", "history")),
    ("preference pairs", ("chosen", "rejected"), ("prompt", "system")),
    ("whole proofs", ("full_proof",), ("header", "informal_prefix", "statement")),
    ("whole proofs", ("statement", "proof"), ("header", "informal_prefix")),
    ("statements", ("statement",), ("header", "informal_prefix", "state")),
    ("PISA theories", ("transitions",), ()),
    ("PISA problems", ("problems",), ()),
    ("LLMSTEP text", ("text",), ()),
    ("LeanTree files", ("proof_trees",), ()),
)
# In steps from `hier-peft extract`, these give each step its place in the proof.
_OUR_OWN_COLUMNS = {"format_version", "file", "line", "block", "position", "proof", "rows"}


def parse_columns(columns: Columns) -> dict[str, str]:
    if not isinstance(columns, Mapping):
        pairs = ",".join([columns] if isinstance(columns, str) else columns or ()).split(",")
        named: dict[str, str] = {}
        for role, _, name in (map(str.strip, pair.partition("=")) for pair in pairs if pair):
            if named.setdefault(role, name) != name:
                raise HierPeftError(f"The role {role} has two columns, {named[role]!r} and {name!r}. Name one.")
        columns = named
    for role, name in columns.items():
        if role not in COLUMNS_BY_ROLE or not name:
            raise HierPeftError(
                f"Name a column as ROLE=COLUMN, not {role!r}={name!r}. The roles are {', '.join(COLUMNS_BY_ROLE)}."
            )
    return dict(columns)


def fold(column: object) -> str:
    """`nextTactic`, `next_tactic` and `Next Tactic` are one name."""
    return re.sub(r"[\s_\-\ufeff]", "", str(column)).casefold()


class Fields:
    """A row, looked up by role."""

    def __init__(self, row: Mapping[str, Any], column_of: Mapping[str, str]) -> None:
        self.row, self.column_of = row, column_of

    def value(self, role: str) -> Any:
        value = self.row[self.column_of[role]] if role in self.column_of else None
        return None if value != value else value  # pandas writes NaN for what is missing.

    def text(self, role: str) -> str:
        return as_text(self.value(role), repr(self.column_of[role]))

    def optional_text(self, role: str) -> str:
        return "" if self.value(role) is None else self.text(role)

    def target(self, role: str) -> str:
        if not (text := self.text(role)).strip():
            raise BadRow(f"{self.column_of[role]!r} is empty")
        return text

    def items(self, role: str) -> list[Any]:
        value = self.value(role)
        if isinstance(value, str):  # a CSV cell holds a list as JSON
            try:
                value = json.loads(value)
            except (ValueError, RecursionError):
                raise BadRow(f"{self.column_of[role]!r} should be a list, but is text") from None
        if not isinstance(value, list):
            raise BadRow(f"{self.column_of[role]!r} should be a list, but is {describe(value)}")
        return value

    @property
    def theorem(self) -> str:
        name = self.value("theorem")
        return "" if name is None else str(name).strip().encode(errors="replace").decode()


def describe(value: Any) -> str:
    return "missing or null" if value is None else f"the {type(value).__name__} {value!r:.40}"


def as_text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise BadRow(f"{what} should be text, but is {describe(value)}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise BadRow(f"{what} is not valid UTF-8; save the file as UTF-8") from None
    value = value.replace("\xa0", " ")  # Web pages and spreadsheets put these in, and Lean takes none for a space.
    return value.replace("\r\n", "\n").replace("\r", "\n") if "\r" in value else value


@dataclass(frozen=True)
class Layout:
    column_of: dict[str, str]
    main_role: str | None = None
    """The first that the layout needs, which says how a row is read. None if the columns fit no layout."""
    description: str = ""
    unused: tuple[str, ...] = ()


def recognise(columns: tuple[str, ...], named: Mapping[str, str], roles: Mapping[str, tuple[str, ...]]) -> Layout:
    """The layout of a row with these columns, of which the user has `named` some by role."""
    by_folded: dict[str, list[str]] = {}
    for column in columns:
        by_folded.setdefault(fold(column), []).append(column)
    column_of = {}
    for role, known in roles.items():
        wanted = [named[role]] if role in named else [name for name in known if name not in named.values()]
        matches = next((by_folded[fold(name)] for name in wanted if fold(name) in by_folded), [])
        if named.get(role) in matches:
            matches = [named[role]]
        if len(matches) > 1:
            raise BadRow(f"the columns {matches} could each be the {role}; name one with --columns {role}=COLUMN")
        if matches:
            column_of[role] = matches[0]
        elif role in named:
            raise BadRow(f"it has no column {named[role]!r}, only {list(columns)!r:.300}")
    fitting = [layout for layout in _LAYOUTS if column_of.keys() >= set(layout[1])]
    if not fitting:
        return Layout(column_of)
    name, needed, optional = max(fitting, key=lambda layout: len(named.keys() & set(layout[1])))
    shown = [column_of[role] for role in (*needed, "theorem") if role in column_of]
    used = {column_of.get(role) for role in (*needed, *optional, "theorem", "split", "held_out")}
    if "format_version" in columns and needed[0] == "chosen":
        used |= {"format_version", "name"}
    if "format_version" in columns and "block" in columns:
        used |= _OUR_OWN_COLUMNS
    unused = tuple(str(column) for column in columns if column not in used)
    return Layout(column_of, needed[0], f"{name} ({', '.join(map(str, shown))})", unused)
