"""The rows of a JSON file of any size, each parsed by the standard library.

`json.load` and `datasets` hold a whole array in memory, and ijson refuses the `NaN` that Python writes.
"""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_CHUNK = 2**18
_LONGEST_WORD = len("-Infinity")


class RowTooLarge(Exception):
    pass


def json_rows(text: IO[str], max_row_size: int) -> Iterator[Any]:
    """The items of each array, and each value that stands outside one. Raises `ValueError` or `RowTooLarge`."""
    window = _Window(text, max_row_size)
    while mark := window.peek():
        if mark != "[":
            yield window.value()
            continue
        window.position += 1
        while window.peek() != "]":
            yield window.value()
            if (mark := window.peek()) not in (",", "]"):
                raise ValueError("expected a comma" if mark else "the file ends inside its array")
            if mark == ",":
                window.position += 1
        window.position += 1


class _Window:
    """The part of the text that has been read and not yet parsed."""

    def __init__(self, text: IO[str], max_row_size: int) -> None:
        self._text, self._max_row_size = text, max_row_size
        self._decoder, self._buffer, self.position = json.JSONDecoder(), "", 0

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            space = _SPACE.match(self._buffer, self.position)
            self.position = space.end() if space else self.position
            if self.position < len(self._buffer) or not self._read_more():
                return self._buffer[self.position : self.position + 1]

    def value(self) -> Any:
        while True:
            try:
                value, self.position = self._decoder.raw_decode(self._buffer, self.position)
                return value
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or error.pos >= len(self._buffer) - _LONGEST_WORD
                if may_be_cut and len(self._buffer) - self.position > self._max_row_size:
                    raise RowTooLarge from None
                if not (may_be_cut and self._read_more()):
                    raise ValueError(f"{error.msg}: {error.doc[error.pos : error.pos + 40]!r}") from None

    def _read_more(self) -> bool:
        # Growing reads keep a huge row linear, since it is parsed again after each.
        unparsed = self._buffer[self.position :]
        chunk = self._text.read(max(_CHUNK, len(unparsed) // 2))
        self._buffer, self.position = unparsed + chunk, 0
        return bool(chunk)
