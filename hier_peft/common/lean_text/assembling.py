"""One Lean text from a row's header, comment, statement and helpers, which published rows repeat in each other."""

import re

from hier_peft.common.lean_text.statements import as_header, before_last_theorem
from hier_peft.common.lean_text.syntax import COMMENT, mask

_IMPORT = re.compile(r"^import\b.*\n?", re.MULTILINE)
# A command starts in column zero, and takes the comments and attributes right above it along.
_COMMAND = re.compile(rf"(?:[{COMMENT}@].*\n)*.*\n?(?:(?:[ \t|)].*)?\n|[ \t|)].*\Z)*")


def assemble(header: str, comment: str, statement: str, helpers: str = "") -> tuple[str, str]:
    """The header, and all that follows it up to the statement's end. What a part repeats of another stands once.

    `helpers` is what a whole proof has above its own copy of the theorem.
    """
    if _IMPORT.search(statement) and all(is_repeated(line, statement) for line in header.split("\n")):
        header = ""
    if is_repeated(comment, statement):
        comment = ""
    elif not comment.endswith("\n"):
        comment += "\n"
    if helpers.strip():
        known = f"{header}\n{comment}\n{statement}"
        commands = (helpers[found.start() : found.end()] for found in _COMMAND.finditer(mask(helpers)))
        helpers = "".join(command for command in commands if not is_repeated(command, known))
        header = "".join(_IMPORT.findall(helpers)) + header
        helpers = _IMPORT.sub("", helpers).strip()
    if not (helpers.strip() or (comment and _IMPORT.search(statement))):
        return as_header(header), comment + statement
    above = before_last_theorem(statement)
    return as_header(header), above + f"{helpers}\n\n".lstrip() + comment + statement[len(above) :]


def is_repeated(part: str, text: str) -> bool:
    """Whether `text` has the words of `part`, however they are laid out."""
    return not part.strip() or f" {' '.join(part.split())} " in f" {' '.join(text.split())} "
