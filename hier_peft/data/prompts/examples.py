"""What every layout is read into."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from hier_peft.data.prompts.background import without_proofs

MAX_EXAMPLE_CHARACTERS = 1_000_000
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
"""Under which data sets and chat templates keep a turn's reasoning."""
IGNORED_LABEL = -100
"""The label of a token that is not predicted."""


@dataclass(frozen=True, slots=True)
class ProofContext:
    """Where a proof state stands: what a prompt may show beside it. None marks what is not known."""

    name: str | None = None
    header: str = ""
    declaration: str | None = None
    """The theorem up to and with its `:= by`."""
    proof_so_far: tuple[str, ...] | None = None
    """The tactics that lead to the state."""
    rest_of_proof: tuple[str, ...] = ()
    """The tactics that finish the proof from the state. Only training knows them."""
    is_nested: bool = False
    """Whether the state is in a `by` inside a tactic or a term, to which no list of tactics leads."""
    background: str | None = None
    """What the project offers the goal, which a template shows as `{context}`."""

    def known(self, field: str) -> str | None:
        """The text for one of a template's fields."""
        value = self.background if field == "context" else getattr(self, field)
        return "\n".join(value) if isinstance(value, tuple) else value


@dataclass(frozen=True, slots=True)
class Example:
    """One thing to predict, and what it is predicted from.

    | kind     | text                       | target                                  |
    | "step"   | a proof state              | the next tactic                         |
    | "proof"  | a header and a statement   | its proof, or None in a benchmark       |
    | "prompt" | a finished prompt          | its completion                          |
    | "chat"   | empty: see `messages`      | the assistant's last message            |
    """

    kind: Literal["step", "proof", "prompt", "chat"]
    text: str
    target: str | None
    theorem: str = ""
    messages: tuple[tuple[str, str], ...] = ()
    """The role and content of each turn before the target."""
    first_goal: str = ""
    """The state in which a statement's proof starts, where the data gives it."""
    context: ProofContext | None = field(default=None, compare=False)
    """A step's place in its proof; or, of a whole proof, the header with which `text` starts."""
    reasoning: tuple[str, ...] = ()
    """If any turn has reasoning apart from its content: that of each of `messages`, and last that of the target."""
    posed: tuple[str, str] | None = field(default=None, compare=False)
    """Of a row that has its statement in a column of its own: its header and that, with nothing that a proof adds."""
    rejected: "Example | None" = None
    """Of a preference pair: the same with the worse answer."""
    is_held_out: bool = field(default=False, compare=False)
    """Whether it is of a held-out or benchmark theorem."""

    @property
    def question(self) -> str:
        return self.messages[-1][1] if self.messages else self.text

    @property
    def background(self) -> str | None:
        return self.context.background if self.context else None

    def withholding(self, is_withheld: Callable[[str], bool]) -> "Example":
        """With no step of those theorems in its context."""
        if not (self.context and (text := self.context.background)):
            return self
        return replace(self, context=replace(self.context, background=without_proofs(text, is_withheld)))
