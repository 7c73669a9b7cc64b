"""Putting proofs in place of a command's holes."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from hier_peft.lean.source import Command
from hier_peft.proving.filling.holes import Filling, Hole
from hier_peft.proving.filling.patch import Edit
from hier_peft.proving.search.drafts.layout import Form, laid_out


@dataclass(frozen=True)
class Placement:
    hole: Hole
    tactics: Sequence[str]
    form: Form


def _column_after(data: bytes, position: int, edits: Sequence[Edit]) -> int:
    """In which column a position is once these edits, which precede it in order, have been made."""
    copied, line = data.rfind(b"\n", 0, position) + 1, ""
    for edit in edits[bisect_left(edits, copied, key=lambda edit: edit.start) :]:
        line, copied = line + data[copied : edit.start].decode() + edit.text, edit.stop
    return len((line + data[copied:position].decode()).rpartition("\n")[2])


def _is_value(command: Command, position: int) -> bool:
    """Whether what starts there is the declaration's whole proof."""
    value = command.declaration.value_start if command.declaration else None
    return value is not None and 0 <= position - value <= len(":= by")


def write_in(
    data: bytes, command: Command, parts: Sequence[Placement], earlier: Sequence[Edit]
) -> tuple[Filling, list[Edit]]:
    """The command with `parts` in it, which are in the order of their holes. `earlier` are the file's edits so far."""
    # Lean's syntax depends on columns, so the text starts in the one where the command will.
    text, copied = bytearray(b" " * _column_after(data, command.start, earlier)), command.start
    places, edits = [], []
    for part in parts:
        first = part.form.start_for(part.hole)
        text += data[copied:first]
        opener, rest = laid_out(text, part.tactics, part.form, _is_value(command, first))
        start, copied, proof = len(text), part.hole.stop, opener + rest
        text += proof.encode()
        places.append({"hole": part.hole.start, "range": [start, len(text)], "start": start + len(opener.encode())})
        edits.append(Edit(part.hole.line, first, part.hole.stop, proof))
    return Filling((text + data[copied : command.stop]).decode(), places), edits
