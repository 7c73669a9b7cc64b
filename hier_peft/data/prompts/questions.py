"""What a model is asked at one point of a proof, and which part of its text is the answer."""

from dataclasses import dataclass
from typing import Any

from hier_peft.common.lean_text.tactics import first_tactic
from hier_peft.data.prompts.formats import PromptFormat


@dataclass(frozen=True)
class Code:
    """The Lean code of an answer, uncut, in which Lean is to find the proof or the tactic."""

    pieces: tuple[str, ...]
    only_first_tactic: bool = False


@dataclass(frozen=True)
class Question:
    """`format` has its fields filled in. `text` is a state or a statement."""

    format: PromptFormat
    text: str
    wants_whole_proof: bool = False

    @property
    def ends_early(self) -> bool:
        """Whether the model would write the rest of the proof, where only its first tactic is wanted."""
        return self.format.writes_rest_of_proof and not self.wants_whole_proof

    def is_answered(self, generated_text: str) -> bool:
        """For a question that ends early: whether the model has gone on past its first tactic."""
        return "\n" in generated_text and first_tactic(generated_text)[1]

    def code_in(self, generated_text: str) -> Code | None:
        """None if the answer is a tactic as it stands."""
        if not (self.wants_whole_proof or self.ends_early or self.format.may_restate_theorem):
            return None
        return Code(tuple(self.format.code_in(generated_text)), self.ends_early)

    def pair(self, chosen: str | Code, rejected: str | Code) -> dict[str, Any]:
        """A row for TRL's `DPOTrainer`. An answer is a tactic, or the code of a whole proof."""
        sides = {"chosen": chosen, "rejected": rejected}
        return {"prompt": self.format.prompt_for_trl(self.text)} | {
            side: self.format.answer_for_trl(self.text, answer.pieces if isinstance(answer, Code) else answer)
            for side, answer in sides.items()
        }

    def parse(self, generated_text: str) -> str:
        """The answer for a reader, and for telling equal candidates apart. A search runs `code_in` instead."""
        answer = self.format.parse(generated_text)
        return first_tactic(answer)[0] if self.ends_early else answer
