"""What a search must know of its sources before it asks them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from hier_peft.data.prompts.formats import PromptFormat, get_prompt_format
from hier_peft.lean.client import Lean
from hier_peft.lean.index.retriever import Retriever
from hier_peft.lean.index.scope import Scope
from hier_peft.lean.theorems import Theorem
from hier_peft.proving.tactics.request import Stage
from hier_peft.proving.tactics.source import TacticSource


@dataclass(frozen=True)
class SearchPlan:
    stages: tuple[Stage, ...] = (Stage.DEEP,)
    find_scope: Callable[[Theorem, Lean], Scope] | None = None
    keeps_contexts: bool = False
    """Whether the steps that are found get their context, for a second round of a model that is shown it."""
    is_tidy: bool = False
    """Whether proofs are written for review, and not as the sources gave them."""
    pair_format: PromptFormat | None = None
    """If failed steps and preference pairs are wanted: the format of the pairs' prompts."""
    refuses_warnings: bool = False
    """Whether a tidy search leaves a step that it cannot write quietly. That decides what counts as proved, so it is
    the job's choice and never follows from the sources."""
    pays_for_loading: bool = False
    """Whether Lean's indexes are built within the time limit, as when somebody waits for this one goal."""
    is_to_help: bool = False
    """Whether any proof will do, so that a search goes on without a server that fails. Otherwise it measures."""
    lost_servers: list[str] = field(default_factory=list)
    """Where such searches of one run note that a server is down, and then ask it no more."""
    seconds_without_model: float | None = None
    """The time limit that the other sources would have alone, if a model has raised it."""

    @classmethod
    def of(cls, source: TacticSource, retriever: Retriever, wants_pairs: bool = False) -> Self:
        return cls(
            source.stages,
            find_scope=retriever.for_theorem if source.uses_context else None,
            keeps_contexts=source.shows_context,
            is_tidy=Stage.QUICK in source.stages or Stage.WHOLE in source.stages,
            pair_format=(source.format or get_prompt_format()) if wants_pairs else None,
        )

    @property
    def has_automation(self) -> bool:
        return Stage.QUICK in self.stages
