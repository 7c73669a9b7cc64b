"""Which command of a text is a theorem to prove. Lean parses; this only walks through its replies."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hier_peft.lean.results import NotATheoremError, TheoremError
from hier_peft.lean.source import Command, Source
from hier_peft.lean.theorems import FileTheorem, Statement


def last_declaration(source: Source, theorem: Statement) -> Command:
    """The theorem of a row. Nothing after it is elaborated, and neither is the proof that it comes with."""
    if source.posed is None:
        source.posed = _find_last(source, theorem)
    for _, message in source.errors + source.posed.parse_errors:
        raise TheoremError(f"{theorem.name}: {message}")
    return source.posed


def _find_last(source: Source, theorem: Statement) -> Command:
    header_end = len(theorem.opening().encode())
    for command in source.walk():
        if not command.declaration or command.stop <= header_end:
            continue
        if not (last := source.request("last", command)["last"]):
            continue
        if last["commented"]:
            raise TheoremError(f"{theorem.name}: its last declaration, `{last['commented']}`, is commented out.")
        if command.parse_errors:
            command = source.end_with_sorry(last["statement_end"])
        if command.declaration and command.declaration.value_start is None and not command.parse_errors:
            keyword = command.declaration.keyword
            raise NotATheoremError(f"{theorem.name}: its last declaration, `{keyword}`, has no proof to search for.")
        if not command.parse_errors and not source.is_trusted:
            statement = source.in_place_of(command, source.with_proof(command, "sorry"))
            source.worker.request("vet", source.timeout, **statement)
        return command
    for _, message in source.errors + source.commands[-1].parse_errors:
        raise TheoremError(f"{theorem.name}: {message}")
    raise TheoremError(f"{theorem.name}: the statement does not end with a theorem. Is it commented out?")


def declaration_on_line(source: Source, theorem: FileTheorem) -> Command:
    where = f"{theorem.path}, line {theorem.line}"
    cause = f"{theorem.name} does not start here. Has the file changed?"
    for command in source.walk():
        declaration = command.declaration
        if command.line == theorem.line and declaration and declaration.name in (None, theorem.name):
            if declaration.value_start is not None:
                return command
            cause = next((message for _, message in command.parse_errors[::-1]), None) or (
                f"a sorry in this `{declaration.keyword}` cannot be posed."
            )
            break
        cause = next((message for line, message in command.parse_errors if line == theorem.line), cause)
        if command.line > theorem.line:
            break
    raise TheoremError(f"{where}: {cause}")


@dataclass
class OpenDeclarations:
    """What a file leaves to be proved."""

    theorems: list[FileTheorem] = field(default_factory=list)
    """Among them is whatever Lean cannot read, since that may well be a theorem. Posing it gives the cause."""
    others: list[str] = field(default_factory=list)
    """The names of the declarations with a `sorry` whose type is not a proposition."""
    faults: list[str] = field(default_factory=list)
    """The line and cause of what does not parse, or cannot be posed for its form."""


def open_declarations(source: Source, file: str) -> OpenDeclarations:
    found, short_name = OpenDeclarations(), Path(file).name
    for command, follows_error in _after_errors(source):
        declaration, name = command.declaration, command.name_in(short_name)
        found.faults += [f"line {line}: {message}" for line, message in command.parse_errors]
        skipped = [line for line, _ in command.parse_errors if line < command.line or command.is_end]
        if skipped and not follows_error:
            found.theorems.append(FileTheorem(f"{short_name}:{skipped[0]}", file, skipped[0]))
        if not declaration or not (declaration.has_sorry or len(command.parse_errors) > len(skipped)):
            continue
        if declaration.keyword == "mutual":
            found.faults.append(f"line {command.line}: a sorry in a mutual block cannot be posed.")
        if source.is_theorem(command):
            found.theorems.append(FileTheorem(name, file, command.line))
        else:
            found.others.append(name)
    return found


def _after_errors(source: Source) -> Iterator[tuple[Command, bool]]:
    """Each command, and whether the one before it broke off, which leaves text that is no further theorem."""
    broke_off = False
    for command in source.walk():
        yield command, broke_off
        broke_off = any(line >= command.line for line, _ in command.parse_errors)
