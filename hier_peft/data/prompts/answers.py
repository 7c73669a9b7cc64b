"""Which part of a model's free text is its Lean code."""

import re

from hier_peft.common.lean_text.statements import declared_name, is_statement
from hier_peft.common.lean_text.syntax import STATE_COMMENT, mask_code
from hier_peft.data.prompts.chat import END_OF_THINK, THINK

FENCE = "```"
# Models also open a Lean block in mid-line, and one that runs out of tokens leaves its last block open.
_CODE_BLOCK = re.compile(
    r"(?:^[ \t]*+|(?<!`)(?=`++lean))(`{3,}+)(?P<language>[^`\n]*+)\n(?P<code>.*?)(?:\1|\Z)", re.DOTALL | re.MULTILINE
)
_FENCE_WITH_LANGUAGE = re.compile(r"`{3,}+(?:[ \t]*+(lean|[\w+-]++[ \t]*+\n))?")
_END_TOKEN = re.compile(r"<[|｜](?:end.?of.?(?:text|sentence)|im_end|eot_id|end|return)[|｜]>|</s>|<eos>|<end_of_turn>")
# A model with channels reasons in one message, and answers in another.
_REASONING_CHANNEL, _FINAL_CHANNEL = "<|channel|>analysis", "<|channel|>final<|message|>"


def before_end_token(text: str, own_token: str | None = None) -> str:
    """One in a comment or a string is a part of the code, unless nothing else follows it."""
    pattern = re.compile(f"{_END_TOKEN.pattern}|{re.escape(own_token)}") if own_token else _END_TOKEN
    if not (tokens := list(pattern.finditer(text))):
        return text
    code = mask_code(text)
    for token in reversed(tokens):
        if text[token.end() :].strip():
            break
        text = text[: token.start()]
    return next((text[: token.start()] for token in tokens if code.startswith(token[0], token.start())), text)


def _without_reasoning(answer: str, own_token: str | None) -> str:
    """A tag in a comment or a string is a part of the code too."""
    if (final := mask_code(answer).find(_FINAL_CHANNEL)) >= 0:
        answer = answer[final + len(_FINAL_CHANNEL) :]
    text = before_end_token(answer, own_token)
    code = mask_code(text)
    # Where reasoning has begun, its end counts wherever it stands, since prose may look like a comment.
    tags = text if THINK in code and END_OF_THINK not in code else code
    start = len(tags) - len(tags.rpartition(END_OF_THINK)[2])
    said = mask_code(text[start:]).partition(THINK)[0].partition(_REASONING_CHANNEL)[0]
    return text[start : start + len(said)]


def code_in_answer(answer: str, may_close_fence: bool = False, end_token: str | None = None) -> list[str]:
    """The code of each Lean fence outside the reasoning, or else of each fence, or else all of that text.

    An answer that was cut off while it reasoned has none. With `may_close_fence`, its prompt may have left a fence
    open. What goes on in that comes last, so that only a later fence which names the theorem takes its place.
    """
    text = _without_reasoning(answer.replace("\r\n", "\n"), end_token)
    if FENCE not in mask_code(text):  # A doc comment may quote code.
        return [text]
    first, *later = _FENCE_WITH_LANGUAGE.finditer(text)
    if may_close_fence and not first[1] and (len(later) % 2 == 0 or later[0][1]):
        return [*_fenced(text[first.end() :]), text[: first.start()]]
    return _fenced(text)


def statement_in_prompt(prompt: str) -> tuple[str, bool] | None:
    """The header and theorem in a prompt's last fence, and whether that is left open for the answer to go on in."""
    blocks = list(_CODE_BLOCK.finditer(prompt))
    code = blocks[-1]["code"] if blocks else ""
    # With a state, the prompt asks for one step, or for the rest of a proof.
    return (code, blocks[-1].end("code") == len(prompt)) if is_statement(code) and STATE_COMMENT not in code else None


def with_first_line_aligned(code: str) -> str | None:
    """For tactics that may have lost their first indentation, as `strip` and some tokenizers' decoding make them."""
    first, *others = [line for line in code.split("\n") if line.strip()] or [""]
    indent = min((len(line) - len(line.lstrip(" ")) for line in others), default=0)
    if first.startswith(" " * indent) or declared_name(code):
        return None
    return " " * indent + code.lstrip()


def _fenced(text: str) -> list[str]:
    blocks = [(block["language"].strip().lower(), block["code"]) for block in _CODE_BLOCK.finditer(text)]
    lean = [code for language, code in blocks if not language or language.startswith("lean")]
    return lean or [code for _, code in blocks] or [text]
