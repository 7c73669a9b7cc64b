"""A text as Lean has parsed it. Positions count bytes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

TERM, TACTIC, SEQUENCE = "term", "tactic", "sequence"
_BEFORE_A_VALUE = (":=", "=>", "↦", "from")


@dataclass(eq=False)
class Node:
    kind: str
    """The last part of the name that Lean has for it."""
    role: str
    """One of the four above, or empty."""
    start: int
    stop: int
    data: bytes = field(repr=False)
    parent: "Node | None" = field(default=None, repr=False)
    parts: list["Node"] = field(default_factory=list, repr=False)

    @classmethod
    def read(cls, tree: list[Any], data: bytes) -> Self:
        kind, role, start, stop, own = tree
        root = cls(kind, role, start, stop, data)
        waiting: list[tuple[Node, list[Any]]] = [(root, own)]
        for node, parts in waiting:
            for kind, role, start, stop, own in parts:
                node.parts.append(part := Node(kind, role, start, stop, data, node))
                waiting.append((part, own))
        return root

    @property
    def text(self) -> str:
        return self.data[self.start : self.stop].decode()

    def walk(self, enters: tuple[str, ...] = (TERM, TACTIC, SEQUENCE)) -> Iterator["Node"]:
        """All that is inside it, in the order of the text. A part whose role is not in `enters` is not opened."""
        waiting = self.parts[::-1]
        while waiting:
            yield (node := waiting.pop())
            if not node.role or node.role in enters:
                waiting += node.parts[::-1]

    def outwards(self) -> Iterator["Node"]:
        """Itself, and all that it is a part of."""
        node: Node | None = self
        while node:
            yield node
            node = node.parent

    def covering(self, start: int, stop: int) -> "Node":
        """Its smallest part that has this range, or else itself."""
        node = self
        while part := next((one for one in node.parts if one.start <= start < one.stop and stop <= one.stop), None):
            node = part
        return node

    def proof_after(self, position: int) -> "Node":
        """As `proofAfter` of our Lean program finds it."""
        return next(one for one in (self, *self.walk()) if one.start >= position and one.role in (TERM, SEQUENCE))

    @property
    def token_before(self) -> "Node | None":
        for node in self.outwards():
            if node.parent and (index := node.parent.parts.index(node)):
                before = node.parent.parts[index - 1]
                while before.parts:
                    before = before.parts[-1]
                return before
        return None

    @property
    def position_before(self) -> int:
        """The end of the token before it, by which Lean finds it again after a change inside it."""
        return before.stop if (before := self.token_before) else 0

    @property
    def steps(self) -> list["Node"]:
        """Of a sequence."""
        return [one for one in self.walk(enters=()) if one.role == TACTIC]

    @property
    def sequence(self) -> "Node | None":
        """That of which it is a step."""
        above = next((one for one in self.outwards() if one is not self and one.role), None)
        return above if self.role == TACTIC and above and above.role == SEQUENCE else None

    def _is_listed_in(self, kind: str) -> bool:
        group = self.parent
        return bool(group and not group.role and group.parent and group.parent.kind == kind)

    @property
    def is_argument(self) -> bool:
        return self.role == TERM and self._is_listed_in("app")

    @property
    def is_value(self) -> bool:
        """Whether it is all of a term that needs no brackets, as after `:=`."""
        if self.role != TERM or self.parent is None or (before := self.token_before) is None:
            return False
        is_whole = not any(one.role == TERM and one.start == self.start for one in self.parent.outwards())
        return is_whole and (before.text in _BEFORE_A_VALUE or self._is_listed_in("anonymousCtor"))
