"""What a tagger is, and how its spans are built."""

from collections.abc import Iterable, Sequence
from typing import Protocol, runtime_checkable

from hier_peft.common.levels import Level, Mark, Span


@runtime_checkable
class Tagger(Protocol):
    """Any object with this method."""

    def tag(self, text: str) -> Sequence[Span]:
        """Spans that cover `text` in order, with no gaps. Offsets are Python string indices."""
        ...


def spans_from_marks(marks: Iterable[Mark], length: int) -> list[Span]:
    """Cover `length` characters, as context up to the first mark. Neighbours of one level become one span."""
    spans: list[Span] = []
    start, current = 0, Level.CONTEXT
    for offset, level in marks:
        if level is current or offset >= length:
            continue
        if offset > start:
            spans.append(Span(start, offset, current))
            start = offset
        elif spans and spans[-1].level is level:
            start = spans.pop().start
        current = level
    if length > start:
        spans.append(Span(start, length, current))
    return spans
