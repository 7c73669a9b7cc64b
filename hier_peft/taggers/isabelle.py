"""Proof states as Isabelle prints them: the mode, the facts in hand, and the subgoals."""

import re

from hier_peft.common.levels import Level, Mark, Span
from hier_peft.taggers.framing import after_opener, tag_examples

# Only headings count: Isabelle wraps a deep term back to the first column, and PISA joins a state into one line.
_HEADING = re.compile(
    r"(?P<mode>\bproof \((?:prove|state|chain)\))"
    r"|(?P<facts>(?<![^\s\]>])(?:(?:using |picking )?this|calculation):(?!:))"
    r"|(?P<goal>\bgoal \([^\n:]{0,200}?subgoals?\):|\bgoal:(?=\s++(?:No subgoals!|1\. ))|No subgoals!)"
)


class IsabelleTagger:
    """What follows the subgoals (`variables:`, `A total of 11 subgoals...`) is goal level with them."""

    def tag(self, text: str) -> list[Span]:
        return tag_examples(text, _state_marks)


def _state_marks(prompt: str) -> list[Mark]:
    marks: list[Mark] = []
    start = after_opener(prompt)
    facts_may_follow = False
    for heading in _HEADING.finditer(prompt, start):
        offset = heading.start()
        if heading.lastgroup == "mode":
            facts_may_follow = True
            if not marks:
                marks.append((offset, Level.CONTEXT))
        elif heading.lastgroup == "goal":
            facts_may_follow = False
            marks.append((offset, Level.GOAL))
        # After the subgoals, `have this: "P"` is the next step; before a state, `Prove this:` is prose.
        elif facts_may_follow or (not marks and (offset == start or prompt[offset - 1] in "\n]>")):
            marks.append((offset, Level.INSTANCE))
    return marks
