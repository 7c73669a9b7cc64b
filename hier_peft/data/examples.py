"""What every layout is read into."""

from dataclasses import dataclass
from typing import Literal

MAX_EXAMPLE_CHARACTERS = 1_000_000
IGNORED_LABEL = -100
"""The label of a token that is not predicted."""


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


class BadRow(Exception):
    """A row that cannot be read. It says why; whoever knows the file and the row adds them."""
