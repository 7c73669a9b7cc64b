"""What `inspect`, the recipes and the plug-in all say of data that gives the flow loss little to act on."""

from hier_peft.lean_text.statements import is_statement
from hier_peft.lean_text.syntax import STATE_COMMENT

WEAK_SHARE = 0.05
"""With a limited pair in fewer of the examples than this, expect next to no effect."""

WHOLE_PROOF_ADVICE = (
    "These are whole proofs, which show no proof state. `hier-peft extract DATA --output steps.jsonl` turns them into "
    "steps. In the prompt format deepseek-prover, the loss acts on nearly all of those, and the model still learns to "
    "finish whole proofs."
)


def advice_for(example_text: str, tagger: str) -> str:
    """How to give the loss more to act on, in data of which this is one example."""
    if is_statement(example_text) and STATE_COMMENT not in example_text:
        return WHOLE_PROOF_ADVICE
    return (
        "In Lean, a limited pair needs a second goal, a type declared after another local, or a state below its "
        "theorem, so train on steps that show all open goals, as those of `hier-peft extract` do. Check that "
        f"tagger={tagger!r} fits your prompts: `hier-peft inspect DATA` shows what it finds."
    )
