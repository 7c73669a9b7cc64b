"""What a user may name in place of whole files: `FILE:LINE`, `PATH:NAME`, or a declaration's name alone."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import is_lean_file, read_text
from hier_peft.common.lean_text.syntax import mask_code
from hier_peft.lean.source import Command
from hier_peft.lean.toolchain.projects import project_around

NAME = re.compile(r"(?:«[^«»\n]+»|[^\W\d][\w'!?]*)(?:\.(?:«[^«»\n]+»|[\w'!?]+))*")
_WITH_PLACE = re.compile(rf"(.+?):(?:(\d{{1,9}})(?::\d+)?|({NAME.pattern}))")
"""A column after the line, as in Lean's messages and ours, is passed over."""


class Place(NamedTuple):
    """The declaration that has this line, if it also has this name or none is given."""

    line: int
    name: str = ""

    def is_in(self, command: Command, last_line: int) -> bool:
        declared = command.declaration and command.declaration.name
        return command.line <= self.line <= last_line and (
            not declared or f".{declared}".endswith(f".{self.name}") or not self.name
        )


class Target(NamedTuple):
    root: Path
    line: int | None = None
    name: str = ""

    @classmethod
    def read(cls, given: Path) -> "Target":
        """A file or a folder goes first, whatever it is called."""
        if given.exists():
            return cls(given)
        if found := _WITH_PLACE.fullmatch(str(given)):
            return cls(Path(found[1]), int(found[2]) if found[2] else None, found[3] or "")
        is_name = NAME.fullmatch(str(given)) and not is_lean_file(given)
        # Elsewhere it is a mistyped folder, for which nobody wants all below the current one searched.
        is_among_lean_files = is_name and (project_around(Path()) or any(Path().glob("*.lean")))
        return cls(Path(), name=str(given)) if is_among_lean_files else cls(given)

    @property
    def is_place(self) -> bool:
        return self.line is not None or bool(self.name)

    def places_in(self, paths: Iterable[Path]) -> Iterator[tuple[Path, Place]]:
        """`paths` are the files below its root. A name is only guessed at here, and Lean knows its namespace."""
        if self.line is not None:
            if not self.root.is_file():
                raise HierPeftError(f"{self.root}:{self.line}: a line needs a file, and this is a folder.")
            yield self.root, Place(self.line)
            return
        last = re.escape(self.name.rpartition(".")[2])
        declares = re.compile(rf"\b(?:theorem|lemma|def|abbrev|instance)\s+(?:\S+\.)?{last}(?![\w'!?]|\.[^{{])")
        for path in paths:
            text = read_text(path) if path == self.root else path.read_text("utf-8", "replace")
            for found in declares.finditer(mask_code(text) if declares.search(text) else ""):
                yield path, Place(text.count("\n", 0, found.start()) + 1, self.name)
