"""Where a Lean theorem's statement ends and its proof begins, for training, which has no Lean to ask."""

import functools
import re
import string

from hier_peft.common.lean_text.brackets import BRACKETS, CLOSING, OPENING
from hier_peft.common.lean_text.signatures import source_marks
from hier_peft.common.lean_text.syntax import COMMENT, mask
from hier_peft.common.levels import Level

_ASSIGNMENT = re.compile(f"[{BRACKETS}]|:=|(?<![\\w.])(?:let|have)I?(?![\\w.'])")
_ISABELLE_STATEMENT = re.compile(r'(?:\bshows|\w:)\s++"')
_BY = re.compile(r"\s*+by(?![\w'])")


class PosedStatement(str):
    """A header and a statement up to `:= by`, as Lean has parsed them. No guess here may overrule that."""


def is_statement(text: str) -> bool:
    """Whether the text is Lean source that declares something, and not a proof state."""
    if isinstance(text, PosedStatement):
        return True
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


def before_last_theorem(source: str) -> str:
    starts = [offset for offset, level in source_marks(mask(source)) if level is Level.CONTEXT]
    return source[: starts[-1]] if starts else source


def as_header(text: str) -> str:
    """The text as it stands before a statement."""
    return text + "\n\n" if text and not text.endswith("\n") else text


@functools.lru_cache(maxsize=1)  # Each step of a theorem may repeat its statement.
def open_statement(statement: str) -> str:
    """The statement as a prompt ends: in `:= by`, unless it has its own `:=`, with no `sorry`, and a line break."""
    statement = statement.rstrip()
    code_end = len(mask(statement).rstrip(COMMENT + string.whitespace))
    code, comment = statement[:code_end], statement[code_end:]
    if code.endswith("sorry"):
        code = code.removesuffix("sorry").rstrip()
        if code.endswith(":="):
            code += " by"
    if not code.removesuffix("by").rstrip().endswith(":=") and split_declaration(code) is None:
        code += " := by"
    return code + comment + "\n"


def join_at_proof(statement: str, proof: str) -> tuple[str, str]:
    """The opened statement and the indented proof, on whichever side the data puts `:=` and `by`."""
    last_line = statement.rpartition("\n")[2] + proof.partition("\n")[0]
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
    elif rest.lstrip("\n").startswith(column := " " * (len(last_line) - len(first_line.lstrip()))):
        proof = f"{column}{first_line.lstrip()}\n{rest}"  # the later tactics are aligned with the first
    return statement, proof.rstrip().lstrip("\n")


def declared_name(statement: str) -> str | None:
    """A name for a row that has none. It is only a label: Lean finds the theorem itself."""
    return next(reversed(re.findall(r"(?<!\S)(?:theorem|lemma)\s+([^\s(\[{⦃:]+)", mask(statement))), None)
