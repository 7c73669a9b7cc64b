"""A file open in a worker, elaborated command by command and no further than needed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from hier_peft.lean.results import MissingImportError
from hier_peft.lean.toolchain import Options, Toolchain
from hier_peft.lean.worker import Reply, RequestError, Worker

THEOREM_KEYWORDS = ("theorem", "lemma", "example")


@dataclass(frozen=True)
class Declaration:
    keyword: str
    name: str | None
    value_start: int
    has_sorry: bool


@dataclass(frozen=True)
class Command:
    """A parsed command. `place` is Lean's handle on all that precedes it; `start` and `stop` count bytes."""

    place: int
    line: int
    start: int
    stop: int
    is_end: bool
    is_mutual: bool
    declaration: Declaration | None
    parse_errors: list[tuple[int, str]]

    def name_in(self, file: str) -> str:
        """The declaration's full name. An `example` is named by where it stands."""
        return (self.declaration and self.declaration.name) or f"{file}:{self.line}"


@dataclass
class Source:
    worker: Worker
    data: bytes
    timeout: float
    commands: list[Command] = field(default_factory=list)
    errors: list[tuple[int, str]] = field(default_factory=list)

    @classmethod
    def open(
        cls, worker: Worker, toolchain: Toolchain, text: str, file: str, module: str, options: Options, timeout: float
    ) -> "Source":
        try:
            opened = worker.request("open", timeout, text=text, file=file, module=module, options=[*options.items()])
        except RequestError as error:
            if error.kind == "missing_import":
                raise _missing_import(str(error), file, toolchain) from None
            raise
        source = cls(worker, text.encode(), timeout)
        source._append(*opened)
        return source

    def text(self, start: int, stop: int) -> str:
        return self.data[start:stop].decode()

    def column(self, position: int) -> int:
        return len(self.text(self.data.rfind(b"\n", 0, position) + 1, position))

    def walk(self) -> Iterator[Command]:
        """Every command, up to the end marker. Each is elaborated only when the one after it is asked for."""
        yield from list(self.commands)
        while not self.commands[-1].is_end:
            self.elaborate_last()
            yield self.commands[-1]

    def elaborate_last(self, record: bool = False) -> Reply:
        place, reply = self.worker.request("elaborate", self.timeout, place=self.commands[-1].place, record=record)
        self.errors += reply["errors"]
        self._append(place, reply)
        return reply

    def close(self) -> None:
        for command in self.commands:
            self.worker.free(command.place)

    def _append(self, place: int, reply: Reply) -> None:
        fields: dict[str, Any] = reply["next"]
        declaration = fields.pop("declaration")
        line, counted = (self.commands[-1].line, self.commands[-1].start) if self.commands else (1, 0)
        line += self.data.count(b"\n", counted, fields["start"])
        self.commands.append(Command(place, line, declaration=declaration and Declaration(**declaration), **fields))


def _missing_import(module: str, file: str, toolchain: Toolchain) -> MissingImportError:
    if toolchain.project is not None:
        fix = f"Add it to the Lake project in {toolchain.project}, and run `lake build` there."
    else:
        fix = "Pass --project with a built Lake project that has it."
    if module.partition(".")[0] == "Mathlib":
        fix += " To make one, with elan installed: lake new prover math && cd prover && lake exe cache get"
    return MissingImportError(module, f"{file} imports {module}, which Lean cannot find. {fix}")
