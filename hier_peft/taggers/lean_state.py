"""Lean's goal states as Lean prints them: an entry is a line with its indented continuation lines."""

import re

from hier_peft.common.lean_text.syntax import COMMENT, ENTRY_BREAK, NAME, local_level
from hier_peft.common.levels import Level, Mark
from hier_peft.taggers.framing import after_lead

# Tactics and commands that read like a local: `have h : a < b`, `cases h : n`.
_KEYWORDS = (
    "(?:have|let|haveI|letI|obtain|suffices|show|theorem|lemma|example|def|instance|variable|by_cases|match|if) "
    "|(?:set|replace|wlog|cases|cases'|rcases|induction|induction'|generalize|intro|ext|by_contra|by_contra!) (?!:)"
)
_NAMES = rf"{NAME}(?: {NAME})*+"
_ENTRY = re.compile(
    rf"(?!{_KEYWORDS})(?:(?P<local>{_NAMES} ++:(?![=:]))|(?P<goal>⊢|\|- )"
    r"|(?P<case>case [^\s:=]++(?:,? [^\s:=]++)*+[ \t\r]*+(?=\n|\Z))|(?P<conv>\| ))"
)
_TIGHT_LOCAL = re.compile(rf"(?!{_KEYWORDS}){_NAMES}: (?=\S)")
_SPACED_LOCAL = re.compile(rf"^[ \t]*+{_NAMES} :\s", re.MULTILINE)
_TURNSTILE_INDENT = re.compile(r"\n([ \t]*+)(?:⊢|\|- )")
_LOCAL_INDENT = re.compile(rf"\n([ \t]*+)(?:{_NAMES} :\s|case )")

_WRAPPED = r"[^\n]*+(?:\n[ \t][^\n]*+)*+"
_RUN = re.compile(
    rf"(?P<types>(?:{_NAMES} : (?:Type|Sort)(?: \w++)?\n(?![ \t]))++)"
    rf"|(?P<instances>(?:{_NAMES} :(?=\s)[^\nTS]*+(?:(?:T(?!ype)|S(?!ort)|\n[ \t])[^\nTS]*+)*+\n)++)"
    rf"|(?P<goal>⊢{_WRAPPED}(?:\n\n|\n?\Z))|{_NAMES} :(?P<declared>\s{_WRAPPED})\n|(?P<case>case [^\s:=]++\n)"
)
_RUN_LEVELS = {"types": Level.TYPE, "instances": Level.INSTANCE, "goal": Level.GOAL, "case": Level.CASE}


def printed_state_marks(text: str, start: int) -> list[Mark] | None:
    """A fast `state_marks` for goals just as Lean prints them, by runs of entries; None for any other text."""
    marks: list[Mark] = []
    kind = None
    while run := _RUN.match(text, start):
        kind = run.lastgroup
        marks.append((start, local_level(run[kind]) if kind == "declared" else _RUN_LEVELS[kind or ""]))
        start = run.end()
    return marks if kind == "goal" and start == len(text) else None


def state_marks(text: str, start: int) -> list[Mark]:
    """The marks of the goals in `text[start:]`, which may stand among prose and tactics."""
    marks: list[Mark] = []
    pending: list[Mark] = []  # entries that count once their `⊢` arrives
    first_pending = ""
    after_blank = after_goal = is_later_goal = False
    allows_tight: bool | None = None
    for offset, entry in _entries(text, start):
        head = _ENTRY.match(entry)
        if head is None:
            if not entry or entry.isspace():
                after_blank = True
                continue
            lead = after_lead(entry)
            head = _ENTRY.match(entry, lead) if lead else None
            if head:
                pending = []
            else:
                # `n: ℕ` is how editors copy a local, but beside `n : ℕ` it is prose, like `Note: be brief`.
                if allows_tight is None:
                    allows_tight = "⊢" in text and not _SPACED_LOCAL.search(text, start)
                head = _TIGHT_LOCAL.match(entry) if allows_tight else None
        kind = head.lastgroup or "local" if head else None
        if head is None or (kind == "conv" and not pending and offset > start):
            if after_blank or entry.startswith((COMMENT, "```", "#")) or entry.rstrip().endswith(":"):
                if is_later_goal:
                    marks += pending
                pending = []
        elif kind == "local":
            if not pending:
                first_pending, is_later_goal = (
                    head[0],
                    after_goal and after_blank and head.re is _ENTRY and not head.pos,
                )
            pending.append((offset + head.start(), local_level(entry[head.end() :])))
        elif kind == "case":
            pending = [(offset + head.start(), Level.CASE)]
            is_later_goal = after_goal and after_blank
        else:
            marks += pending
            marks.append((offset + head.start(), Level.GOAL))
            pending = []
        after_blank, after_goal = False, kind == "goal"
    # Entries with no `⊢` are a truncated goal, or else a tactic. A later goal follows an empty line, as Lean prints
    # it, or has a name, or repeats the first one's locals.
    if pending and (
        not marks or is_later_goal or pending[0][1] is Level.CASE or first_pending in text[start : pending[0][0]]
    ):
        marks += pending
    return marks


def _entries(text: str, start: int) -> list[tuple[int, str]]:
    """Each line that is not a continuation, with its continuations, from its first character that is not a space."""
    body = text[start:]
    indent = _indent(body)
    entry_break = re.compile(rf"\n(?![ \t]{{{indent + 1}}})") if indent else ENTRY_BREAK
    entries = []
    for entry in entry_break.split(body):
        stripped = entry.lstrip()
        entries.append((start + len(entry) - len(stripped), stripped))
        start += len(entry) + 1
    return entries


def _indent(body: str) -> int:
    """How far the whole state is indented, as it is in a comment or a Python string."""
    if "\n⊢" in body or body.startswith("⊢"):
        return 0
    lead = after_lead(body)
    if _ENTRY.match(body, lead) and not _TURNSTILE_INDENT.search(body):
        return 0
    indents = _TURNSTILE_INDENT.findall(body) or _LOCAL_INDENT.findall(body)
    return min(map(len, indents), default=0)
