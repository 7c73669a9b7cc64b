"""Where a proof's first tactic ends, as far as its layout tells. It says when a model may stop writing."""

import re
import textwrap

from hier_peft.common.lean_text.brackets import BRACKET, OPENING
from hier_peft.common.lean_text.syntax import COMMENT, STATE_COMMENT, mask

_STARTS_TACTIC = re.compile(r"(?!(?:_|at|else|then|using|with)(?![\w']))[^\s<|)\]}⟩]")
_GOES_ON = re.compile(r"(?:<;>|<\||:=|,|(?<![\w.'])(?:all_goals|calc|else|in|then|with))\Z")


def _split_tactics(proof: str) -> list[str]:
    """A whole proof's outermost tactics, each with its indented lines and the comments above it."""
    steps: list[list[str]] = [[]]
    comments: list[str] = []
    depth, goes_on = 0, False
    for line, code in zip(proof.split("\n"), _without_comments(proof).split("\n"), strict=True):
        if not code.strip():
            comments.append(line)
            continue
        if steps[-1] and depth <= 0 and not goes_on and _STARTS_TACTIC.match(code):
            steps.append([])
        steps[-1] += [*comments, line]
        comments = []
        depth += sum(1 if bracket in OPENING else -1 for bracket in BRACKET.findall(code))
        goes_on = bool(_GOES_ON.search(code.rstrip()[-12:]))
    steps[-1] += comments
    return ["\n".join(step) for step in steps]


def first_tactic(proof: str) -> tuple[str, bool]:
    """The first tactic of a proof that is still being written, and whether what follows shows it to be whole."""
    # DeepSeek-Prover may go on to predict the next state.
    code, state_comment, _ = proof.partition(STATE_COMMENT)
    open_comment = mask(code).find("/-")
    first, *later = _split_tactics(textwrap.dedent(code if open_comment < 0 else code[:open_comment]).strip())
    return first, bool(later or state_comment)


def _without_comments(proof: str) -> str:
    masked = mask(proof).replace(COMMENT, " ")
    return "".join("\n" if original == "\n" else shown for original, shown in zip(proof, masked, strict=True))
