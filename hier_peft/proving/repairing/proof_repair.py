"""Mending one broken proof within its time limit: the changes and the searches with no model first, then a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from hier_peft.data.prompts.examples import ProofContext
from hier_peft.lean import Failure, ProofState
from hier_peft.lean.drafts import DraftGoal, DraftRun, Fault
from hier_peft.lean.questions import Counterexample, cited_holes, counterexample_to, resting_on
from hier_peft.lean.results import Closed
from hier_peft.proving.filling.files import SourceFile
from hier_peft.proving.filling.goal_searches import proof_by_compiler
from hier_peft.proving.filling.settings import FillSettings
from hier_peft.proving.filling.workshop import Workshop
from hier_peft.proving.repairing.broken_lean import BrokenLean
from hier_peft.proving.search.budget import TimeBudget
from hier_peft.proving.search.drafts.cuts import all_cuts, main_cuts
from hier_peft.proving.search.drafts.draft import Draft
from hier_peft.proving.search.drafts.memory import Memory
from hier_peft.proving.search.drafts.mender import Mender
from hier_peft.proving.search.scheduler import Round, run
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.search.state import Search


@dataclass
class Means:
    """What all repairs of a run share."""

    workshop: Workshop
    job: FillSettings
    settings: SearchSettings
    memory: Memory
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


class ProofRepair:
    """For the proofs of the command at which `lean` stands. They share one time limit."""

    def __init__(self, lean: BrokenLean, means: Means, file: SourceFile) -> None:
        self._lean, self._means, self._job, self._source = lean, means, means.job, means.workshop.choice.source
        self._plan = means.workshop.plan_for(file, means.job.seconds_without_model)
        self.unanswered: str | None = None
        """Why a model's server gave no answer, if it once did not."""
        self.budget = TimeBudget(means.settings.time_limit, lean.clock)
        self._broken = ("", "")

    def attempt(self, state: ProofState, text: str, after: int, fault: Fault) -> Attempted | Failure:
        stages = self._source.stages
        self._broken = text.strip(), fault.message
        has_model = not self._source.is_instant
        without_model = tuple(stage for stage in stages if not (has_model and stage.may_ask_model))
        with self._mender(without_model) as mender, self._mender(stages) as with_model:
            draft = mender.read(DraftRun(state, text, is_command=True, is_trusted=True, after=after))
            if isinstance(draft, Failure):
                return draft
            draft = draft.with_fault(fault) if draft.works else draft
            if self._job.refutes and (counterexample := counterexample_to(self._lean, state)):
                return Attempted(draft, counterexample=counterexample)
            with self.budget.stage(1.0, self._job.seconds_without_model if has_model else None):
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
        if self._job.refutes and counterexample_to(lean, lean.pose(goal)):
            return []  # An earlier step has gone wrong.
        if stages:
            search = Search(
                goal,
                self._source,
                replace(means.settings, time_limit=seconds),
                replace(self._plan, stages=stages),
                surroundings=self._context_of(goal),
                avoided=frozenset(means.refuted),
                broken=self._broken,
                hints=self._job.hinted,
                clock=lean.clock,
            )
            result = run(search, lean, partial(self._check, goal))
            self.budget.refund(0.0 if self._plan.pays_for_loading else result.load_seconds)
            self.unanswered = self.unanswered or search.unanswered
            if result.proof:
                return search.trace.written
        return proof_by_compiler(lean, lean.pose(goal), seconds) if self._job.trust_compiler else []

    def _context_of(self, goal: DraftGoal) -> ProofContext:
        column = self._lean.command.start - self._lean.offset
        return self._lean.context_at(goal.start - column, goal.run.text.encode()[column:])

    def _check(self, goal: DraftGoal, tactics: tuple[str, ...]) -> Closed | Failure:
        if isinstance(names := cited_holes(self._lean, ProofState(goal, tactics, ())), Failure):
            return names
        if unwanted := set(names) - self._means.unmended:
            return resting_on(unwanted)
        return Closed(tactics)
