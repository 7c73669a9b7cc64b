"""Where a Lean theorem's statement ends and its proof begins."""

import re
import string

from hier_peft.levels import Level
from hier_peft.taggers.brackets import BRACKETS, CLOSING, OPENING
from hier_peft.taggers.lean_source import source_marks
from hier_peft.taggers.lean_syntax import COMMENT, mask

_ASSIGNMENT = re.compile(f"[{BRACKETS}]|:=|(?<![\\w.])(?:let|have)I?(?![\\w.'])")
_ISABELLE_STATEMENT = re.compile(r'(?:\bshows|\w:)\s++"')
_BY = re.compile(r"\s*+by(?![\w'])")


def is_statement(text: str) -> bool:
    """Whether the text is Lean source that declares something, and not a proof state."""
    if "\n⊢" in text or text.startswith("⊢"):
        return False
    return bool(source_marks(mask(text))) and (":=" in text or not _ISABELLE_STATEMENT.search(text))


def split_declaration(source: str) -> tuple[str, str] | None:
    """All up to the last theorem's `:=`, and all after it; None if there is no such `:=`."""
    masked = mask(source)
    marks = source_marks(masked)
    if not marks or marks[-1][1] is not Level.GOAL:
        return None
    depth = local_definitions = 0
    for token in _ASSIGNMENT.finditer(masked, marks[-1][0]):
        if token[0] in OPENING or token[0] in CLOSING:
            depth += 1 if token[0] in OPENING else -1
        elif depth > 0:
            continue
        elif token[0] != ":=":
            local_definitions += 1  # a `let` in the conclusion has a `:=` of its own
        elif local_definitions:
            local_definitions -= 1
        else:
            return source[: token.end()], source[token.end() :]
    return None


def open_statement(statement: str) -> str:
    """The statement as a prompt ends: in `:= by`, unless it has its own `:=`, with no `sorry`, and a line break."""
    statement = statement.rstrip()
    code_end = len(mask(statement).rstrip(COMMENT + string.whitespace))
    code, comment = statement[:code_end], statement[code_end:]
    if code.endswith("sorry"):
        code = code.removesuffix("sorry").rstrip()
        code += " by" if code.endswith(":=") else ""
    if not code.removesuffix("by").rstrip().endswith(":=") and split_declaration(code) is None:
        code += " := by"
    return code + comment + "\n"


def join_at_proof(statement: str, proof: str) -> tuple[str, str]:
    """The opened statement and the indented proof, on whichever side the data puts `:=` and `by`."""
    statement = open_statement(statement)
    has_assignment = proof.lstrip().startswith(":=")
    proof = proof.lstrip().removeprefix(":=") if has_assignment else proof
    by = _BY.match(proof)
    if by or has_assignment:
        statement = statement.removesuffix("by\n").rstrip() + (" by\n" if by else "\n")
        proof = proof[by.end() :] if by else proof
    first_line, _, rest = proof.partition("\n")
    if not first_line.strip():
        proof = rest
    elif not rest.strip():
        proof = "  " + first_line.strip()
    return statement, proof.rstrip().lstrip("\n")
