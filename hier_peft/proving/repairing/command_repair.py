"""Repairing one command: find the proofs that its errors are in, have each mended, and have Lean check the whole."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from hier_peft.lean import Failure, ProofState, TheoremError
from hier_peft.lean.drafts import Fault
from hier_peft.lean.questions import stamp_of, stated_holes
from hier_peft.lean.results import require_passed
from hier_peft.lean.syntax_tree import SEQUENCE, Node
from hier_peft.lean.worker import RequestError
from hier_peft.proving.repairing.broken_lean import BrokenLean, Mend, StandIn
from hier_peft.proving.repairing.proof_repair import Attempted, Means, ProofRepair
from hier_peft.proving.repairing.results import Broken, RepairStatus
from hier_peft.proving.search.drafts.renames import missing_name

_VALUES = ("declValSimple", "declValEqns", "whereStructInst")
_MOST_PROOFS = 100
_MOST_PLACES = 8
"""So many parts of a definition are asked whether they are proofs."""


class _Proof(NamedTuple):
    node: Node
    state: ProofState
    fault: Fault


class CommandRepair:
    """It fills in `broken`, which is about the command at which `lean` stands."""

    def __init__(self, lean: BrokenLean, means: Means, broken: Broken) -> None:
        self._lean, self._means, self._broken = lean, means, broken
        self._text = lean.text
        self.growths: dict[int, int] = {}
        """By the byte of the old text that each changed proof follows: how many bytes it has grown."""

    def mend(self, repair: ProofRepair) -> None:
        broken, faults, seen = self._broken, self._lean.faults, {self._text}
        while faults:
            if (proof := self._proof_with(faults, self._text)) is None:
                if self.growths:
                    broken.leave(f"its proof can be mended, but it has another error: {faults[0].message}")
                    broken.status = RepairStatus.NOT_A_PROOF
                return
            if awaited := self._awaited(proof):
                broken.leave(f"it needs `{awaited}`, which has an error")
                return
            after = proof.node.position_before
            try:
                attempted = repair.attempt(proof.state, self._text, after, proof.fault)
            except TheoremError as error:
                broken.leave(str(error))
                return
            finally:
                self._lean.release(proof.state.theorem)
                broken.seconds = round(repair.budget.used, 2)
            if isinstance(attempted, Failure):
                broken.leave(f"Lean could not run it: {attempted.message}")
                return
            self._take(attempted, after)
            if not attempted.draft.works:
                return
            if self._text in seen or len(seen) > _MOST_PROOFS:
                broken.leave(f"no change takes this error away: {proof.fault.message}")
                return
            seen.add(self._text)
            faults = self.check(self._text, self.growths)

    def check(self, text: str, growths: dict[int, int]) -> list[Fault]:
        """The errors that are left. With none, the command counts as mended if Lean's gate takes it."""
        broken, olds = self._broken, sorted(growths)
        news = [_moved(old, growths) for old in olds]
        try:
            reply = self._lean.replace(Mend(text, self._lean.text, olds, news, self._means.job.trust_compiler))
        except RequestError as error:
            broken.leave(f"a change was found, but {error}")
            return []
        if reply["faults"]:
            return list(map(Fault.read, reply["faults"]))
        require_passed(reply)
        if unwanted := set(reply["new_holes"]) - self._means.unmended:
            broken.leave(f"a change was found, but it rests on `{min(unwanted)}`, which has no proof")
        else:
            broken.status, broken.reason, broken.rests_on = RepairStatus.MENDED, None, reply["holes"]
        return []

    def stamp(self) -> str:
        """Of what the file has for the first broken proof."""
        with suppress(RequestError):
            if proof := self._proof_with(self._lean.faults, self._lean.text):
                return stamp_of(self._lean, proof.state)
        return ""

    def stand_in(self) -> str:
        """The command with a `sorry` for each broken proof. After some errors, Lean itself declares nothing."""
        text, faults = self._lean.text, self._lean.faults
        with suppress(RequestError):
            for _ in range(_MOST_PROOFS):
                if not faults or (proof := self._proof_with(faults, text)) is None:
                    break
                self._lean.release(proof.state.theorem)
                node, hole = proof.node, "all_goals sorry" if proof.node.role == SEQUENCE else "sorry"
                if node.text == hole:
                    break
                text = (node.data[: node.start] + hole.encode() + node.data[node.stop :]).decode()
                faults = self._lean.faults_with(StandIn(text))
        return text

    def _take(self, attempted: Attempted, after: int) -> None:
        broken, draft = self._broken, attempted.draft
        if draft.text != self._text:
            old = after - sum(size for old, size in self.growths.items() if _moved(old, self.growths) < after)
            self.growths[old] = self.growths.get(old, 0) + len(draft.data) - len(self._text.encode())
            self._text, broken.new = draft.text, draft.text.lstrip(" ")
            broken.changes += map(str, draft.changes)
        if attempted.counterexample:
            broken.leave("it is false")
            broken.status, broken.counterexample = RepairStatus.FALSE, attempted.counterexample
        elif not draft.works:
            broken.leave("no change and no search mended it")
            broken.step, broken.goal, broken.step_error = draft.failing.text, attempted.goal, draft.fault.message

    def _proof_with(self, faults: list[Fault], text: str) -> _Proof | None:
        """The outermost proof without which one of these errors is gone."""
        tree = self._lean.tree_of(text)
        places = [(node, fault) for fault in faults for node in _around(tree, fault)]
        places = places or [(node, faults[0]) for node in _whole_values(tree)]
        for node, fault in places[:_MOST_PLACES]:
            try:
                state, others = self._lean.pose_proof(text, node.position_before)
            except RequestError as error:
                if error.kind != "not_theorem":
                    raise
                continue
            if fault not in others:
                return _Proof(node, state, fault)
            self._lean.release(state.theorem)
        return None

    def _awaited(self, proof: _Proof) -> str | None:
        """A declaration whose own error is the likely cause. Once that is put right, this proof may work as it is."""
        faulty = set(self._means.faulty)
        if not faulty:
            return None
        missing = (missing_name(proof.fault.message) or "").rpartition(".")[2]
        named = {name for name in faulty if name.rpartition(".")[2] == missing}
        return min(named or faulty.intersection(stated_holes(self._lean, proof.state)), default=None)


def _moved(position: int, growths: dict[int, int]) -> int:
    return position + sum(size for old, size in growths.items() if old < position)


def _around(tree: Node, fault: Fault) -> Iterator[Node]:
    """The parts of a declaration's value that have the error and may be proofs, the outermost first."""
    inwards = list(tree.covering(fault.start, fault.start).outwards())[::-1]
    if inwards[-1].text in ("decreasing_by", "by", "·") and inwards[-2].parts[1:]:
        inwards[-1] = inwards[-2].parts[1]  # The error is that these tactics leave goals.
    value = next((index for index, node in enumerate(inwards) if node.kind in _VALUES), len(inwards))
    for node in inwards[value:]:
        is_term = node.is_value or node.is_argument or node.kind == "byTactic"
        if is_term or (node.role == SEQUENCE and node.parent and node.parent.kind != "byTactic"):
            yield node


def _whole_values(tree: Node) -> Iterator[Node]:
    """An error of the kernel's, or about recursion, is at the declaration's name."""
    return (node.parts[1] for node in tree.walk(enters=()) if node.kind == "declValSimple")
