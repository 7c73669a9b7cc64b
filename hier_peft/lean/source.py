"""A file open in a worker, elaborated command by command and no further than needed."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from hier_peft.lean.excerpts import column_of
from hier_peft.lean.toolchain.finding import MissingImportError, Toolchain
from hier_peft.lean.toolchain.modules import Module
from hier_peft.lean.worker import Reply, RequestError, Worker

_DEFINITION_KEYWORDS = ("def", "abbrev", "instance", "opaque", "structure", "inductive", "class", "axiom")


@dataclass(frozen=True)
class Declaration:
    keyword: str
    name: str | None
    value_start: int | None
    """None if it has no `:=` or the like, as a `structure` or a `mutual` block has not."""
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
    is_open: bool
    depth: int
    has_holes: bool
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
    is_trusted: bool
    """If not, Lean refuses to elaborate a command of it that could run code."""
    imports: str = ""
    commands: list[Command] = field(default_factory=list)
    errors: list[tuple[int, str]] = field(default_factory=list)
    posed: Command | None = None
    """For a row's text: its theorem, once that has been found."""
    _are_theorems: dict[int, bool] = field(default_factory=dict)

    @classmethod
    def open(
        cls,
        worker: Worker,
        toolchain: Toolchain,
        text: str,
        file: str,
        module: Module,
        timeout: float,
        is_trusted: bool,
    ) -> "Source":
        fields = {"module": module.name, "options": module.option_texts(), "setup": module.setup_for(toolchain)}
        try:
            # Lean runs in the project's folder, from which `file` may lead nowhere.
            opened = worker.request("open", timeout, text=text, file=str(module.source or file), **fields)
        except RequestError as error:
            if error.kind == "missing_import":
                raise _missing_import(str(error), file, toolchain) from None
            raise
        source = cls(worker, text.encode(), timeout, is_trusted)
        source.imports = source.text(*opened[1]["imports"])
        source._append(*opened)
        return source

    def text(self, start: int, stop: int) -> str:
        return self.data[start:stop].decode()

    def column(self, position: int) -> int:
        return column_of(self.data, position)

    def request(self, op: str, command: Command) -> Reply:
        return self.worker.request(op, self.timeout, place=command.place)[1]

    def statement_of(self, command: Command) -> str:
        """The command's declaration up to its `:=`."""
        assert command.declaration is not None
        assert command.declaration.value_start is not None
        return self.text(command.start, command.declaration.value_start)

    def with_proof(self, command: Command, proof: str = "") -> str:
        """The command's declaration, with `proof` after its `:= by` in place of its own."""
        statement = self.statement_of(command) + ":= by"
        return statement + f"\n{proof}".replace("\n", self._line_break(command)) if proof else statement

    def in_place_of(self, command: Command, text: str) -> dict[str, Any]:
        """The fields of a request about `text`, as if it stood where the command does."""
        # Lean's syntax depends on columns, so the text starts in the one where the command did.
        return {"place": command.place, "text": " " * self.column(command.start) + text, "trusted": self.is_trusted}

    def is_theorem(self, command: Command) -> bool:
        """Whether the command declares something whose type is a proposition."""
        if (declaration := command.declaration) is None or declaration.keyword == "theorem":
            return declaration is not None
        if command.place not in self._are_theorems:
            self._are_theorems[command.place] = self._ask_if_theorem(command, declaration)
        return self._are_theorems[command.place]

    def _ask_if_theorem(self, command: Command, declaration: Declaration) -> bool:
        if declaration.value_start is not None:
            fields = self.in_place_of(command, self.with_proof(command, "sorry"))
            try:
                self.worker.free(self.worker.request("pose", self.timeout, block=0, **fields)[0])
                return True
            except RequestError as error:
                if error.kind in ("not_theorem", "rests_on_sorry"):
                    return error.kind != "not_theorem"
                if error.kind not in ("error", "syntax"):
                    raise
        # Lean cannot tell its type. Leaving out what may be a theorem would flatter a pass rate.
        return declaration.keyword not in _DEFINITION_KEYWORDS

    def end_with_sorry(self, statement_end: int) -> Command:
        """Put `:= by sorry` in place of all after `statement_end`, in the last command, and parse that again."""
        command = self.commands[-1]
        code_end = min(command.stop, statement_end)
        comment = self.text(code_end, statement_end).rstrip()
        gap = " " if code_end == command.stop else ""
        if comment:
            gap = comment + self._line_break(command)
        text = self.text(0, code_end) + gap + ":= by sorry"
        place, reply = self.worker.request("reread", self.timeout, place=command.place, text=text)
        self.drop_commands(len(self.commands) - 1)
        self.data = text.encode()
        self._append(place, reply)
        return self.commands[-1]

    def _line_break(self, command: Command) -> str:
        return "\n" + " " * (self.column(command.start) + 2)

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
        self.drop_commands(shared)
        self.data = data
        self._append(place, reply)
        # Whoever goes back to an earlier command must go on from there in the new text.
        self.worker.request("retext", self.timeout, place=place, text=text, places=[one.place for one in self.commands])
        return True

    def walk(self) -> Iterator[Command]:
        """Every command, up to the end marker. Each is elaborated only when the one after it is asked for."""
        yield from list(self.commands)
        while not self.commands[-1].is_end:
            self.elaborate_last()
            yield self.commands[-1]

    def has_reached(self, line: int) -> bool:
        return self.commands[-1].is_end or self.commands[-1].line >= line

    @cached_property
    def modules(self) -> list[str]:
        """All whose declarations the text can name, in the order in which Lean has imported them."""
        return self.request("modules", self.commands[-1])["modules"]

    def elaborate_last(self, record: bool = False, outline: bool = False) -> Reply:
        fields = {"place": self.commands[-1].place, "record": record, "outline": outline, "trusted": self.is_trusted}
        place, reply = self.worker.request("elaborate", self.timeout, **fields)
        self.errors += reply["errors"]
        self._append(place, reply)
        return reply

    def pass_last(self, text: str) -> Reply:
        """Go on as if the last command were this text, which is not checked."""
        place, reply = self.worker.request("stand_in", self.timeout, place=self.commands[-1].place, text=text)
        self._append(place, reply)
        return reply

    def replace_last(self, place: int, reply: Reply) -> None:
        """Go on from another elaboration of the command before the last."""
        self.drop_commands(len(self.commands) - 1)
        self._append(place, reply)

    def branch(self, command: Command, text: str) -> "Source":
        """A source of its own for `text`, which stands where that parts from this one, at `command` at the latest.

        Close it when done.
        """
        for shared in reversed(self.commands[: self.commands.index(command) + 1]):
            if text.startswith(before := self.text(0, shared.start).rstrip(" ")):
                break
        text = self.text(0, shared.start) + text[len(before) :].lstrip()
        branch = Source(self.worker, text.encode(), self.timeout, self.is_trusted, self.imports)
        branch._append(*self.worker.request("reread", self.timeout, place=shared.place, text=text))
        return branch

    def at(self, command: Command) -> "Source":
        """One that stands at an earlier command, to elaborate that again. It shares the place, so do not close it."""
        return Source(self.worker, self.data, self.timeout, self.is_trusted, self.imports, [command])

    def close(self) -> None:
        self.drop_commands(0)

    def drop_commands(self, kept: int) -> None:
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
