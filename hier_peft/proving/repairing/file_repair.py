"""Repairing one file: go through its commands, and mend or leave each that has an error."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

from hier_peft.common.files import digest
from hier_peft.common.terminal import note
from hier_peft.lean.excerpts import column_of
from hier_peft.lean.source import Command
from hier_peft.lean.worker import RequestError
from hier_peft.proving.filling.patch import Edit
from hier_peft.proving.repairing.broken_lean import BrokenLean
from hier_peft.proving.repairing.command_repair import CommandRepair
from hier_peft.proving.repairing.folder import RepairFolder, Stored
from hier_peft.proving.repairing.proof_repair import Means, ProofRepair, StepsAbove
from hier_peft.proving.repairing.results import Broken, LeanError, RepairStatus
from hier_peft.proving.search.result import TRY_AGAIN


@dataclass
class BrokenCommand:
    command: Command
    broken: Broken
    stand_in: str
    """What the importing files get to see of it while it is not mended."""

    def edits(self) -> Iterator[Edit]:
        """Of the lines that a mend changes, so that all others keep their bytes."""
        if not (self.broken.is_mended and self.broken.new):
            return
        old, new = (text.encode().splitlines(keepends=True) for text in (self.broken.old, self.broken.new))
        starts = list(accumulate(map(len, old), initial=self.command.start))
        for tag, first, last, new_first, new_last in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
            if tag != "equal":
                text = b"".join(new[new_first:new_last]).decode()
                yield Edit(self.command.line + first, starts[first], starts[last], text)


class FileRepair:
    """`key` stands for all that its outcomes depend on. Without one, the errors are only listed."""

    def __init__(self, lean: BrokenLean, means: Means, folder: RepairFolder, key: str | None) -> None:
        self._lean, self._means, self._folder, self._key = lean, means, folder, key
        self._above = StepsAbove(lean)
        self.commands: list[Command] = []
        self.machine_faults: list[str] = []

    def run(self) -> list[BrokenCommand]:
        """Raises `RequestError` or `MissingImportError` if Lean does not get through the file."""
        lean, found = self._lean, []
        for command in lean.walk():
            self.commands.append(command)
            if lean.errors:
                found.append(self._repair_command())
        if unread := lean.command.parse_errors:
            self.commands.append(lean.command)
            errors = [LeanError(line, 0, message) for line, message in unread]
            found.append(BrokenCommand(lean.command, self.listed(lean.command, errors), ""))
        return found

    def listed(self, command: Command, errors: list[LeanError]) -> Broken:
        lean = self._lean
        text = lean.data[command.start : command.stop].decode()
        return Broken(str(lean.path), command.line, command.name_in(lean.path.name), errors, old=text)

    def _repair_command(self) -> BrokenCommand:
        lean, command = self._lean, self._lean.command
        positions = [(max(lean.offset + fault.start, 0), fault.message) for fault in lean.faults]
        errors = [
            LeanError(lean.data.count(b"\n", 0, at) + 1, column_of(lean.data, at), said) for at, said in positions
        ]
        broken = replace(self.listed(command, errors), old=lean.text.lstrip(" "))
        if command.parse_errors:
            broken.reason = "Lean cannot read it"
            value = command.declaration and command.declaration.value_start
            stand_in = f"{lean.data[command.start : value].decode()}:= sorry" if value else ""
        else:
            broken = self._outcome(broken)
            stand_in = (
                broken.old if broken.is_mended else CommandRepair(lean, self._means, broken).stand_in().lstrip(" ")
            )
            if not broken.is_mended and self._key is None and stand_in != broken.old:
                broken.leave("its file is not among those to repair")
        self._remember(broken)
        return BrokenCommand(command, broken, stand_in)

    def _outcome(self, listed: Broken) -> Broken:
        """A mend of an earlier run is checked again. That there was none holds only while nothing has changed."""
        if self._key is None:
            return listed
        lean, means, faults = self._lean, self._means, len(self._lean.machine_faults)
        key_of_mend, key_of_failure = digest(listed.declaration, lean.text), digest(self._key, lean.command.start)
        if (stored := self._folder.get(key_of_mend)) and stored.broken.new:
            broken = replace(
                listed, changes=stored.broken.changes, new=stored.broken.new, seconds=stored.broken.seconds
            )
            text = lean.text.removesuffix(listed.old) + stored.broken.new
            CommandRepair(lean, means, broken).check(text, dict(stored.growths))
            if broken.is_mended:
                return broken
        if (stored := self._folder.get(key_of_failure)) and not stored.broken.counterexample:
            return replace(stored.broken, file=listed.file)
        repair = CommandRepair(lean, means, listed)
        try:
            repair.mend(ProofRepair(lean, means, self._above))
        except RequestError as error:
            listed.leave(f"Lean could not run it: {error}")
        lean.worker()  # It raises once the run has been stopped, and what was cut short says nothing.
        if lean.machine_faults[faults:] and not listed.is_mended:
            self.machine_faults.append(
                f"{lean.path}, line {listed.line}: {lean.machine_faults[-1].rstrip('.')}. {TRY_AGAIN}"
            )
        else:
            self._folder.add(
                key_of_mend if listed.is_mended else key_of_failure, Stored(listed, list(repair.growths.items()))
            )
        return listed

    def _remember(self, broken: Broken) -> None:
        means = self._means
        if broken.is_mended:
            note(f"{broken.file}:{broken.line} in {broken.declaration}: {', '.join(broken.changes):.200}")
        else:
            kinds = {RepairStatus.FALSE: means.refuted, RepairStatus.OPEN: means.unmended}
            kinds.get(broken.status, means.faulty).update({broken.declaration} | self._lean.declared)
