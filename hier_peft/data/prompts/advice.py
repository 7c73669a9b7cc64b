"""What `inspect`, the recipes and the plug-in all say of data that gives the flow loss little to act on."""

from hier_peft.common.lean_text.statements import is_statement
from hier_peft.common.lean_text.syntax import STATE_COMMENT
from hier_peft.common.levels import AUTO
from hier_peft.taggers.guess import family_of, prover_of

WEAK_SHARE = 0.05
"""With a limited pair in fewer of the examples than this, expect next to no effect."""

WHOLE_PROOF_ADVICE = (
    "These are whole proofs, which show no proof state. `hier-peft extract DATA --output steps.jsonl` turns them into "
    "steps. In the prompt format deepseek-prover, the loss acts on nearly all of those, and the model still learns to "
    "finish whole proofs."
)
_BY_PROVER = {
    "lean": (
        "In Lean, a limited pair needs a second goal, a type declared after another local, or a state below its "
        "theorem, so train on steps that show all open goals, as those of `hier-peft extract` do."
    ),
    "coq": (
        "Coq prints hypotheses for the first goal only, which leaves a limited pair only where a type is declared "
        "after another local. Record every open goal with its own hypotheses, as `Show 1. Show 2.` prints them. The "
        "loss then acts on each state that has a later goal with a hypothesis."
    ),
    "isabelle": (
        "Isabelle prints the facts once, above all subgoals, so no printing of one state has a limited pair, and the "
        "flow loss can do nothing for a prover that reads one state. Train without it."
    ),
}


def advice_for(example_text: str, tagger: str) -> str:
    """How to give the loss more to act on, in data of which this is one example."""
    prover = prover_of(example_text)
    # A whole proof can have a `⊢` too, as in `simp at h ⊢`.
    if prover in (None, "lean") and is_statement(example_text) and STATE_COMMENT not in example_text:
        return WHOLE_PROOF_ADVICE
    if prover and family_of(tagger) in (prover, AUTO):
        return _BY_PROVER[prover]
    check = f"Check that tagger={tagger!r} fits your prompts: `hier-peft inspect DATA` shows what it finds."
    return f"{advice_for_tagger(tagger)} {check}".lstrip()


def advice_for_tagger(tagger: str) -> str:
    return _BY_PROVER.get(family_of(tagger), "")
