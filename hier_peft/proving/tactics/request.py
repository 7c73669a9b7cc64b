"""What a search asks of a source of tactics, and what that answers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Self

from hier_peft.common.errors import HierPeftError
from hier_peft.common.lean_text.statements import PosedStatement
from hier_peft.data.prompts.examples import ProofContext
from hier_peft.data.prompts.formats import PromptFormat
from hier_peft.data.prompts.questions import Code, Question
from hier_peft.proving.tactics.settings import DecodingSettings

if TYPE_CHECKING:
    from hier_peft.lean.facts import Facts, Fit
    from hier_peft.lean.index.scope import Offer


class Stage(Enum):
    """Of a search, in their order. A model's come last, so that it gets only the time that the others leave."""

    QUICK = auto()
    """Automation with no lemmas, which needs no index and is soon over."""
    LEMMAS = auto()
    """With the lemmas that fit and the project's earlier steps, a few steps deep."""
    STEPS = auto()
    """All that the sources with no model have."""
    WHOLE = auto()
    """A model's answers to the whole goal."""
    DEEP = auto()
    """Step by step, with every source that does so."""

    @property
    def may_ask_model(self) -> bool:
        return self in (Stage.WHOLE, Stage.DEEP)


@dataclass(frozen=True)
class Situation:
    """What our own sources read of the search that asks. A model that writes steps needs none of it."""

    stage: Stage = Stage.DEEP
    steps: tuple[str, ...] = ()
    """The tactics by which this search has reached the state's first goal."""
    failures: tuple[tuple[str, str], ...] = ()
    """At `Stage.WHOLE`: the earlier answers, each with what Lean said of it."""
    broken: tuple[str, str] | None = None
    """In a repair: the proof that no longer works, and Lean's error."""
    offer: "Offer | None" = None
    """What the project has for this state, for a source whose `uses_context` is true."""
    facts: "Facts | None" = None
    """What Lean reports of the first goal, for the same."""
    fits: "tuple[Fit, ...]" = ()
    """How lemmas fit that goal, in a search with automation."""
    is_for_editor: bool = False
    is_ranked: bool = False
    """Whether a source with no model is to give its best, even though a model beside it samples."""


@dataclass(frozen=True)
class Request:
    """`text` is a proof state, or a header and a statement. The same request must get the same answer."""

    text: str
    count: int
    seed: int
    settings: DecodingSettings
    context: ProofContext | None = None
    """The theorem and the proof so far, for prompts that show them."""
    first_state: str = ""
    """With a statement, the state in which its proof starts."""
    prefix: str = ""
    """What each candidate must begin with."""
    is_abandoned: Callable[[], bool] | None = field(default=None, compare=False)
    """Once it is true, nobody waits for the answer, and a generator may stop with what it has."""
    on_wait: Callable[[float], None] = field(default=lambda seconds: None, compare=False, repr=False)
    """Takes seconds that were not spent on this request, which then do not count against a search's time limit."""
    situation: Situation = field(default=Situation(), compare=False, repr=False)

    @property
    def is_given_up(self) -> bool:
        return bool(self.is_abandoned and self.is_abandoned())

    def question(self, prompt_format: PromptFormat) -> Question:
        text = self.text
        if self.first_state:
            text = self.first_state if prompt_format.opens_proofs_with_state else PosedStatement(self.text.rstrip())
        return Question(prompt_format.at(self.context), text, wants_whole_proof=bool(self.first_state))


@dataclass(frozen=True)
class Candidate:
    """A tactic or a whole proof. `log_probability` is the sum over its `tokens`, the end token among them."""

    text: str
    log_probability: float
    tokens: int = 1
    code: Code | None = field(default=None, compare=False, repr=False)
    """If given, a search has Lean read this in place of `text`."""
    source: str = field(default="model", compare=False)
    """What a result calls the source that gave it."""
    share_of_timeout: float = field(default=1.0, compare=False, repr=False)
    """How much of the limit for a tactic it gets."""
    opening: str = field(default="", compare=False, repr=False)
    """At `Stage.WHOLE`: a tactic to run before it."""
    is_cut: bool = field(default=False, compare=False)
    """Whether the model was stopped at the limit of tokens."""

    @classmethod
    def read(
        cls, question: Question, generated_text: str, log_probability: float, tokens: int = 1, is_cut: bool = False
    ) -> Self:
        is_cut = is_cut and not (question.ends_early and question.is_answered(generated_text))
        return cls(
            question.parse(generated_text), log_probability, tokens, question.code_in(generated_text), is_cut=is_cut
        )


class PromptTooLongError(HierPeftError):
    """The model cannot read this one text. The search goes on without it."""


class ServerError(HierPeftError):
    """A model's server is down, or refuses every request. That says nothing of a goal, so no run stores it."""


class NoAnswerError(ServerError):
    """The server has failed on this one prompt, and may well answer the next."""
