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
from hier_peft.proving.filling.files import SourceFile
from hier_peft.proving.filling.goal_searches import fault_at, identity_of
from hier_peft.proving.filling.patch import LINE, Edit
from hier_peft.proving.repairing.broken_lean import BrokenLean
from hier_peft.proving.repairing.command_repair import CommandRepair
from hier_peft.proving.repairing.folder import RepairFolder, Stored
from hier_peft.proving.repairing.proof_repair import Means, ProofRepair
from hier_peft.proving.repairing.results import Broken, LeanError, RepairStatus
from hier_peft.proving.search.result import NOT_HEARD, Ending

_VERSION = 1
"""Raise it when the changes get better, so that what an earlier release gave up on is tried again."""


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
        old, new = (LINE.findall(text.encode()) for text in (self.broken.old, self.broken.new))
        starts = list(accumulate(map(len, old), initial=self.command.start))
        for tag, first, last, new_first, new_last in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
            if tag != "equal":
                text = b"".join(new[new_first:new_last]).decode()
                yield Edit(self.command.line + first, starts[first], starts[last], text)


class FileRepair:
    """Unless the file `is_named`, its errors are only listed. With `lists_all`, so are those beside its places."""

    def __init__(
        self, lean: BrokenLean, file: SourceFile, means: Means, folder: RepairFolder, is_named: bool, lists_all: bool
    ) -> None:
        self._lean, self._file, self._means, self._folder = lean, file, means, folder
        self._is_named, self._lists_all = is_named, lists_all
        self.commands: list[Command] = []
        self.faults: list[str] = []
        """For each repair that says nothing, because Lean was lost or a server gave no answer."""

    def run(self) -> list[BrokenCommand]:
        """Raises `RequestError` or `MissingImportError` if Lean does not get through the file."""
        lean, found, has_selected = self._lean, [], False
        lean.stops_after = None if self._lists_all else self._file.last_line
        for command in lean.walk():
            self.commands.append(command)
            is_selected = self._is_named and self._file.selects(lean)
            has_selected |= is_selected
            if lean.errors and (is_selected or self._lists_all):
                found.append(self._repair_command(is_selected))
            elif lean.errors:
                self._means.unmended.update(lean.declared)
        if self._file.places and not has_selected:
            self.faults.append(self._file.no_such_place)
        if lean.command.is_end and (unread := lean.command.parse_errors):
            self.commands.append(lean.command)
            errors = [LeanError(line, 0, message) for line, message in unread]
            found.append(BrokenCommand(lean.command, self.listed(lean.command, errors), ""))
        return found

    def listed(self, command: Command, errors: list[LeanError]) -> Broken:
        lean = self._lean
        text = lean.data[command.start : command.stop].decode()
        return Broken(str(lean.path), command.line, command.name_in(lean.path.name), errors, old=text)

    def _repair_command(self, is_selected: bool) -> BrokenCommand:
        lean, command = self._lean, self._lean.command
        positions = [(max(lean.offset + fault.start, 0), fault.message) for fault in lean.faults]
        errors = [
            LeanError(lean.data.count(b"\n", 0, at) + 1, column_of(lean.data, at), said) for at, said in positions
        ]
        broken = replace(self.listed(command, errors), old=lean.text.lstrip(" "))
        if lean.declared and not (command.declaration and command.declaration.name):  # As in a `mutual` block.
            broken.declaration = ", ".join(sorted(lean.declared))
        if command.parse_errors:
            broken.reason, stand_in = "Lean cannot read it", lean.with_sorry(command)
        elif lean.is_runaway:
            broken.leave("Lean does not get through it")
            stand_in = lean.with_sorry(command)
        else:
            broken, stand_in = self._outcome(broken) if is_selected else broken, broken.old
            if not broken.is_mended:
                stand_in = CommandRepair(lean, self._means, broken).stand_in().lstrip(" ")
            if not is_selected and stand_in != broken.old:
                broken.leave("it is not among those to repair")
        self._remember(broken)
        return BrokenCommand(command, broken, stand_in)

    def _outcome(self, broken: Broken) -> Broken:
        """A mend of an earlier run is checked again. That there was none holds while the proof meets the same."""
        lean, means = self._lean, self._means
        key_of_mend = digest(broken.declaration, lean.text)
        if (stored := self._folder.get(key_of_mend)) and (new := stored.broken.new):
            mended = replace(broken, changes=stored.broken.changes, new=new, seconds=stored.broken.seconds)
            CommandRepair(lean, means, mended).check(lean.text.removesuffix(broken.old) + new, dict(stored.growths))
            if mended.is_mended:
                return mended
        repair, attempts = CommandRepair(lean, means, broken), ProofRepair(lean, means, self._file)
        key_of_failure, faults = self._key_of_failure(broken, repair), len(lean.machine_faults)
        if not self._file.places and (stored := self._folder.get(key_of_failure)) and not stored.broken.counterexample:
            return replace(stored.broken, file=broken.file, line=broken.line, errors=broken.errors)
        try:
            repair.mend(attempts)
        except RequestError as error:
            broken.leave(f"Lean could not run it: {error}")
        lean.worker()  # It raises once the run has been stopped, and what was cut short says nothing.
        if broken.is_mended:
            self._folder.add(key_of_mend, Stored(broken, list(repair.growths.items())))
        elif lean.machine_faults[faults:]:
            self.faults.append(fault_at(lean.path, broken.line, Ending.MACHINE, lean.machine_faults[-1]))
        elif attempts.unanswered:
            broken.reason = f"{NOT_HEARD}: {attempts.unanswered}"
            if attempts.unanswered not in means.workshop.lost_servers and not lean.is_late():
                self.faults.append(fault_at(lean.path, broken.line, Ending.SERVER, broken.reason))
        elif not lean.is_late():
            self._folder.add(key_of_failure, Stored(broken, []))
        return broken

    def _key_of_failure(self, broken: Broken, repair: CommandRepair) -> str:
        job, file = self._means.job, self._file
        options = identity_of(job, self._means.workshop.choice), job.refutes, job.trust_compiler
        said = [error.message for error in broken.errors]
        return digest(
            _VERSION, options, file.toolchain.version, file.imports_fingerprint, broken.old, said, repair.stamp()
        )

    def _remember(self, broken: Broken) -> None:
        means = self._means
        if broken.is_mended:
            note(f"{broken.file}:{broken.line} in {broken.declaration}: {', '.join(broken.changes):.200}")
        else:
            kinds = {RepairStatus.FALSE: means.refuted, RepairStatus.OPEN: means.unmended}
            kinds.get(broken.status, means.faulty).update({broken.declaration} | self._lean.declared)
