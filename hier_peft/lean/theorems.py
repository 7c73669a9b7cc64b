"""The two ways to name a theorem, and the file in which held-out ones are kept."""

import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import is_lean_file, read_rows
from hier_peft.common.lean_text.statements import as_header
from hier_peft.common.lean_text.syntax import COMMENT, mask_code
from hier_peft.common.settings import checked
from hier_peft.lean.toolchain.projects import is_project, project_around

HELD_OUT_FORMAT_VERSION = 2
"""Of a statement's row. A row for a theorem of a file is as it was in version 1, and says so."""

_EMPTY_PROOF = re.compile(r":=\s*(by\s*)?(sorry\s*)?\Z")
_IMPORT = re.compile(r"^(?:prelude|module|(?:public |meta )*import .*) *$", re.MULTILINE)


class Draw(NamedTuple):
    """It holds each theorem out with probability `share`, by a hash of its name."""

    share: float
    seed: int

    def place(self, theorem: str) -> int:
        return int.from_bytes(hashlib.sha256(f"{self.seed} {theorem}".encode()).digest()[:8])

    def holds_out(self, theorem: str) -> bool:
        return self.place(theorem) < self.share * 2**64


@dataclass(frozen=True)
class Statement:
    """Lean text whose last declaration is a theorem, as in benchmarks. Any proof that it has is ignored, and it may
    end in `:=` or before that.
    """

    name: str
    statement: str
    header: str = ""
    draw: Draw | None = field(default=None, compare=False, repr=False, kw_only=True)

    def text(self) -> str:
        """The header and the statement, which is what Lean reads."""
        return f"{self.opening()}{clean_text(self.statement).rstrip()}".lstrip()

    def source(self) -> str:
        """For a statement that has no proof or only `sorry`: a whole file, with `sorry` for the proof."""
        statement = _EMPTY_PROOF.sub("", clean_text(self.statement)).rstrip()
        ends_in_comment = "--" in statement.rpartition("\n")[2]
        gap = "\n  " if ends_in_comment else " "
        return f"{self.opening()}{statement}{gap}:= by sorry".lstrip()

    def with_header_as_written(self, start_of_source: str) -> str:
        """The start of `text()` with the header's own line breaks, which is how training shows it."""
        return (as_header(clean_text(self.header)) + start_of_source.removeprefix(self.opening())).lstrip()

    def opening(self) -> str:
        return f"{clean_text(self.header).rstrip()}\n\n".lstrip()


@dataclass(frozen=True)
class FileTheorem:
    """The theorem that starts on `line` of a file. Only what precedes it there can be used to prove it.

    A relative `path` is looked for in the Lake project, then among Lean's own sources, then in the current folder.
    `tactics` is the file's own proof, where `hier-peft extract` recorded it, and `draw` what held the theorem out.
    """

    name: str
    path: str
    line: int
    tactics: tuple[str, ...] = field(default=(), compare=False, repr=False)
    draw: Draw | None = field(default=None, compare=False, repr=False, kw_only=True)


Theorem = Statement | FileTheorem


def clean_text(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def imports_of(source: str) -> str:
    """A quick guess, to bring together texts that one Lean process can load without starting again."""
    return "\n".join(line.rstrip() for line in _IMPORT.findall(mask_code(source).replace(COMMENT, " ")))


def held_out_row(theorem: Theorem, project: Path | None = None, file: Path = Path()) -> dict[str, object]:
    """The row for `file`. It names the project twice, so that either the file alone or both together may move."""
    known = {key: value for key, value in vars(theorem).items() if value is not None}
    row = {"format_version": HELD_OUT_FORMAT_VERSION if isinstance(theorem, Statement) else 1, **known}
    return row | {"project": [os.path.relpath(project, file.resolve().parent), str(project)]} if project else row


def project_of_held_out(path: Path) -> Path | None:
    """The Lake project that the theorems were extracted in, or else the one around the file."""
    where, row = next(read_rows(path, HELD_OUT_FORMAT_VERSION))
    match row.get("project"):
        case [str(relative), str(absolute)]:
            folders = (path.resolve().parent / relative, Path(absolute), project_around(path))
            if found := next((folder for folder in folders if folder and is_project(folder)), None):
                return found.resolve()
            raise HierPeftError(f"{where}: its Lake project is no longer in {absolute}. Name it with --project.")
    return project_around(path)


def read_held_out(path: str | Path) -> list[Theorem]:
    """The theorems in a file written by `hier-peft extract --held-out`."""
    theorems: list[Theorem] = []
    for where, row in read_rows(Path(path), HELD_OUT_FORMAT_VERSION):
        draw = checked(f"{where}: `draw`", Draw | None, row.get("draw"))
        match row:
            case {"name": str(name), "path": str(file), "line": int(start), "tactics": [*tactics]}:
                if not is_lean_file(file):  # A file is trusted, so it must not be the data itself.
                    raise HierPeftError(f"{where}: {file!r:.100} is not a .lean file.")
                theorems.append(FileTheorem(name, file, start, tuple(tactics), draw=draw))
            case {"name": str(name), "statement": str(statement), "header": str(header)}:
                theorems.append(Statement(name, statement, header, draw=draw))
            case _:
                raise HierPeftError(
                    f"{where}: not a held-out theorem. "
                    "Expected format_version and name, with path, line and tactics or with statement and header, as "
                    "`hier-peft extract` writes them."
                )
    return theorems


def locate(path: Path, folders: list[Path | None]) -> Path:
    """`path` in the first of `folders` that has it."""
    for folder in folders:
        if folder is not None and (folder / path).exists():
            return folder / path
    raise HierPeftError(f"{path}: no such file or folder, here, in the Lake project or in Lean's own library.")
