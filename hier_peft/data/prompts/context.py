"""Where a state stands in its proof, from the fields that a user gives and from what can be made up."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace

from hier_peft.common.lean_text.goals import Goal
from hier_peft.common.lean_text.statements import as_header, open_statement
from hier_peft.data.prompts.examples import ProofContext


def context_from_text(
    name: str | None,
    header: str,
    declaration: str | None,
    proof_so_far: str | Sequence[str] | None,
    background: str | None = None,
) -> ProofContext:
    """A context from a user's own fields, in the form that extraction and search give it."""
    tactics = [proof_so_far] if isinstance(proof_so_far, str) else proof_so_far
    return ProofContext(
        name,
        as_header(header).lstrip(),
        open_statement(declaration).strip() if declaration else None,
        None if tactics is None else tuple(textwrap.dedent(tactic).strip() for tactic in tactics if tactic.strip()),
        background=background and background.strip(),
    )


def completed(context: ProofContext, state: str) -> ProofContext:
    """The context, with what it lacks made up from the state: a theorem that states the first goal, just begun.

    A model whose prompts show the theorem has never seen one with an empty place there.
    """
    name, declaration = context.name or "goal", context.declaration
    if not declaration:
        goal = Goal.read(textwrap.dedent(state).strip())
        declaration = goal.as_theorem(name) if goal.conclusion else ""
    return replace(context, name=name, declaration=declaration, proof_so_far=context.proof_so_far or ())
