"""A file open in a worker, elaborated command by command and no further than needed."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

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


class Opened(NamedTuple):
    """An `open` command, which lasts until the section or namespace at this depth ends."""

    depth: int
    text: str


@dataclass(frozen=True)
class Command:
    """A parsed command. `place` is Lean's handle on all that precedes it; `start` and `stop` count bytes."""

    place: int
    line: int
    start: int
    stop: int
    is_end: bool
    is_mutual: bool
    is_open: bool
    depth: int
    declaration: Declaration | None
    parse_errors: list[tuple[int, str]]
    opens: tuple[Opened, ...]
    """Those in force here."""
    earlier_errors: int

    def name_in(self, file: str) -> str:
        """The declaration's full name. An `example` is named by where it stands."""
        return (self.declaration and self.declaration.name) or f"{file}:{self.line}"


@dataclass
class Source:
    worker: Worker
    data: bytes
    timeout: float
    imports: str = ""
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
        source.imports = source.text(*opened[1]["imports"])
        source._append(*opened)
        return source

    def text(self, start: int, stop: int) -> str:
        return self.data[start:stop].decode()

    def column(self, position: int) -> int:
        return len(self.text(self.data.rfind(b"\n", 0, position) + 1, position))

    def with_proof(self, command: Command, proof: str = "") -> str:
        """The command's declaration, with `proof` after its `:= by` in place of its own."""
        assert command.declaration is not None
        line_break = "\n" + " " * (self.column(command.start) + 2)
        statement = self.text(command.start, command.declaration.value_start) + ":= by"
        return statement + f"\n{proof}".replace("\n", line_break) if proof else statement

    def short_header(self, command: Command) -> str:
        """The imports and the `open`s in force, which is what a prompt shows of the file before a theorem."""
        opens = "\n".join(dict.fromkeys(opened.text for opened in command.opens))
        return "".join(f"{part}\n\n" for part in (self.imports, opens) if part)

    def change_text(self, text: str, limit: int) -> bool:
        """Go on with another text, keeping the elaborated commands that start both and end before byte `limit`.

        If there are none, nothing changes and the answer is false.
        """
        data = text.encode()

        def differs(command: Command) -> bool:
            return command.stop >= limit or not data.startswith(self.data[: command.stop])

        shared = bisect_left(self.commands, True, hi=len(self.commands) - 1, key=differs)
        if not shared:
            return False
        # What follows the last of them in the new text may be more of that command.
        last = self.commands[shared - 1]
        place, reply = self.worker.request("reread", self.timeout, place=last.place, text=text)
        if reply["next"]["stop"] == last.stop and not reply["next"]["parse_errors"] and not last.parse_errors:
            self.worker.free(place)
            place, reply = self.worker.request("reread", self.timeout, place=self.commands[shared].place, text=text)
        else:
            shared -= 1
        del self.errors[self.commands[shared].earlier_errors :]
        self._drop_commands(shared)
        self.data = data
        self._append(place, reply)
        return True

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
        self._drop_commands(0)

    def _drop_commands(self, kept: int) -> None:
        while len(self.commands) > kept:
            self.worker.free(self.commands.pop().place)

    def _append(self, place: int, reply: Reply) -> None:
        fields: dict[str, Any] = reply["next"]
        fields["declaration"] = fields["declaration"] and Declaration(**fields["declaration"])
        line, counted = (self.commands[-1].line, self.commands[-1].start) if self.commands else (1, 0)
        line += self.data.count(b"\n", counted, fields["start"])
        opens = self._opens_after(self.commands[-1], fields["depth"]) if self.commands else ()
        self.commands.append(Command(place, line, **fields, opens=opens, earlier_errors=len(self.errors)))

    def _opens_after(self, command: Command, depth: int) -> tuple[Opened, ...]:
        if command.is_open:
            return (*command.opens, Opened(depth, self.text(command.start, command.stop)))
        return command.opens if depth >= command.depth else tuple(one for one in command.opens if one.depth <= depth)


def _missing_import(module: str, file: str, toolchain: Toolchain) -> MissingImportError:
    if toolchain.project is not None:
        fix = f"Add it to the Lake project in {toolchain.project}, and run `lake build` there."
    else:
        fix = "Pass --project with a built Lake project that has it."
    if module.partition(".")[0] == "Mathlib":
        fix += " To make one, with elan installed: lake new prover math && cd prover && lake exe cache get"
    return MissingImportError(module, f"{file} imports {module}, which Lean cannot find. {fix}")
