"""Lean source, as whole-proof models see it: binders are locals, the conclusion and the proof are the goal."""

import re

from hier_peft.common.lean_text.brackets import BRACKETS, CLOSING, OPENING
from hier_peft.common.lean_text.syntax import local_level
from hier_peft.common.levels import Level, Mark

_MODIFIERS = r"(?:(?:@\[[^\]\n]{0,200}+\]|private|protected|noncomputable|nonrec|public)[ \t]*+\n?){0,4}"
_DECLARATION = re.compile(
    # A declaration may follow a chat token on its line, and its doc comment comes with it.
    rf"(?:^|(?<=[｜|s]>)|(?<=INST\])|(?<=GOAL\]))(?P<comment>\x01++\r?\n)?[ \t\x01]*+{_MODIFIERS}"
    r"(?:(?:theorem|lemma|(?P<definition>def|abbrev))\s++(?P<name>«[^«»\n]*+»|[^\s:(\[{⦃]++(?:(?<=\.)\{[^{}\n]*+\})?)"
    r"|example\b|(?P<instance>instance)\b(?: [^\s:(\[{⦃]++)?)"
    r"(?=[\s\x01]*+(?:[:(\[{⦃]|\Z)|(?: [^\W\d]\w{0,2}\b){1,9} [:(\[{⦃])",
    re.MULTILINE,
)
_PUNCTUATION = re.compile(f"[{BRACKETS}:]|[^\\s\x01{BRACKETS}:]++")
_KEYWORDS = ("theorem", "lemma", "example", "def", "abbrev", "instance")


def source_marks(text: str) -> list[Mark]:
    """The marks of every theorem. A definition counts only in a text with none: otherwise it is the header."""
    if not any(keyword in text for keyword in _KEYWORDS):
        return []
    declarations = list(_DECLARATION.finditer(text))
    theorems = [found for found in declarations if not (found["definition"] or found["instance"])]
    chosen = theorems or declarations[-1:]
    marks: list[Mark] = []
    for index, declaration in enumerate(chosen):
        end = chosen[index + 1].start() if index + 1 < len(chosen) else len(text)
        marks.append((declaration.start(), Level.CONTEXT))
        marks += _signature_marks(text, declaration.end(), end)
    return marks


def _signature_marks(text: str, start: int, end: int) -> list[Mark]:
    marks: list[Mark] = []
    depth = binder_start = 0
    type_start: int | None = None

    def close_binder(binder_end: int) -> None:
        is_typed = type_start is not None and text[binder_start] != "["
        marks.append((binder_start, local_level(text[type_start:binder_end]) if is_typed else Level.INSTANCE))

    for token in _PUNCTUATION.finditer(text, start, end):
        word = token[0]
        if word in OPENING:
            if depth == 0:
                binder_start, type_start = token.start(), None
            depth += 1
        elif depth == 0:
            if word in (":", "|", "where"):
                return [*marks, (token.start(), Level.GOAL)]
            marks.append((token.start(), Level.INSTANCE))  # a binder with no brackets: `theorem t n : n = n`
        elif word in CLOSING:
            depth -= 1
            if depth == 0:
                close_binder(token.start())
        elif word == ":" and depth == 1 and type_start is None:
            type_start = token.end()
    if depth:
        close_binder(end)
    return marks
