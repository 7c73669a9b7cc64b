"""One change to a draft's text, and how to make one that keeps the layout and the comments."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from hier_peft.common.lean_text.syntax import COMMENT, mask_code
from hier_peft.lean.excerpts import column_of, past_comment
from hier_peft.lean.syntax_tree import Node

_GAP = re.compile(rb"[\s;]*")


class Rule(NamedTuple):
    """What a change does, wherever it is made. `{}` in `words` stands for the `argument`."""

    words: str
    argument: str = ""

    def __str__(self) -> str:
        return self.words.replace("{}", f"`{' '.join(self.argument.split())}`")


@dataclass(frozen=True)
class Change:
    """`text` takes the place of the bytes from `start` to `stop`. Nothing that runs before `node` is touched."""

    rule: Rule
    node: Node
    start: int
    stop: int
    text: str
    follows_node: bool = False
    """Whether the node is a step that stays as it is too."""
    is_called_for: bool = False
    """Whether Lean's message asks for just this, so that it is likely right even if another error follows."""
    is_guess: bool = False
    """Whether it gives up what the step did, so that getting past the step says nothing."""

    @property
    def growth(self) -> int:
        return len(self.text.encode()) - (self.stop - self.start)

    def applied(self) -> str:
        return (self.node.data[: self.start] + self.text.encode() + self.node.data[self.stop :]).decode()


def rewritten(rule: Rule, node: Node, text: str) -> Change:
    return Change(rule, node, node.start, node.stop, text)


def in_place_of(rule: Rule, first: Node, last: Node, text: str) -> Change:
    """Of several steps. Their comments stay, above the new text."""
    lines = [*comments_in(first.data[first.start : last.stop].decode()), *text.split("\n")]
    return Change(rule, first, first.start, last.stop, _line_break(first).join(filter(None, lines)))


def without_steps(rule: Rule, first: Node, last: Node) -> Change | None:
    """None if that would leave their sequence empty."""
    assert first.parent is not None
    data, steps = first.data, first.parent.steps
    has_earlier, has_later = first is not steps[0], last is not steps[-1]
    if not (has_earlier or has_later):
        return None
    comments = comments_in(data[first.start : last.stop].decode())
    if comments:
        return in_place_of(rule, first, last, "")
    gap = _GAP.match(data, last.stop)
    is_commented = gap is not None and b"\n" not in gap[0] and data.startswith((b"--", b"/-"), gap.end())
    if gap and (not has_earlier or (starts_line(first) and (has_later or is_commented))):
        return Change(rule, first, first.start, gap.end(), "")
    return Change(rule, first, len(data[: first.start].rstrip(b" \n;")), last.stop, "")


def without_item(rule: Rule, item: Node, tactic: Node) -> Change:
    """Of a list with commas or spaces between its items. An empty list in brackets goes too."""
    assert item.parent is not None
    items = [one for one in item.parent.parts if one.text != ","]
    index, data = items.index(item), item.data
    if index + 1 < len(items):
        start, stop = item.start, items[index + 1].start
    elif index:
        start, stop = items[index - 1].stop, item.stop
    elif (opening := item.token_before) and opening.text == "[":
        start, stop = opening.position_before, data.index(b"]", item.stop) + 1
    else:
        start, stop = item.position_before, item.stop
    comments = comments_in(data[start:stop].decode())
    return Change(rule, tactic, start, stop, "".join(f"{one}{_line_break(item)}" for one in comments))


def before_step(rule: Rule, step: Node, tactic: str) -> Change:
    if step.sequence is None:
        separator = " <;> "
    elif is_aligned(step) and (starts_line(step) or b"\n" in step.data[step.start : step.sequence.stop]):
        separator = _line_break(step)
    else:
        separator = " " if tactic.endswith(" in") else "; "
    return Change(rule, step, step.start, step.start, tactic + separator)


def after_step(rule: Rule, step: Node, tactics: str) -> Change:
    sequence = step.sequence
    if sequence is None:
        return Change(rule, step, step.stop, step.stop, f" <;> {tactics}")
    if not ("\n" in sequence.text or starts_line(sequence) or "\n" in tactics):
        return Change(rule, step, step.stop, step.stop, f"; {tactics}")
    end = past_comment(step.data, step.stop)
    return Change(rule, step, end, end, f"\n{tactics}".replace("\n", _line_break(sequence)), follows_node=True)


def starts_line(node: Node) -> bool:
    """Bullets do not count."""
    return not node.data[node.data.rfind(b"\n", 0, node.start) + 1 : node.start].decode().strip(" ·.")


def is_aligned(step: Node) -> bool:
    """Whether a further line in its column would be a further step."""
    sequence = step.sequence
    return sequence is not None and column_of(step.data, step.start) == column_of(step.data, sequence.start)


def comments_in(text: str) -> list[str]:
    return [text[found.start() : found.end()] for found in re.finditer(f"{COMMENT}+", mask_code(text))]


def _line_break(node: Node) -> str:
    return "\n" + " " * column_of(node.data, node.start)
