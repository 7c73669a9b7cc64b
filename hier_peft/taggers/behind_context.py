"""A prompt's context is level 0 whatever it looks like, so no tagger gets to see it."""

import re
from collections.abc import Sequence
from functools import lru_cache

from hier_peft.common.levels import Level, Mark, Span
from hier_peft.taggers.framing import split_template
from hier_peft.taggers.spans import Tagger, spans_from_marks

OPENING, CLOSING = "[CONTEXT]", "[GOAL]"
# A context may itself show examples with a `[GOAL]`, so the last one counts. A text may also end inside a context.
_MARKED = r"\[CONTEXT\]((?:(?!\[CONTEXT\]).)*(?=\[GOAL\])|(?:(?!\[CONTEXT\]).)*)(?:\[GOAL\])?"
Frame = tuple[str, str]
"""A template's words before and after `{context}`."""


def frame_of(template: str) -> Frame | None:
    words, fields = split_template(template)
    return next(((words[at], words[at + 1]) for at, name in enumerate(fields) if name.startswith("context")), None)


@lru_cache(maxsize=16)
def _pattern(frame: Frame | None) -> re.Pattern[str]:
    """It matches a context with its frame. The group is the context."""
    if frame is None or frame == (OPENING, CLOSING):
        return re.compile(_MARKED, re.DOTALL)
    opening, closing = map(re.escape, frame)
    return re.compile(rf"{opening}(.*?){closing}" if frame[0].strip() else rf"\A(.*?){closing}", re.DOTALL)


def without_contexts(text: str, frame: Frame | None = None) -> str:
    """The frames stay, since their words may announce the state."""
    if frame is None and OPENING not in text:
        return text
    return _pattern(frame).sub(
        lambda found: text[found.start() : found.start(1)] + text[found.end(1) : found.end()], text
    )


def tag_behind_context(tagger: Tagger, text: str, frame: Frame | None) -> Sequence[Span]:
    if frame is None and OPENING not in text:
        return tagger.tag(text)
    marks: list[Mark] = []
    frames, shift = list(_pattern(frame).finditer(text))[::-1], 0
    for start, end, level in tagger.tag(without_contexts(text, frame)):
        marks.append((max(start + shift, marks[-1][0] if marks else 0), level))
        while frames and frames[-1].start() - shift < end:
            found = frames.pop()
            marks += [(found.start(), Level.CONTEXT), (found.end(), level)]
            shift += len(found[1])
    return spans_from_marks(marks, len(text))
