"""Goals as Coq and Rocq print them: a header, locals, a rule, the conclusion, and the further goals' conclusions."""

import re

from hier_peft.common.lean_text.brackets import BRACKETS, CLOSING, OPENING, collapse_brackets
from hier_peft.common.levels import Level, Mark, Span
from hier_peft.taggers.framing import after_lead, after_opener, tag_examples

_NAMES = r"[^\W\d][\w']*+(?:,\s*+[^\W\d][\w']*+){0,99}+"
_LOCAL = re.compile(rf"{_NAMES}\s*+:(?!:)")
# `Set Printing Compact Contexts` puts several locals on a line.
_NEXT_LOCAL = re.compile(rf"(?<=\S) {{3}}(?={_NAMES} :)")
_RULE = re.compile(r"(?:={4,}+|_{4,}+(?:\(\d++/\d++\))?)\s*+$")
_TURNSTILE = re.compile(r"⊢|\|-(?!>)")
_LINE_TOKEN = re.compile(rf"[{BRACKETS},;]|::|:|{_TURNSTILE.pattern}")
_NEXT_ENTRY = re.compile(rf"\s*+(?={_LOCAL.pattern})")
_HEADER = re.compile(r"(?:^|< |>)\d++ (?:focused )?(?:sub)?goals?\b(?=\s*+$|,| \()")
_FURTHER_GOAL = re.compile(r"(?:sub)?goal \d++(?: \([^()]*+\))*+(?: is:|:?\s*+$)", re.IGNORECASE)
_GOAL_NAME = re.compile(r"\(\?[^()]*+\)")
_SORT_AT_END = re.compile(r"(?:^|->|→|,|:)\s*+(?:Type(?:@\(\))?|Set)\s*+\Z")

_Line = tuple[int, int, str]
"""The offset of a line's content, its indentation, and that content."""


class CoqTagger:
    """All below the rule is one conclusion, as it is to Coq: Iris's own hypotheses there are goal level too."""

    def tag(self, text: str) -> list[Span]:
        return tag_examples(text, _state_marks)


def _state_marks(prompt: str) -> list[Mark]:
    lines = _lines(prompt)
    rules = [index for index, (_, _, content) in enumerate(lines) if _RULE.match(content)]
    rules = rules or [index for index, (_, _, content) in enumerate(lines) if _TURNSTILE.match(content)]
    if not rules and (on_one_line := [mark for offset, _, content in lines for mark in _line_marks(offset, content)]):
        return on_one_line
    marks: list[Mark] = []
    start = 0
    for rule in rules:
        marks += _marks_above(prompt, lines[start:rule], lines[rule], is_first=start == 0)
        marks.append((lines[rule][0], Level.GOAL))
        start = rule + 1
    return marks + _marks_above(prompt, lines[start:], None, is_first=start == 0)


def _line_marks(offset: int, line: str) -> list[Mark]:
    """Of goals as Tactician writes them, `n, m : nat, H : n = m |- m = n`. A later goal may follow on the line."""
    marks: list[Mark] = []
    entries = [0] if _LOCAL.match(line) else []
    depth, has_type = 0, False
    for token in _LINE_TOKEN.finditer(line) if entries else ():
        word = token[0]
        if word in OPENING:
            depth += 1
        elif word in CLOSING:
            depth = max(depth - 1, 0)
        if depth:
            continue
        if word == ":":
            has_type = bool(entries)
        elif (
            word in ",;"
            and (has_type or (word == ";" and not entries))
            and (local := _NEXT_ENTRY.match(line, token.end()))
        ):
            entries.append(local.end())
            has_type = False
        elif _TURNSTILE.match(word) and entries:
            ends = [*entries[1:], token.start()]
            marks += [(offset + a, _local_level(line[a:b].rstrip(",; "))) for a, b in zip(entries, ends, strict=True)]
            marks.append((offset + token.start(), Level.GOAL))
            entries, has_type = [], False
    return marks


def _lines(prompt: str) -> list[_Line]:
    start = after_opener(prompt)
    lines = []
    for line in prompt[start:].split("\n"):
        indent = skipped = len(line) - len(line.lstrip())
        lead = after_lead(line)
        if lead and any(pattern.match(line[lead:]) for pattern in (_HEADER, _RULE, _LOCAL, _FURTHER_GOAL)):
            indent, skipped = 0, lead
        lines.append((start + skipped, indent, line[skipped:]))
        start += len(line) + 1
    return lines


def _marks_above(prompt: str, lines: list[_Line], rule: _Line | None, is_first: bool) -> list[Mark]:
    """The marks of the lines that lead up to a rule, or to the end: headers, further goals, and last the locals."""
    marks: list[Mark] = []
    locals_: list[int] = []
    locals_end = 0
    base_indent = rule[1] if rule else None
    # With no rule to come, a line like `x : T` is a local only in a state that was cut off, not in a conclusion.
    may_be_local = is_first
    opens_with_goal = False
    for number, (offset, indent, content) in enumerate(lines, 1):
        if not content:
            may_be_local = may_be_local or rule is not None or opens_with_goal
            if rule and number < len(lines):
                locals_ = []  # the locals stand together, right above their rule
        elif _HEADER.search(content):
            locals_, may_be_local = [], True
            if is_first and not marks:
                marks.append((offset, Level.CONTEXT))
            marks += _name_marks(offset, content)[: 1 if is_first else 2]
        elif _FURTHER_GOAL.match(content):
            opens_with_goal = is_first and not marks
            # Python's clients put `Goal 0` right above a goal's locals. Coq puts a conclusion below `goal 2 is:`.
            locals_, may_be_local = [], rule is not None and not content.rstrip().endswith("is:")
            marks += [(offset, Level.GOAL), *_name_marks(offset, content)]
        elif may_be_local and (base_indent is None or indent <= base_indent) and _LOCAL.match(prompt, offset):
            locals_ += [offset, *(offset + gap.end() for gap in _NEXT_LOCAL.finditer(content))]
            locals_end = offset + len(content)
            base_indent = (indent or None) if base_indent is None else base_indent
        elif locals_:
            locals_end = offset + len(content)
        elif not is_first or opens_with_goal:
            may_be_local = opens_with_goal = False
    if opens_with_goal and (locals_ or (rule and may_be_local)):
        # `Show 2` opens with `goal 2 is:`, which at goal level would penalise the locals for reading it.
        marks = [(marks[0][0], Level.CONTEXT), *marks[1:2]]
    ends = [*locals_[1:], locals_end]
    return marks + [(start, _local_level(prompt[start:end])) for start, end in zip(locals_, ends, strict=False)]


def _name_marks(offset: int, header: str) -> list[Mark]:
    name = _GOAL_NAME.search(header)
    return [(offset + name.start(), Level.CASE), (offset + name.end(), Level.GOAL)] if name else []


def _local_level(entry: str) -> Level:
    is_type = ("Type" in entry or "Set" in entry) and _SORT_AT_END.search(collapse_brackets(entry))
    return Level.TYPE if is_type else Level.INSTANCE
