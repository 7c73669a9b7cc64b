"""`hier-peft tag`: show a text's levels."""

import json
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from hier_peft.common.errors import HierPeftError
from hier_peft.common.levels import AUTO, Level, Span
from hier_peft.common.terminal import console, note, printable
from hier_peft.taggers.guess import likelier_tagger, narrowed, prover_of
from hier_peft.taggers.registry import MERGE_LEVELS_HELP, TAGGER_HELP, get_tagger
from hier_peft.taggers.tokens import has_limited_pair

MAX_CHARACTERS = 1_000_000
LEVEL_COLOURS = {
    Level.CONTEXT: "bright_black",
    Level.CASE: "magenta",
    Level.TYPE: "cyan",
    Level.INSTANCE: "yellow",
    Level.GOAL: "green",
}


def command(
    state: Annotated[str, typer.Argument(help="A state or prompt, or a file or URL. Default: standard input.")] = "-",
    tagger: Annotated[str, typer.Option(help=TAGGER_HELP)] = AUTO,
    merge_levels: Annotated[list[str] | None, typer.Option(help=MERGE_LEVELS_HELP)] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,  # `options` is slow to import.
) -> None:
    """Show the level of each part of a proof state."""
    chosen = get_tagger(tagger, merge_levels or ())
    text = _read(state)
    tagger = narrowed(tagger, [prover_of(text)])
    spans = list(chosen.tag(text))
    is_limited = has_limited_pair(span.level for span in spans)
    if as_json:
        parts = [{"start": a, "end": b, "level": level.name.lower(), "text": text[a:b]} for a, b, level in spans]
        print(json.dumps({"version": 1, "tagger": tagger, "has_limited_pair": is_limited, "spans": parts}))
        return
    _show(text, spans)
    if other := likelier_tagger(text, tagger):
        print(f"\nThis looks like a state for --tagger {other}.")
    elif all(span.level is Level.CONTEXT for span in spans):
        print("\nNo proof state was found, so all of the text is context.")
    elif is_limited:
        print("\n* follows a higher level: the flow loss penalises its attention to that.")
    else:
        print("\nThe levels never fall, so the flow loss has nothing to act on here.")


def _read(state: str) -> str:
    if "://" in state and len(state.split()) == 1:
        from hier_peft.common.user_files.download import local_copy  # Its HTTP client is slow to import.

        state = local_copy(state)
    is_one_word = len(state) < 250 and len(state.split()) == 1 and "⊢" not in state
    try:
        if state == "-":
            if sys.stdin.isatty():
                note("Paste a proof state, then press Ctrl-D.")
            data = sys.stdin.buffer.read(4 * MAX_CHARACTERS + 1)
        elif is_one_word or (len(state.encode(errors="replace")) < 250 and Path(state).is_file()):
            with Path(state).open("rb") as file:
                data = file.read(4 * MAX_CHARACTERS + 1)
        else:
            # A shell passes `\n` on as two characters. Lean's own `\` has a space behind it.
            data = (state if "\n" in state else state.replace("\\n", "\n")).encode(errors="surrogateescape")
        text = data.decode("utf-8-sig") if len(data) <= 4 * MAX_CHARACTERS else None
    except OSError as error:
        raise HierPeftError(f"{printable(state)} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise HierPeftError(f"The text is not UTF-8 (byte {error.start}). Save it as UTF-8.") from error
    if text is None or len(text) > MAX_CHARACTERS:
        raise HierPeftError(f"The limit is {MAX_CHARACTERS:,} characters. For a data set, use: hier-peft inspect")
    if not text.strip():
        raise HierPeftError("There is no text to tag. Give a proof state, a file, or standard input.")
    return text


def _show(text: str, spans: list[Span]) -> None:
    """A row for each line of each span, under its level's name, so that colour adds to the output and is not needed."""
    screen = console()
    highest = Level.CONTEXT
    for start, end, level in spans:
        highest = max(highest, level)
        label = f"{level.name.lower():<8} {'*' if level < highest else ' '} "
        line_so_far = text[max(start - 200, 0) : start].rpartition("\n")[2]
        shown = ((line_so_far if line_so_far.isspace() else "") + text[start:end]).rstrip()
        lines = re.split(r"\r\n?|\n", shown)
        rows = "\n".join(label + printable(line.rstrip()) if line.strip() else "" for line in lines)
        screen.print(rows, style=LEVEL_COLOURS[level], soft_wrap=True)
