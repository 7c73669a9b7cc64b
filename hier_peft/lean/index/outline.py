"""What a module, or a part of one, holds for the goals that come after it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from hier_peft.common.lean_text.goals import first_goal
from hier_peft.common.lean_text.syntax import COMMENT, mask
from hier_peft.lean.source import Source
from hier_peft.lean.steps import Recorded


class Definition(NamedTuple):
    """`line`, here and below, is where the command starts."""

    line: int
    text: str
    defines: list[str]
    mentions: list[str]


class Lemma(NamedTuple):
    line: int
    name: str
    signature: str
    is_private: bool


class PastStep(NamedTuple):
    """`theorem` is empty for an `example`."""

    line: int
    theorem: str
    goal: str
    tactic: str


@dataclass(frozen=True)
class Outline:
    """Each list is in the order of the file."""

    definitions: list[Definition] = field(default_factory=list)
    lemmas: list[Lemma] = field(default_factory=list)
    steps: list[PastStep] = field(default_factory=list)

    @classmethod
    def joined(cls, parts: Iterable["Outline"]) -> Self:
        whole = cls()
        for part in parts:
            whole.definitions.extend(part.definitions)
            whole.lemmas.extend(part.lemmas)
            whole.steps.extend(part.steps)
        return whole


def outline_of(source: Source, recorded: Recorded) -> Outline:
    command, facts = recorded.command, recorded.reply["outline"]
    name = (command.declaration and command.declaration.name) or ""
    outline = Outline(lemmas=[Lemma(command.line, **lemma) for lemma in facts["lemmas"]])
    # A theorem's text holds its proof, so what a `where` defines in it is left out.
    if facts["defines"] and command.declaration and not recorded.is_theorem:
        text = source.text(command.start, command.stop)
        code = text[len(text) - len(mask(text).lstrip(COMMENT + " \n")) :]
        outline.definitions.append(Definition(command.line, code, facts["defines"], facts["mentions"]))
    outline.steps.extend(
        PastStep(command.line, name, first_goal(step.state), step.tactic) for step, _ in recorded.steps
    )
    return outline
