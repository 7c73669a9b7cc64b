"""What a chat model is told about a goal, and which part of its reply is the answer."""

import re
import textwrap
from collections.abc import Sequence

from hier_peft.data.prompts.answers import code_in_answer
from hier_peft.data.prompts.chat import turn
from hier_peft.data.prompts.examples import ProofContext

_TASK = (
    "Prove the goal below in Lean 4. End your reply with one lean4 code block that holds only the tactics which close "
    "the goal, with no `theorem` line. You may leave `sorry` for a routine part, which automation will then try."
)
_RETRY = "Lean rejects that:\n\n{}\n\nEnd your reply with one lean4 code block that holds all the corrected tactics."


def _fence(text: str) -> str:
    ticks = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{ticks}lean4\n{text.strip()}\n{ticks}"


def conversation(
    state: str,
    context: ProofContext,
    failures: Sequence[tuple[str, str]],
    prefix: str = "",
    broken: tuple[str, str] | None = None,
    hints: Sequence[str] = (),
) -> list[dict[str, str]]:
    """`failures` are the earlier answers, each with what Lean said of it. So is the `broken` proof of a repair."""
    old_proof, old_error = broken or ("", "")
    so_far = textwrap.indent("\n".join(context.proof_so_far or ()), "  ")
    parts = {
        "Definitions, lemmas and earlier proof steps of the project that may help:": context.background,
        "The declaration with its old proof, which no longer works:": old_proof,
        "Lean's error in the old proof:": old_error,
        "The declaration, up to where the goal arises:": f"{context.header}{context.declaration or ''}\n{so_far}",
        "The goal:": state,
        "The user suspects that these help:": "\n".join(hints),
        "Your tactics must begin with:": prefix,
    }
    question = [_TASK, *(f"{title}\n{_fence(text)}" for title, text in parts.items() if text and text.strip())]
    messages = [turn("user", "\n\n".join(question))]
    for answer, error in failures:
        messages += [turn("assistant", _fence(answer)), turn("user", _RETRY.format(_fence(error)))]
    return messages


def code_in_reply(reply: str) -> str:
    """The last fence outside the reasoning."""
    return textwrap.dedent(re.sub(r"\A\s*by\b", "", code_in_answer(reply)[-1])).strip()
