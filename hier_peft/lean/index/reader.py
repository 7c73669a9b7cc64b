"""Having Lean go through a text for its outline."""

from pathlib import Path

from hier_peft.lean.client import Lean
from hier_peft.lean.index.outline import Outline, outline_of
from hier_peft.lean.source import Command, Source
from hier_peft.lean.steps import RECORDING_OPTIONS, Recorded, record_last
from hier_peft.lean.toolchain.modules import Options, module_of

# No build has vouched for a row, so the kernel checks it. It is elaborated as a search would pose it.
_ROW_OPTIONS: Options = RECORDING_OPTIONS | {"debug.skipKernelTC": False}


class Reader:
    """On one Lean process, which elaborates again only what a text does not share with the one before it."""

    source: Source

    def __init__(self, lean: Lean, is_outlining: bool = True) -> None:
        self.lean, self._is_outlining = lean, is_outlining
        self._outlines: list[Outline] = []
        """One for each command that has been read."""
        self._opened: Path | bool = False
        """The file that is open, or whether a row is."""

    def open_file(self, path: Path, text: str, label: str) -> Source:
        """`text` is all of a project's file, or its start. Messages call it `label`."""
        if not self._goes_on_with(path, text, len(text.encode()) + 1):
            module = module_of(self.lean.toolchain, path).with_options(RECORDING_OPTIONS)
            self.source = self.lean.open_text(text, label, module, is_trusted=True)
        self._opened = path
        return self.source

    def open_row(self, text: str, label: str, statement_end: int) -> Source:
        """The theorem whose statement ends at that byte is read again, even if the row before had it too."""
        if not self._goes_on_with(True, text, statement_end):
            module = self.lean.module_for_row(text).with_options(_ROW_OPTIONS)
            self.source = self.lean.open_text(text, label, module, self.lean.trust_remote_code)
        self._opened = True
        return self.source

    def read_next(self) -> Recorded:
        recorded = record_last(self.source, self._is_outlining)
        self._outlines.append(outline_of(self.source, recorded))
        return recorded

    def read_rest(self) -> Outline:
        while not self.source.commands[-1].is_end:
            self.read_next()
        return self.outline()

    def outline(self, before: Command | None = None) -> Outline:
        """Of the commands that have been read."""
        return Outline.joined(self._outlines[: self.source.commands.index(before) if before else None])

    def close(self) -> None:
        """Free the open text. The process runs on."""
        if self._opened:
            self.source.close()
        self._opened = False

    def _goes_on_with(self, opened: Path | bool, text: str, limit: int) -> bool:
        earlier, self._opened = self._opened, False
        if earlier and self.source.worker is self.lean.worker():
            if earlier == opened and self.source.change_text(text, limit):
                del self._outlines[len(self.source.commands) - 1 :]
                return True
            self.source.close()
        self._outlines = []
        return False
