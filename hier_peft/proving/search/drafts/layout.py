"""How a proof is written in place of a hole. These are only proposals: Lean checks each where it stands."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from hier_peft.common.lean_text.proofs import wrapped
from hier_peft.common.lean_text.syntax import COMMENT, mask
from hier_peft.lean.drafts import Hole

LINE_WIDTH = 100
# After these, a `by` needs no brackets.
_OPENS_TERM = re.compile(r"(?:^|:=|=>|↦|[⟨(,]|\bfrom)\s*\Z")
_OPENS_BLOCK = re.compile(r"\S (?:by|=>) \Z")
# These would take in the tactics that follow them after a `;`.
_TAKES_SEQUENCE = re.compile(r"=>|--|·|\b(?:by|all_goals|any_goals|first|try|repeat|focus)\b")


class Form(NamedTuple):
    opener: str = ""
    closer: str = ""
    separator: str = "\n"
    wraps: bool = False
    """Whether long lines are broken."""

    def start_for(self, hole: Hole[Any]) -> int:
        """A proof that moves to the next line leaves no space behind."""
        return hole.start - (self.opener == "\n")


def forms_for(data: bytes, hole: Hole[Any], tactics: Sequence[str]) -> list[Form]:
    """The most natural first, and last the one that shields the proof best from what is around it."""
    line_start, line_end = data.rfind(b"\n", 0, hole.start) + 1, data.find(b"\n", hole.stop)
    before, after = data[line_start : hole.start].decode(), data[hole.stop : line_end if line_end >= 0 else None]
    is_short = len(tactics) == 1 and "\n" not in tactics[0]
    is_wide = len(before) + len("by ") * hole.is_term + max(map(len, "\n".join(tactics).split("\n"))) > LINE_WIDTH
    fits_line = is_short or (
        bool(before.strip(" ·."))
        and len(before) + len(after) + len("; ".join(tactics)) <= LINE_WIDTH
        and not any("\n" in tactic for tactic in tactics)
        and not any(map(_TAKES_SEQUENCE.search, tactics[:-1]))
    )
    forms = []
    if hole.is_term:
        if _OPENS_TERM.search(before):
            forms.append(Form("by ", "", "; ") if fits_line else Form("by " if after.strip() else "by\n"))
        if fits_line:
            forms.append(Form("(by ", ")", "; "))
        forms.append(Form("(by ", ")"))
    else:
        is_flat = is_short or not hole.has_other_goals
        # After `<;>`, a tactic that follows a `;` would no longer belong to the hole.
        is_in_sequence = not before.rstrip().endswith("<;>")
        if fits_line and is_flat and (is_short or is_in_sequence):
            forms.append(Form(separator="; "))
        if hole.is_aligned:
            forms.append(Form() if is_flat else Form("· "))
        if fits_line:
            forms.append(Form("(", ")", "; "))
        forms += [Form("(", ")"), Form("(· ", ")")]
    if (is_wide or not fits_line) and not after.strip():
        if hole.is_term and _OPENS_TERM.search(before):
            forms.insert(0, Form("by\n"))
        elif not hole.is_term and not hole.has_other_goals and _OPENS_BLOCK.search(before):
            forms.insert(0, Form("\n"))
    forms = [form._replace(separator="\n") if is_short else form for form in forms]
    return list(dict.fromkeys([*(form._replace(wraps=True) for form in forms[:1] if is_wide), *forms]))


def without_stray_comments(data: bytes, hole: Hole[Any], tactics: Sequence[str]) -> list[str]:
    """A comment before a tactic moves it out of its column, and one that ends a proof takes in the rest of the line."""
    *earlier, last = (one[-len(mask(one).lstrip(COMMENT + " ")) :] if one.startswith("/-") else one for one in tactics)
    if data[hole.stop : hole.stop + 1] not in (b"", b"\n"):
        last = last[: len(mask(last).rstrip(COMMENT + " \n"))] or last
    return [*earlier, last]


def laid_out(before: bytes | bytearray, tactics: Sequence[str], form: Form, is_value: bool) -> tuple[str, str]:
    """What opens the proof, and the rest of it. With `is_value`, it is all of the proof that `before` declares."""
    opener, line = form.opener, before[before.rfind(b"\n") + 1 :].decode()
    if opener.endswith("\n"):
        # After a statement of several lines, the proof is indented from the declaration's first.
        above = before.partition(b"\n")[0].decode() if is_value and line.endswith((":= by", ":= ")) else line
        indent = " " * (len(above) - len(above.lstrip(" ·")) + 2)
        opener += indent
    else:
        indent = " " * (len(line) + len(opener))
    lines = form.separator.join(tactics).split("\n")
    lines = [wrapped(one, len(indent), LINE_WIDTH) for one in lines] if form.wraps else lines
    return opener, re.sub(r"\n(?=.)", "\n" + indent, "\n".join(lines)) + form.closer
