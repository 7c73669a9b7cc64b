"""`Search`: all that the search for one proof keeps from one stage to the next, whichever process runs that."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace

from hier_peft.data.prompts.examples import ProofContext
from hier_peft.data.prompts.questions import Code
from hier_peft.lean import Failure, ProofState
from hier_peft.lean.facts import Facts, Fit
from hier_peft.lean.index.scope import Scope
from hier_peft.lean.results import Closed
from hier_peft.lean.theorems import Theorem
from hier_peft.proving.search.budget import TimeBudget
from hier_peft.proving.search.plan import SearchPlan
from hier_peft.proving.search.result import Result, Trace
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.tactics.source import Generator

Answer = str | Code
Outcome = ProofState | Closed | Failure
Tried = tuple[tuple[str, ...], Answer]
"""The tactics that lead to a state, and what was run on it."""
Check = Callable[[tuple[str, ...]], Closed | Failure]
"""It judges tactics that leave no goal. For a part of a proof that is checked later, `Closed` itself will do."""


@dataclass
class SharedWork:
    """What Lean has done for one theorem, which each further prover with the same limits can take over."""

    posed: tuple[ProofState, ProofContext] | None = None
    outcomes: dict[tuple[Tried, bool, float], tuple[Outcome, float]] = field(default_factory=dict)
    """By whether the search was tidy and the tactic's limit, each with the seconds that it took."""


@dataclass
class Search:
    theorem: Theorem
    generator: Generator
    settings: SearchSettings
    plan: SearchPlan = field(default_factory=SearchPlan)
    _: KW_ONLY
    name: str = ""
    """The theorem's name in its run, if that is not its own. It seeds the samples."""
    informal: str = ""
    """A comment above the statement in prompts."""
    surroundings: ProofContext | None = None
    """What prompts show around the first state, where that is not the start of a theorem."""
    avoided: frozenset[str] = frozenset()
    """The lemmas that automation is not told of."""
    broken: tuple[str, str] | None = None
    """If the goal is a part of a proof that no longer works: that proof, and Lean's error."""
    hints: tuple[str, ...] = ()
    """The lemmas that the user suspects."""
    shared: SharedWork = field(default_factory=SharedWork)
    clock: Callable[[], float] = time.monotonic

    def __post_init__(self) -> None:
        self.start_again(seconds_used=0.0)

    def start_again(self, seconds_used: float) -> None:
        self.result, self.trace = Result(self.name or self.theorem.name), Trace()
        self.budget = TimeBudget(self.settings.time_limit, self.clock)
        self.budget.charge(seconds_used)
        self.scope: Scope | None = None
        self.unanswered: str | None = None
        """Why a model's server gave no answer, if it once did not."""
        self.statement = ""
        """That of the last request for whole proofs."""
        # Samples repeat, within an attempt and across them, and Lean would only give the same answer again.
        self.outcomes: dict[Tried, Outcome] = {}
        self.timed_out: dict[Tried, float] = {}
        """With its limit. It is run again if it gets a longer one."""
        self.facts: dict[tuple[str, ...], Facts] = {}
        self.fits: dict[tuple[str, ...], tuple[Fit, ...]] = {}
        """Both go by the tactics that lead to a state, which each stage reaches again."""
        self.sources: dict[tuple[str, ...], str] = {}
        """By the tactics that lead to a state: which source gave the last of them."""

    def context_at(self, state: ProofState) -> ProofContext:
        start = self.trace.context
        return replace(start, proof_so_far=(*(start.proof_so_far or ()), *state.tactics))

    def reached(self, root: ProofState) -> dict[tuple[str, ...], ProofState]:
        """By the tactics that lead to them."""
        return {one.tactics: one for one in (root, *self.outcomes.values()) if isinstance(one, ProofState)}

    def reject(self, reason: str) -> None:
        self.result.rejected[reason] = self.result.rejected.get(reason, 0) + 1

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        """Add the block's time to that field of the result."""
        start = self.clock()
        try:
            yield
        finally:
            vars(self.result)[name] += self.clock() - start

    @contextmanager
    def loading(self) -> Iterator[None]:
        """For work that a theorem must not pay for, since it is only the first to need it."""
        before = self.result.load_seconds
        with self.timed("load_seconds"):
            yield
        if not self.plan.pays_for_loading:
            self.budget.refund(self.result.load_seconds - before)
