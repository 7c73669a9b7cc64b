"""What a search asks of a source of tactics, and the simplest such source."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, runtime_checkable

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import read_text
from hier_peft.common.lean_text.statements import PosedStatement
from hier_peft.data.prompts.examples import ProofContext
from hier_peft.data.prompts.formats import PromptFormat
from hier_peft.data.prompts.questions import Code, Question
from hier_peft.proving.tactics.settings import BEAM, MAX_SAMPLES, DecodingSettings
from hier_peft.proving.tactics.stages import Stage

if TYPE_CHECKING:
    from hier_peft.lean.facts import Facts
    from hier_peft.lean.index.scope import Offer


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
    offer: "Offer | None" = field(default=None, compare=False, repr=False)
    """What the project has for this state, for a generator whose `uses_context` is true."""
    facts: "Facts | None" = field(default=None, compare=False, repr=False)
    """What Lean reports of the first goal, for the same."""
    stage: Stage = Stage.DEEP
    steps: tuple[str, ...] = ()
    """The tactics by which this search has reached the state."""
    failures: tuple[tuple[str, str], ...] = ()
    """At `Stage.WHOLE`: the earlier answers, each with what Lean said of it."""
    is_ranked: bool = False
    """Whether a source with no model is to give its best, even though a model beside it samples."""

    @property
    def is_given_up(self) -> bool:
        return bool(self.is_abandoned and self.is_abandoned())

    def question(self, prompt_format: PromptFormat) -> Question:
        shows_state = self.first_state and prompt_format.opens_proofs_with_state
        text = (
            self.first_state if shows_state else PosedStatement(self.text.rstrip()) if self.first_state else self.text
        )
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


@runtime_checkable
class Generator(Protocol):
    def generate(self, request: Request) -> Sequence[Candidate]:
        """Up to `count` candidates; samples come in the order drawn, repeats included. Called from many threads."""

    def describe(self) -> dict[str, Any]:
        """For the manifest. A run resumes only if all but `location` and `training` is the same."""


def prompt_fields(generator: Generator) -> Sequence[str]:
    """What its prompts show besides the state."""
    return getattr(getattr(generator, "format", None), "fields", ())


def shows_context(generator: Generator) -> bool:
    return "context" in prompt_fields(generator)


def uses_context(generator: Generator) -> bool:
    """Whether its requests need what the project offers, as those of a model whose prompt shows it do."""
    return getattr(generator, "uses_context", shows_context(generator))


class FixedTactics:
    """The same tactics for every state, all equally likely: the baseline that a model must beat."""

    is_instant = True

    def __init__(self, tactics: Sequence[str]) -> None:
        self.tactics = list(dict.fromkeys(tactics))

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        """One tactic a line. Empty lines and `--` comments are passed over."""
        lines = (line.strip() for line in read_text(Path(path)).replace("\xa0", " ").split("\n"))
        fixed = cls([line for line in lines if line and not line.startswith("--")])
        if not 0 < len(fixed.tactics) <= MAX_SAMPLES:
            raise HierPeftError(f"{path} has {len(fixed.tactics):,} tactics. Write 1 to {MAX_SAMPLES:,}, one a line.")
        return fixed

    def generate(self, request: Request) -> list[Candidate]:
        fitting = [tactic for tactic in self.tactics if tactic.startswith(request.prefix)]
        if request.settings.decoding == BEAM or not fitting:
            chosen = fitting[: request.count]
        else:
            chosen = random.Random(request.seed).choices(fitting, k=request.count)
        return [Candidate(tactic, -math.log(len(self.tactics)), source="tactics") for tactic in chosen]

    def describe(self) -> dict[str, Any]:
        return {"kind": "tactics", "tactics": self.tactics}
