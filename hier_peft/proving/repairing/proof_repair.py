"""Mending one broken proof within its time limit: the changes and the searches with no model first, then a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from hier_peft.data.prompts.examples import ProofContext
from hier_peft.lean import Failure, ProofState
from hier_peft.lean.drafts import DraftGoal, DraftRun, Fault
from hier_peft.lean.index.reader import Reader
from hier_peft.lean.index.scope import Scope, Searchable
from hier_peft.lean.questions import Counterexample, cited_holes, counterexample_to
from hier_peft.lean.results import Closed, FailureKind
from hier_peft.proving.filling.goal_searches import proof_by_compiler
from hier_peft.proving.repairing.broken_lean import BrokenLean
from hier_peft.proving.search.budget import TimeBudget
from hier_peft.proving.search.drafts.cuts import all_cuts, main_cuts
from hier_peft.proving.search.drafts.draft import Draft
from hier_peft.proving.search.drafts.memory import Memory
from hier_peft.proving.search.drafts.mender import Mender
from hier_peft.proving.search.plan import SearchPlan
from hier_peft.proving.search.scheduler import Round, run
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.search.state import Search
from hier_peft.proving.tactics.source import TacticSource


@dataclass
class Means:
    """What all repairs of a run share."""

    source: TacticSource
    settings: SearchSettings
    seconds_without_model: float
    refutes: bool
    trusts_compiler: bool
    memory: Memory = field(default_factory=Memory)
    unmended: set[str] = field(default_factory=set)
    """The declarations whose proofs are left broken. A mend may cite them, as the old proof might have."""
    refuted: set[str] = field(default_factory=set)
    faulty: set[str] = field(default_factory=set)
    """Those with an error that is not in a proof."""


@dataclass(frozen=True)
class Attempted:
    """How far a proof has been mended."""

    draft: Draft
    goal: str | None = None
    """At the error that is left."""
    counterexample: Counterexample | None = None


class StepsAbove:
    """The index of a project that does not build: the file's own commands, each read when a search first needs it."""

    def __init__(self, lean: BrokenLean) -> None:
        self._lean, self._reader = lean, Reader(lean)

    def scope(self, *_: object) -> Scope:
        lean = self._lean
        source = self._reader.open_file(lean.path, lean.data.decode(), str(lean.path), lean.module)
        while source.commands[-1].start < lean.command.start:
            self._reader.read_next()
        return Scope(Searchable.imported([]), Searchable.of(self._reader.outline()), lean.command.line)


class ProofRepair:
    """For the proofs of the command at which `lean` stands. They share one time limit."""

    def __init__(self, lean: BrokenLean, means: Means, above: StepsAbove) -> None:
        self._lean, self._means, self._above = lean, means, above
        self.budget = TimeBudget(means.settings.time_limit, lean.clock)
        self._broken = ("", "")

    def attempt(self, state: ProofState, text: str, after: int, fault: Fault) -> Attempted | Failure:
        means, stages = self._means, self._means.source.stages
        self._broken = text.strip(), fault.message
        has_model = not means.source.is_instant
        without_model = tuple(stage for stage in stages if not (has_model and stage.may_ask_model))
        with self._mender(without_model) as mender, self._mender(stages) as with_model:
            draft = mender.read(DraftRun(state, text, is_command=True, is_trusted=True, after=after))
            if isinstance(draft, Failure):
                return draft
            draft = draft.with_fault(fault) if draft.works else draft
            if means.refutes and (counterexample := counterexample_to(self._lean, state)):
                return Attempted(draft, counterexample=counterexample)
            with self.budget.stage(1.0, means.seconds_without_model if has_model else None):
                draft = mender.mend(draft, self.budget, all_cuts)
            if has_model and not draft.works:
                with self.budget.stage(1.0):
                    draft = with_model.mend(draft, self.budget, main_cuts)
            return Attempted(draft, None if draft.works else mender.state_at(draft.mark_at_fault.goal).text)

    def _mender(self, stages: Round) -> Mender:
        means, search_part = self._means, partial(self._search, stages)
        return Mender(self._lean, search_part, means.settings.tactic_timeout, means.memory, frozenset(means.refuted))

    def _search(self, stages: Round, goal: DraftGoal, seconds: float) -> Sequence[str]:
        lean, means = self._lean, self._means
        if means.refutes and counterexample_to(lean, lean.pose(goal)):
            return []  # An earlier step has gone wrong.
        if stages:
            find_scope = self._above.scope if means.source.uses_context else None
            plan = SearchPlan(stages, find_scope, is_tidy=True, refuses_warnings=True)
            search = Search(
                goal,
                means.source,
                replace(means.settings, time_limit=seconds),
                replace(plan, seconds_without_model=means.seconds_without_model),
                surroundings=self._context_of(goal),
                avoided=frozenset(means.refuted),
                broken=self._broken,
                clock=lean.clock,
            )
            result = run(search, lean, partial(self._check, goal))
            self.budget.refund(result.load_seconds)
            if result.proof:
                return search.trace.written
        return proof_by_compiler(lean, lean.pose(goal), seconds) if means.trusts_compiler else []

    def _context_of(self, goal: DraftGoal) -> ProofContext:
        column = self._lean.command.start - self._lean.offset
        return self._lean.context_at(goal.start - column, goal.run.text.encode()[column:])

    def _check(self, goal: DraftGoal, tactics: tuple[str, ...]) -> Closed | Failure:
        if isinstance(names := cited_holes(self._lean, ProofState(goal, tactics, ())), Failure):
            return names
        if unwanted := set(names) - self._means.unmended:
            return Failure(FailureKind.UNSOUND, f"the proof rests on `{min(unwanted)}`, which has no proof")
        return Closed(tactics)
