"""`Draft`: a text that Lean has run, with its syntax, and where in that it went wrong."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from hier_peft.lean.drafts import DraftRun, Fault, Mark, Ran
from hier_peft.lean.results import ProofState
from hier_peft.lean.syntax_tree import SEQUENCE, TACTIC, TERM, Node
from hier_peft.proving.search.drafts.changes import Rule

_EARLIER_STEPS = 3


@dataclass(frozen=True)
class Draft:
    ran: Ran
    tree: Node
    seconds: float
    """What the run took."""
    changes: tuple[Rule, ...] = ()
    """What has been done to it so far."""

    @property
    def text(self) -> str:
        return self.ran.run.text

    @property
    def data(self) -> bytes:
        return self.tree.data

    @property
    def fault(self) -> Fault:
        assert self.ran.fault is not None
        return self.ran.fault

    @property
    def works(self) -> bool:
        return self.ran.fault is None

    def with_fault(self, fault: Fault) -> "Draft":
        """For an error that only the whole command has, such as a linter's."""
        return replace(self, ran=replace(self.ran, fault=fault))

    @cached_property
    def root(self) -> Node:
        """The whole proof: a sequence of tactics, or a term."""
        proof = self.tree.proof_after(self.ran.run.after)
        return proof.parts[1] if proof.kind == "byTactic" and proof.parts[1:] and proof.parts[1].steps else proof

    @property
    def first_step(self) -> Node:
        return self.root.steps[0] if self.root.role == SEQUENCE else self.root

    @property
    def is_located(self) -> bool:
        """Whether the error is in some part of the proof. One of the kernel's is not."""
        return self.unfinished is not None or self.root.start <= self.fault.start < self.root.stop

    @cached_property
    def unfinished(self) -> Node | None:
        """The sequence that leaves goals, if that is the error."""
        if not self.fault.leaves_goals:
            return None
        last = self.ran.marks[-1]
        if last.goal_count and (block := self._blocks.get(last.block)) and last.step == len(block.steps):
            return block
        inside = (one for one in self._blocks.values() if self.fault.start <= one.start < self.fault.stop)
        return next(inside, None)

    @cached_property
    def failing(self) -> Node:
        """The smallest tactic that has the error or that leaves the goals. In a term, it may be all of that."""
        if self.unfinished:
            return last_part_of(self.unfinished.steps[-1])
        above = self.root.covering(self.fault.start, self.fault.start).outwards()
        return next((one for one in above if one.role == TACTIC and one.start >= self.root.start), self.root)

    @property
    def failing_block(self) -> Node:
        return self.unfinished or self.mark_before(self.failing)[0].sequence or self.root

    @cached_property
    def wrong_terms(self) -> list[Node]:
        """Those of the failing tactic that have the error, the smallest first."""
        if self.unfinished or not self.is_located:
            return []
        failing, above = self.failing, self.root.covering(self.fault.start, self.fault.stop).outwards()
        return [one for one in above if one.role == TERM and failing.start <= one.start and one.stop <= failing.stop]

    @cached_property
    def earlier(self) -> list[Node]:
        """The tactics that ran just before the failing one, the last first. The cause is often there."""
        found: list[Node] = []
        for node in self.failing.outwards():
            if node.start < self.root.start:
                break
            if sequence := node.sequence:
                steps = sequence.steps
                found += [last_part_of(one) for one in reversed(steps[: steps.index(node)]) if not closes_a_goal(one)]
            elif node.parent and is_chain(node.parent) and node is node.parent.parts[-1]:
                found.append(last_part_of(node.parent.parts[0]))
        return found[:_EARLIER_STEPS]

    @property
    def mark_at_fault(self) -> Mark:
        """The last pause that leads to the error."""
        return self.ran.marks[-1] if self.unfinished else self.mark_before(self.failing, once=False)[1]

    def mark_before(self, node: Node, once: bool = True) -> tuple[Node, Mark]:
        """The nearest step that has the node and before which Lean has paused: with `once`, for one state only."""
        for step in node.outwards():
            block = step.sequence
            mark = block and self._marks.get((block.start, block.steps.index(step)))
            if mark and (not once or self._visits[mark.block] == 1):
                return step, mark
        return self.root, self.ran.marks[0]

    def mark_after(self, sequence: Node) -> Mark | None:
        return self._marks.get((sequence.start, len(sequence.steps))) if self._visits[sequence.start] == 1 else None

    def run_from(self, mark: Mark, state: ProofState, text: str) -> DraftRun:
        """The rest of a block, from the `state` at a mark, in a text that differs from this one only after that."""
        block = self._blocks.get(mark.block)
        after = block.position_before if block and block is not self.root else self.ran.run.after
        return replace(self.ran.run, state=state, text=text, after=after, skipped=mark.step)

    def count_steps(self, start: int, stop: int) -> int:
        """Of all sequences, between two positions."""
        return sum(start <= step.start and step.stop <= stop for block in self._blocks.values() for step in block.steps)

    @cached_property
    def _blocks(self) -> dict[int, Node]:
        return {one.start: one for one in (self.root, *self.root.walk()) if one.role == SEQUENCE and one.steps}

    @cached_property
    def _marks(self) -> dict[tuple[int, int], Mark]:
        return {(mark.block, mark.step): mark for mark in self.ran.marks}

    @cached_property
    def _visits(self) -> Counter[int]:
        return Counter(mark.block for mark in self.ran.marks if mark.step == 0)


def is_chain(tactic: Node) -> bool:
    return tactic.role == TACTIC and len(tactic.parts) == 3 and tactic.parts[1].text == "<;>"


def closes_a_goal(step: Node) -> bool:
    """Whether it is a bullet or its like, which does nothing to the goals after it."""
    return step.text.startswith(("·", ". ", "case ", "next "))


def last_part_of(tactic: Node) -> Node:
    """The tactic that runs last in a chain, or after a word such as `all_goals`."""
    while True:
        inner = [one for one in tactic.walk(enters=()) if one.role == SEQUENCE]
        if is_chain(tactic):
            tactic = tactic.parts[-1]
        elif len(inner) == 1 and tactic.text.startswith(("(", "all_goals", "any_goals", "try", "repeat", "focus")):
            tactic = inner[0].steps[-1]
        else:
            return tactic
