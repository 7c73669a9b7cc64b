"""A Lean goal state written on one line: `α : Type u_1 inst✝ : Group α a b : α ⊢ a * b = b * a`."""

import re
from itertools import pairwise

from hier_peft.common.lean_text.brackets import BRACKETS, CLOSING, OPENING
from hier_peft.common.lean_text.syntax import NAME, local_level
from hier_peft.common.levels import Level, Mark
from hier_peft.taggers.framing import after_lead

_WORD = re.compile(rf"[{BRACKETS},;⊢\t]|\\n|:=|:++|(?<= ) ++|(?:[^\s{BRACKETS},;⊢:\\]|\\(?!n))++")
_NAME = re.compile(NAME)
_CONSTANT = re.compile(r"[ℕℤℚℝℂ].*|[A-Z][a-z]{2}.*|.*\..*")
_UNIVERSE = re.compile(r"[uvw].*")
_BINDERS = frozenset(["∀", "∃", "∃!", "λ", "fun", "∑", "∏", "∑'", "⋃", "⋂", "⨆", "⨅", "∫", "Σ", "Π", "let", "have"])
_BINDER_ENDS = frozenset([",", "=>", "↦", ":="])

_Word = tuple[int, str]


def one_line_marks(text: str, start: int) -> list[Mark]:
    """The marks of each line of `text[start:]` that holds a `⊢` and all that belongs before it."""
    marks: list[Mark] = []
    for line in text[start:].split("\n"):
        if "⊢" in line:
            lead = after_lead(line[: line.index("⊢") + 1])
            marks += [(start + offset, level) for offset, level in _line_marks(line, lead)]
        start += len(line) + 1
    return marks


def _line_marks(line: str, start: int) -> list[Mark]:
    words = _outer_words(line, start)
    marks: list[Mark] = []
    pending: list[tuple[int, int | None]] = []  # where an entry starts, and where its type does
    declared: set[str] = set()
    floor = 0  # the first word that the entry before has not certainly used
    open_binders = 0
    for index, (offset, word) in enumerate(words):
        if word == "⊢" and (pending or index == 0 or _is_separator(words[index - 1][1])):
            for (entry, type_start), (end, _) in pairwise([*pending, (offset, None)]):
                level = Level.CASE if type_start is None else local_level(line[type_start:end].replace("\\n", " "))
                marks.append((entry, level))
            marks.append((offset, Level.GOAL))
            pending, floor, open_binders = [], index + 2, 0
            declared.clear()
        elif word == "case" and not pending:
            pending, floor = [(offset, None)], index + 2
        elif word in _BINDERS:
            open_binders += 1
        elif open_binders:
            if word in _BINDER_ENDS:
                open_binders -= 1
        elif word == ":" and (first := _first_name(words, floor, index, declared)) < index:
            declared.update(name for _, name in words[first:index])
            pending.append((words[first][0], offset + 1))
            floor = index + 2
    return marks


def _outer_words(line: str, start: int) -> list[_Word]:
    """The words outside brackets; a bracket and all inside it count as the one word `(`."""
    words: list[_Word] = []
    depth = 0
    for match in _WORD.finditer(line, start):
        word = match[0]
        if word in CLOSING:
            depth = max(depth - 1, 0)
            continue
        if depth == 0:
            words.append((match.start(), "(" if word in OPENING else word))
        if word in OPENING:
            depth += 1
    return words


def _is_separator(word: str) -> bool:
    return word in (",", ";", "\\n") or word.isspace()


def _first_name(words: list[_Word], floor: int, colon: int, declared: set[str]) -> int:
    """Where the names before a colon start. With no separator, `Group α a b :` needs a guess: α is not new."""
    first = colon
    while first > floor and _NAME.fullmatch(words[first - 1][1]):
        first -= 1
    if first == 0 or first == colon or _is_separator(words[first - 1][1]):
        return first
    run_start, first = first, colon - 1
    while first > run_start:
        word, before = words[first - 1][1], words[first - 2][1]
        is_operand = before != "(" and not (_NAME.fullmatch(before) or before.isdigit())
        is_universe = before in ("Type", "Sort") and _UNIVERSE.fullmatch(word)
        if word in declared or _CONSTANT.fullmatch(word) or is_operand or is_universe:
            break
        first -= 1
    return first
