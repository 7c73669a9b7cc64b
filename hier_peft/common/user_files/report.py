"""The account of what became of every row."""

from dataclasses import dataclass, field

from hier_peft.common.terminal import printable

BAD_ROW = "bad row"
OTHER_SPLIT = "another split"
TOO_LONG = "too long"
NO_PROOF = "statement with no proof"
NESTED = "step of a nested `by`, which has no proof so far"
_SHOWN_BAD_ROWS = 10


class BadRow(Exception):
    """A row that cannot be read. It says why; whoever knows the file and the row adds them."""


class LeftOut(BadRow):
    """A part of a row that is as it should be, but has nothing to train on. It is counted under this reason."""


@dataclass
class Report:
    source: str = ""
    layouts: list[str] = field(default_factory=list)
    rows: int = 0
    examples: int = 0
    """Those that were kept, the truncated ones among them."""
    truncated: int = 0
    left_out: dict[str, int] = field(default_factory=dict)
    """How many rows or steps were left out, by reason."""
    bad_rows: list[str] = field(default_factory=list)
    """The place and fault of the first ten that were skipped."""
    notes: list[str] = field(default_factory=list)
    unused_columns: list[str] = field(default_factory=list)
    held_out_rows: int = 0
    """Those of held-out or benchmark theorems."""
    splits: list[str] = field(default_factory=list)
    """Those that a column names."""
    prompt_formats: list[str | None] = field(default_factory=list)
    """Those that the prompts are in, once they are tokenized. None stands for prompts that no format would write."""

    def leave_out(self, reason: str) -> None:
        self.left_out[reason] = self.left_out.get(reason, 0) + 1

    def drop_example(self, reason: str) -> None:
        """For one that was already counted."""
        self.examples -= 1
        self.leave_out(reason)

    def skip_bad_row(self, description: str) -> None:
        self.leave_out(BAD_ROW)
        if len(self.bad_rows) < _SHOWN_BAD_ROWS:
            self.bad_rows.append(description)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def __str__(self) -> str:
        lines = [f"{self.source}: {self.examples:,} examples from {self.rows:,} rows"]
        if self.layouts:
            lines.append(f"layout: {'; '.join(self.layouts)}")
        if self.unused_columns:
            lines.append(f"columns not used: {', '.join(self.unused_columns)}")
        if self.left_out:
            lines.append("left out: " + ", ".join(f"{count:,} ({reason})" for reason, count in self.left_out.items()))
        if self.truncated:
            lines.append(f"truncated: {self.truncated:,} (the prompt was shortened, the target is whole)")
        if self.held_out_rows:
            lines.append(f"of held-out or benchmark theorems: {self.held_out_rows:,} rows")
        lines += [f"skipped: {description}" for description in self.bad_rows]
        lines += [f"note: {note}" for note in self.notes]
        return printable("\n  ".join(lines))
