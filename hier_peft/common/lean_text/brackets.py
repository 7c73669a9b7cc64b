"""Brackets, as Lean and Coq write them."""

import re

OPENING, CLOSING = "([{⟨⦃⟦", ")]}⟩⦄⟧"
BRACKETS = re.escape(OPENING + CLOSING)
"""For use inside a character class."""

BRACKET = re.compile(f"[{BRACKETS}]")


def collapse_brackets(text: str) -> str:
    """The text with each outermost bracket, and all inside it, replaced by `()`."""
    parts: list[str] = []
    depth = done = 0
    for bracket in BRACKET.finditer(text):
        if bracket[0] in OPENING:
            if depth == 0:
                parts += text[done : bracket.start()], "()"
            depth += 1
        elif depth:
            depth -= 1
            done = bracket.end()
    return "".join(parts) + ("" if depth else text[done:])
