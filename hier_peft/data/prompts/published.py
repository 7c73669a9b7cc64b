"""Published provers that write whole proofs: the words that they were trained on, and their authors' budgets."""

import re
from dataclasses import dataclass

COMPLETE_THE_CODE = "Complete the following Lean 4 code:\n\n```lean4\n"
_PLAN = (
    "```\n\nBefore producing the Lean 4 code to formally prove the given theorem, provide a detailed proof plan "
    "outlining the main proof steps and strategies.\nThe plan should highlight key ideas, intermediate lemmas, and "
    "proof structures that will guide the construction of the final formal proof."
)
_LAST_DOC_COMMENT = re.compile(r"/--((?:(?!-/).)*+)-/\s*+(?:(?!/--|\n\n).)*+\Z", re.DOTALL)
SLOWEST_TOKENS_A_SECOND = 8
"""By default, a reply that comes at this pace is waited for."""


@dataclass(frozen=True)
class Published:
    """In `question`, the `statement` has its header, and ends in `:= by` and a line break."""

    models: str
    """A pattern for the names under which it is published."""
    question: str
    max_new_tokens: int
    temperature: float = 1.0
    top_p: float = 1.0
    is_chat: bool = True
    system: str = ""

    def ask(self, statement: str) -> str:
        comment = _LAST_DOC_COMMENT.search(statement) if "{problem}" in self.question else None
        return self.question.format(statement=statement, problem=comment[1].strip() if comment else "")


PUBLISHED = {
    "deepseek-prover-v1.5": Published(
        r"deepseek-prover-v1\.5-base", COMPLETE_THE_CODE + "{statement}", 2048, top_p=0.95, is_chat=False
    ),
    "deepseek-prover-v1.5-cot": Published(
        r"deepseek-prover-v1\.5",
        "Complete the following Lean 4 code with explanatory comments preceding each line of code:\n\n"
        "```lean4\n{statement}",
        2048,
        top_p=0.95,
        is_chat=False,
    ),
    "deepseek-prover-v2": Published("deepseek-prover-v2", COMPLETE_THE_CODE + "{statement}  sorry\n" + _PLAN, 8192),
    "goedel-prover-v2": Published("goedel-prover-v2", COMPLETE_THE_CODE + "{statement}  sorry" + _PLAN, 32768),
    "kimina": Published(
        "kimina-prover",
        "Think about and solve the following problem step by step in Lean 4.\n# Problem:{problem}\n"
        "# Formal statement:\n```lean4\n{statement}\n```\n",
        8096,
        temperature=0.6,
        top_p=0.95,
        system="You are an expert in mathematics and Lean 4.",
    ),
}


def published_format(model_name: str) -> str | None:
    """For a model that was not saved with a format, the one that its name stands for."""
    last = model_name.rstrip("/").rpartition("/")[2].lower()
    return next((name for name, prover in PUBLISHED.items() if re.match(prover.models, last)), None)
