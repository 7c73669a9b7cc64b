"""The prompt around a proof state, whatever the prover: where an example starts, and where its answer does.

A text is cut into *examples* at end tokens, user turns and `[GOAL]`, so that a packed example gets the levels it would
get alone. In each, the state is sought before the *closer* (`[PROOFSTEP]`, the assistant's turn, ...), and all from
the closer on is goal level, whatever it contains.
"""

import re
from collections.abc import Callable, Iterator

from hier_peft.common.lean_text.syntax import STATE_COMMENT
from hier_peft.common.levels import Level, Mark, Span
from hier_peft.taggers.spans import spans_from_marks

# Every alternative opens with a literal, which lets `re` skip quickly to the candidates.
_BOUNDARY = re.compile(
    r"\[(?:GOAL\]|INST\]|/TAC\](?P<end_tag>))"
    r"|<(?:(?:\|im_start\|>|\|start_header_id\|>|start_of_turn>)(?:system|user)|[|｜](?i:system|user)[|｜]>"
    r"|(?:/s|eos|[|｜](?i:eos|eot|end.?of.?(?:text|sentence))[|｜])>(?P<end_token>))"
)
_CLOSER = re.compile(
    r"\[(?:PROOFSTEP|/STATE|TAC|/INST)\]|:(?<![ :]:)::"
    r"|<(?:[|｜](?i:im_end|eot_id|end|assistant)[|｜]>|end_of_turn>|\|im_start\|>assistant)"
)
# These close a state and never an answer, so what stands before a second one is a second state.
_REPEATABLE_CLOSERS = ("[PROOFSTEP]", "[/STATE]", ":::")
_OPENER = re.compile(r"\[(?:GOAL|STATE)\]|/- tactic state:|S(?<![^\n]S)TATE_BEFORE: |G(?<![^\n]G)OAL ")
# Instructions name the tags that they explain: "inside [STATE]...[/STATE]".
_MENTION = re.compile(r"\[[A-Z]{1,12}\] ?(?:\.\.\.|…) ?\[/[A-Z]{1,12}\]")
STATE_COMMENT_END = re.compile(r"\n[ \t]*+(-/)")
_LEAD = re.compile(r"[ \t]*+(?:(?:\[[A-Za-z_/]++\]|<[^<>\s]++>|[^:\n]*+(?<=\S):(?= ))[ \t]*+){1,4}")

_PLACEHOLDER = re.compile(r"(?<!\{)\{([a-z_]{3,}|context:\d{1,9})\}(?!\})")

FindState = Callable[[str], list[Mark]]
"""The marks of the states in a prompt that has no answer; empty if there is none."""


def split_template(template: str) -> tuple[list[str], list[str]]:
    """A prompt template's own words, and the fields between them."""
    # A shell passes `\n` on as two characters.
    parts = _PLACEHOLDER.split(template if "\n" in template else template.replace("\\n", "\n"))
    return [part.replace("{{", "{").replace("}}", "}") for part in parts[::2]], parts[1::2]


def after_opener(prompt: str) -> int:
    """The offset behind the tag that announces a state, or 0 if there is none."""
    opener = _OPENER.search(prompt)
    return opener.end() if opener else 0


def after_lead(line: str) -> int:
    """The offset behind tags and labels (`<s>[INST] State: `) that share a line with a state's beginning."""
    lead = _LEAD.match(line)
    return lead.end() if lead else 0


def tag_examples(text: str, find_state: FindState) -> list[Span]:
    text = _plain(text)
    marks: list[Mark] = []
    opened_at: int | None = None  # where a system turn, say, began the example whose state is still to come
    stray_closer: int | None = None
    for start, end, opens_example in _pieces(text):
        closer = _closer_offset(text, start, end)
        state = find_state(text[start:closer])
        if state:
            marks.append((start if opened_at is None else opened_at, Level.CONTEXT))
            marks += [(start + offset, level) for offset, level in state] if start else state
            if closer < end:
                marks.append((closer, Level.GOAL))
            opened_at = None
        elif opens_example and opened_at is None:
            opened_at = start
        if closer < end:
            stray_closer = closer
    if not marks and stray_closer is not None and text.startswith(_REPEATABLE_CLOSERS, stray_closer):
        marks.append((stray_closer, Level.GOAL))  # the state was cut off, but the answer is still known
    return spans_from_marks(marks, len(text))


def _plain(text: str) -> str:
    """The text without what would mislead the search, and with every offset kept."""
    if "[/" in text:
        text = _MENTION.sub(lambda mention: "." * len(mention[0]), text)
    if "\r" in text and "\n" not in text:
        text = text.replace("\r", "\n")
    return text.replace("\xa0", " ")  # a state copied from an editor's goal view or a web page has these


def _pieces(text: str) -> Iterator[tuple[int, int, bool]]:
    start, opens_example = 0, False
    for boundary in _BOUNDARY.finditer(text):
        is_end = boundary.lastgroup is not None
        cut = boundary.end() if is_end else boundary.start()
        if cut > start:
            yield start, cut, opens_example
        start, opens_example = cut, not is_end
    if start < len(text):
        yield start, len(text), opens_example


def _closer_offset(text: str, start: int, end: int) -> int:
    closer = _CLOSER.search(text, start, end)
    if closer is None:
        comment = text.rfind(STATE_COMMENT, start, end)
        comment_end = STATE_COMMENT_END.search(text, comment, end) if comment >= 0 else None
        return comment_end.start(1) if comment_end else end
    offset = closer.start()
    if closer[0] in _REPEATABLE_CLOSERS and text.find(closer[0], closer.end(), end) >= 0:
        offset = max(later.start() for later in _CLOSER.finditer(text, offset, end) if later[0] == closer[0])
    return offset
