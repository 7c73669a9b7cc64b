"""The Lean taggers."""

from hier_peft.common.lean_text.signatures import source_marks
from hier_peft.common.lean_text.syntax import COMMENT, STATE_COMMENT, mask
from hier_peft.common.levels import Level, Mark, Span
from hier_peft.taggers.framing import STATE_COMMENT_END, after_opener, tag_examples
from hier_peft.taggers.lean_line import one_line_marks
from hier_peft.taggers.lean_state import printed_state_marks, state_marks


class LeanTagger:
    """Goal states entry by entry, in any prompt; and theorems, where a prompt holds source and no state."""

    def tag(self, text: str) -> list[Span]:
        return tag_examples(mask(text), _prompt_marks)


def _prompt_marks(prompt: str) -> list[Mark]:
    start = after_opener(prompt)
    if printed := printed_state_marks(prompt, start):
        return printed
    if prompt.endswith(STATE_COMMENT, 0, start):
        if source_marks(prompt[:start]):
            return _proof_marks(prompt)
    elif "\n⊢" not in prompt and (theorems := source_marks(prompt[start:])):
        return [(start + offset, level) for offset, level in theorems]
    marks = state_marks(prompt, start)
    if "⊢" in prompt and "\n⊢" not in prompt and all(level is not Level.GOAL for _, level in marks):
        return _with_goals_on_local_lines(prompt, start, marks)
    return marks


def _proof_marks(prompt: str) -> list[Mark]:
    """Lean source, in which each state comment is tagged as any state. What follows a state is goal level."""
    code, *commented = prompt.split(STATE_COMMENT)
    pieces, offset = [code], len(code)
    states: list[Mark] = []
    for piece in commented:
        offset += len(STATE_COMMENT)
        end = found.start(1) if (found := STATE_COMMENT_END.search(piece)) else len(piece)
        marks = [*_prompt_marks(piece[:end]), (end, Level.GOAL)]
        states += [(offset + start, level) for start, level in marks if offset + start < len(prompt)]
        pieces += [COMMENT * (len(STATE_COMMENT) + end), piece[end:]]
        offset += len(piece)
    return sorted(source_marks("".join(pieces)) + states)


def _with_goals_on_local_lines(prompt: str, start: int, locals_found: list[Mark]) -> list[Mark]:
    on_one_line = one_line_marks(prompt, start)
    if not on_one_line:
        return locals_found
    return [mark for mark in locals_found if mark[0] < on_one_line[0][0]] + on_one_line


class LeanPaperTagger:
    """The paper's Algorithm 2, line by line. It can change level inside an entry, and reads `FiniteType` as `Type`."""

    def tag(self, text: str) -> list[Span]:
        return tag_examples(text, _paper_marks)


def _paper_marks(prompt: str) -> list[Mark]:
    marks: list[Mark] = []
    start = after_opener(prompt)
    for line in prompt[start:].split("\n"):
        content = line.lstrip()
        offset = start + len(line) - len(content)
        if "⊢" in content:
            marks.append((offset, Level.GOAL))
        elif content.startswith("case"):
            marks.append((offset, Level.CASE))
        elif ":" in content:
            marks.append((offset, Level.TYPE if "Type" in content else Level.INSTANCE))
        start += len(line) + 1
    return marks
