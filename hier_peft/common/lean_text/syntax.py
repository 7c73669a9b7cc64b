"""The little of Lean's syntax that Python needs: strings, comments, names, and what makes a local a type."""

import re

from hier_peft.common.lean_text.brackets import collapse_brackets
from hier_peft.common.levels import Level

STATE_COMMENT = "/- tactic state:"
"""Opens the comment in which DeepSeek-Prover is shown a state."""
COMMENT = "\x01"
"""Stands for each character of a comment in masked text."""
NAME = r"(?:«[^«»\n]*+»|[^\W\d])[^\s:,;()\[\]{}<>=|\"`*+\x01⊢→∀∃]*+"

ENTRY_BREAK = re.compile(r"\n(?![ \t])")
"""Between two entries of a goal, each of which is a line with its indented lines."""
HOLE_WORD = re.compile(r"\b(?:sorry|admit)\b")

_SPECIAL_TOKEN = re.compile(r"(<[|｜][^<>\s]{1,40}[|｜]>|</s>|<eos>|<end_of_turn>)")
# A string's length is bounded, so that stray quotes cost linear time.
_HIDDEN = re.compile(r"""'\\?"'|"(?:[^"\\\n]|\\.){0,400}+"|--[^\n]*+|/(?<![\w+]/)-""")
_COMMENT_EDGE = re.compile(r"/-|-/")
_SORT = re.compile(r"\s*+(?:Type|Sort)(?:\*|\.?\(\)|\s++(?:\(\)|[\w?.'✝]++))?[\s,;\x01]*+")
_ARROW = re.compile(r"→(?=\s|Type|Sort)|->|,(?!\s*+$)")


def mask(text: str) -> str:
    """The text with strings and comments blanked out, and every offset kept. A tactic-state comment stays."""
    if '"' not in text and "--" not in text and "/-" not in text:
        return text
    # A comment that ends one example must not swallow the end token and the example after it.
    return "".join(map(mask_code, _SPECIAL_TOKEN.split(text)))


def is_module(text: str) -> bool:
    """Whether a file takes part in Lean's module system."""
    return re.match(rf"[\s{COMMENT}]*+module\b", mask(text)) is not None


def mask_code(text: str) -> str:
    """`mask` for the text of one example or answer, whose comments and strings may hold anything."""
    parts: list[str] = []
    done = position = 0
    comment_ends: dict[int, int] | None = None
    while hidden := _HIDDEN.search(text, position):
        start, position = hidden.span()
        if hidden[0] == "/-":
            if comment_ends is None:
                comment_ends = _comment_ends(text)
            if text.startswith(STATE_COMMENT, start) or start not in comment_ends:
                continue
            position = comment_ends[start]
        filler = "_" if hidden[0][0] in "'\"" else COMMENT
        parts += text[done:start], filler * (position - start)
        done = position
    return "".join(parts) + text[done:]


def _comment_ends(text: str) -> dict[int, int]:
    """Where each block comment that is closed ends. Lean's comments nest."""
    ends: dict[int, int] = {}
    unclosed: list[int] = []
    for edge in _COMMENT_EDGE.finditer(text):
        if edge[0] == "/-":
            unclosed.append(edge.start())
        elif unclosed:
            ends[unclosed.pop()] = edge.end()
    return ends


def local_level(declared_type: str) -> Level:
    """The level of a local, given all that follows its colon: type if that ends in `Type u` or `Sort u`."""
    if "Type" not in declared_type and "Sort" not in declared_type:
        return Level.INSTANCE
    if _SORT.fullmatch(declared_type):
        return Level.TYPE
    without_value = collapse_brackets(declared_type).partition(":=")[0]
    return Level.TYPE if _SORT.fullmatch(_ARROW.split(without_value)[-1]) else Level.INSTANCE
