"""A Lean file as it is on disk, and what edits make of it. No byte outside an edit changes, not even a line end."""

import codecs
import itertools
import operator
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import read_text
from hier_peft.lean.toolchain.projects import project_around

_CONTEXT_LINES = 3
LINE = re.compile(rb"[^\n]*\n|[^\n]+")


class Edit(NamedTuple):
    """`text` takes the place of the bytes from `start` to `stop`, of which the first is in `line`."""

    line: int
    start: int
    stop: int
    text: str


def as_lean_reads(content: bytes) -> str:
    return content.decode("utf-8-sig").replace("\r\n", "\n")


def diff_root(files: list[Path]) -> Path:
    """`git apply` takes no path that leaves the folder it runs in."""
    paths = [file.resolve() for file in files]
    if all(path.is_relative_to(Path.cwd()) for path in paths):
        return Path.cwd()
    common = Path(os.path.commonpath([path.parent for path in paths]))
    return project_around(common) or common


class LeanText:
    def __init__(self, path: Path) -> None:
        read_text(path)  # It names the cause if the file is too large, or not UTF-8.
        self.path, self.content = path, path.read_bytes()
        self.text = as_lean_reads(self.content)
        """What edits refer to."""

    def require_unchanged(self) -> None:
        with suppress(OSError):
            if self.path.read_bytes() == self.content:
                return
        raise HierPeftError(f"{self.path} has changed during the search, and is left alone. Run this again.")

    def edited(self, edits: Sequence[Edit]) -> bytes:
        old, new = self._lines(edits)
        return b"".join(new.get(number, line) for number, line in enumerate(old))

    def diff(self, edits: Sequence[Edit], name: str) -> str:
        """In the unified format. The changed lines are known; `difflib` would search for them in quadratic time."""
        old, new = self._lines(edits)
        shown = {near for at in new for near in range(max(at - _CONTEXT_LINES, 0), at + _CONTEXT_LINES + 1)}
        numbers = sorted(shown.intersection(range(len(old))))
        hunks, added = [], 0
        for _, run in itertools.groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
            lines = [number for _, number in run]
            more = sum(len(LINE.findall(new[number])) - 1 for number in lines if number in new)
            hunks.append(b"@@ -%d,%d +%d,%d @@\n" % (lines[0] + 1, len(lines), lines[0] + 1 + added, len(lines) + more))
            for _, group in itertools.groupby(lines, key=new.__contains__):
                alike = list(group)
                hunks += _changed(b"".join(old[at] for at in alike), b"".join(new.get(at, old[at]) for at in alike))
            added += more
        end = "\t\n" if " " in name else "\n"
        return f"--- a/{name}{end}+++ b/{name}{end}{b''.join(hunks).decode()}" if new else ""

    def _lines(self, edits: Sequence[Edit]) -> tuple[list[bytes], dict[int, bytes]]:
        """The lines with their ends, and by its number what each edited one becomes."""
        old, data = LINE.findall(self.content), self.text.encode()
        new: dict[int, bytes] = {}
        for edit in sorted(edits, reverse=True):
            number = edit.line - 1
            last = min(number + data.count(b"\n", edit.start, edit.stop), len(old) - 1)
            head = new.get(number, old[number])[: _offset(old, data, number, edit.start)]
            tail = new.get(last, old[last])[_offset(old, data, last, edit.stop) :]
            ended = old[number] if old[number].endswith(b"\n") else old[number - 1]
            text = edit.text.replace("\n", "\r\n") if ended.endswith(b"\r\n") else edit.text
            new |= dict.fromkeys(range(number, last + 1), b"") | {number: head + text.encode() + tail}
        return old, new


def _offset(lines: list[bytes], data: bytes, number: int, position: int) -> int:
    """Where a position of the text that Lean reads is in its line of the file."""
    has_mark = number == 0 and lines[0].startswith(codecs.BOM_UTF8)
    return position - data.rfind(b"\n", 0, position) - 1 + len(codecs.BOM_UTF8) * has_mark


def _changed(old: bytes, new: bytes) -> Iterator[bytes]:
    """An edit may start at the end of a line that it leaves as it is, or stop at the start of one."""
    before, after = LINE.findall(old), LINE.findall(new)
    first = _shared_start(before, after)
    last = _shared_start(before[first:][::-1], after[first:][::-1])
    for mark, lines in (
        (b" ", before[:first]),
        (b"-", before[first : len(before) - last]),
        (b"+", after[first : len(after) - last]),
        (b" ", before[len(before) - last :]),
    ):
        yield from _marked(mark, b"".join(lines))


def _shared_start(first: list[bytes], second: list[bytes]) -> int:
    return sum(1 for _ in itertools.takewhile(bool, map(operator.eq, first, second)))


def _marked(mark: bytes, text: bytes) -> Iterator[bytes]:
    for line in LINE.findall(text):
        yield mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")
