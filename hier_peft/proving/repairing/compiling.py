"""Having stock Lean compile a file with its mends, and with stand-ins that keep what is left from hiding importers."""

from bisect import bisect_right
from collections.abc import Callable

from hier_peft.lean.excerpts import column_of
from hier_peft.lean.source import Command
from hier_peft.lean.toolchain.scratch import Errors
from hier_peft.proving.filling.patch import Edit, LeanText
from hier_peft.proving.repairing.file_repair import BrokenCommand, FileRepair
from hier_peft.proving.repairing.results import LeanError

SILENCED = "#guard_msgs (drop error, drop warning, drop info) in\n"
"""Lean writes no module if it has an error. Under this, a command declares what it can, and has none."""


def compile_repaired(
    text: LeanText, repair: FileRepair, found: list[BrokenCommand], compile_text: Callable[[bytes], Errors]
) -> Errors:
    """Stock Lean has the last word: a mend that it rejects is taken back, and what else it rejects joins `found`.

    Returns the errors that no stand-in takes away.
    """
    data = text.text.encode()
    while True:
        edits = [edit for one in found for edit in _edits_of(one, repair.commands, data)]
        if not (errors := compile_text(text.edited(edits))):
            return []
        lines = _lines_after(repair.commands, edits, data)
        by_command: dict[int, tuple[int, str]] = {}
        for line, message in errors:
            if (index := bisect_right(lines, line) - 1) >= 0:
                by_command.setdefault(index, (line - lines[index] + repair.commands[index].line, message))
        if not [index for index, error in by_command.items() if _gives_way(repair, found, index, *error)]:
            return errors
        found.sort(key=lambda one: one.command.start)


def _gives_way(repair: FileRepair, found: list[BrokenCommand], index: int, line: int, message: str) -> bool:
    """Whether there is a further way to get past a command's error."""
    command = repair.commands[index]
    known = next((one for one in found if one.command is command), None)
    if known is None:
        broken = repair.listed(command, [LeanError(line, 0, message)])
        found.append(BrokenCommand(command, broken, broken.old))
    elif known.broken.is_mended:
        known.broken.leave(f"a change was found, but stock Lean rejects it: {message}")
    elif known.stand_in:
        known.stand_in = ""
    else:
        return False
    return True


def _edits_of(one: BrokenCommand, commands: list[Command], data: bytes) -> list[Edit]:
    if one.broken.is_mended:
        return list(one.edits())
    command = one.command
    text = SILENCED + " " * column_of(data, command.start) + one.stand_in if one.stand_in else ""
    if not command.parse_errors:
        return [Edit(command.line, command.start, command.stop, text)]
    # After a syntax error, Lean passes over all that comes before the next command.
    stop = next((later.start for later in commands if later.start > command.start), len(data))
    return [Edit(command.line, command.start, stop, f"{text}\n")]


def _lines_after(commands: list[Command], edits: list[Edit], data: bytes) -> list[int]:
    """Where each command starts once the edits, which are in order, have been made."""
    lines, added, waiting = [], 0, edits[::-1]
    for command in commands:
        while waiting and waiting[-1].start < command.start:
            edit = waiting.pop()
            added += edit.text.count("\n") - data.count(b"\n", edit.start, edit.stop)
        lines.append(command.line + added)
    return lines
