"""The text of what Lean has found in a source. Lean counts positions in bytes."""

from typing import Any


def column_of(data: bytes, position: int) -> int:
    return len(data[data.rfind(b"\n", 0, position) + 1 : position].decode())


def past_comment(data: bytes, position: int) -> int:
    """The end of the line, if only a comment follows the position there; otherwise the position."""
    rest_of_line = data[position:].partition(b"\n")[0]
    return position + len(rest_of_line) if rest_of_line.lstrip().startswith(b"--") else position


def step_text(data: bytes, step: dict[str, Any]) -> str:
    """A tactic as it would stand on its own: its `lead`, then its `range` with `?_` for each of its `holes`."""
    start, stop = step["range"]
    text, position = step["lead"], start
    for hole_start, hole_stop in step["holes"]:
        before = data[position:hole_start].decode()
        # After a comment, the hole has to stay on its own line.
        text += (before if "--" in before else before.rstrip() + " ") + "?_"
        position = hole_stop
    return _move_to_margin(text + data[position:stop].decode(), column_of(data, start), len(step["lead"]))


def _move_to_margin(tactic: str, column: int, lead: int) -> str:
    """Shift the later lines of a tactic that began in `column` as far left as its first line has gone."""
    first, *later = (line.rstrip(" ") for line in tactic.split("\n"))
    least = min((len(line) - len(line.lstrip(" ")) for line in later if line), default=column)
    # Lines left of the tactic's start, as after `:= by simp [`, must still read as its continuation.
    shift, margin = (column, " " * lead) if least >= column else (least, " " * (lead + 2))
    return "\n".join([first, *(margin + line[shift:] if line else "" for line in later)])
