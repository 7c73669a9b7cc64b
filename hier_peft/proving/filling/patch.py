"""A Lean file as it is on disk, and what edits make of it. No byte outside an edit changes, not even a line end."""

import codecs
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import read_text
from hier_peft.proving.filling.layout import Edit

_CONTEXT_LINES = 3
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


def as_lean_reads(content: bytes) -> str:
    return content.decode("utf-8-sig").replace("\r\n", "\n")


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
            more = sum(len(_LINE.findall(new[number])) - 1 for number in lines if number in new)
            hunks.append(b"@@ -%d,%d +%d,%d @@\n" % (lines[0] + 1, len(lines), lines[0] + 1 + added, len(lines) + more))
            for is_edited, group in itertools.groupby(lines, key=new.__contains__):
                alike = list(group)
                hunks += _marked(b"-" if is_edited else b" ", b"".join(old[number] for number in alike))
                hunks += _marked(b"+", b"".join(new.get(number, b"") for number in alike))
            added += more
        end = "\t\n" if " " in name else "\n"
        return f"--- a/{name}{end}+++ b/{name}{end}{b''.join(hunks).decode()}" if new else ""

    def _lines(self, edits: Sequence[Edit]) -> tuple[list[bytes], dict[int, bytes]]:
        """The lines with their ends, and by its number what each edited one becomes."""
        old, data = _LINE.findall(self.content), self.text.encode()
        new: dict[int, bytes] = {}
        for edit in sorted(edits, reverse=True):
            number = edit.line - 1
            line = new.get(number, old[number])
            has_mark = number == 0 and line.startswith(codecs.BOM_UTF8)
            shift = len(codecs.BOM_UTF8) * has_mark - data.rfind(b"\n", 0, edit.start) - 1
            ended = old[number] if old[number].endswith(b"\n") else old[number - 1]
            text = edit.text.replace("\n", "\r\n") if ended.endswith(b"\r\n") else edit.text
            new[number] = line[: edit.start + shift] + text.encode() + line[edit.stop + shift :]
        return old, new


def _marked(mark: bytes, text: bytes) -> Iterator[bytes]:
    for line in _LINE.findall(text):
        yield mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")
