"""What `fill` and `repair` both end with: changes to files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hier_peft.proving.filling.patch import Edit, LeanText
from hier_peft.proving.tactics.chat import Usage


@dataclass(kw_only=True)
class FileChanges:
    diff: str = ""
    root: Path = Path()
    """The folder in which `git apply` takes the diff."""
    written: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """One for each file that could not be got through or written, and for each search that the machine cut short."""
    usage: Usage | None = None
    """What this run asked of a chat model."""
    contents: dict[LeanText, bytes] = field(default_factory=dict, repr=False)
    """What the diff makes of each file."""

    def add(self, text: LeanText, edits: list[Edit], is_written: bool) -> None:
        self.diff += text.diff(edits, text.path.resolve().relative_to(self.root).as_posix())
        self.contents[text] = text.edited(edits)
        if is_written:
            self.written.append(str(text.path))

    def to_dict(self) -> dict[str, Any]:
        return {
            "diff": self.diff,
            "root": str(self.root),
            "written": self.written,
            "errors": self.errors,
            "usage": self.usage and vars(self.usage),
        }
