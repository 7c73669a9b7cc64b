"""The text of a goal's context: entries, the most useful first. An entry is a line with its indented lines."""

import re
from collections.abc import Callable, Iterable

MAX_CHARACTERS = 1500
"""Of the context that we retrieve. Training and search must agree on it, so it is no setting."""
MAX_ENTRY_CHARACTERS = 400

_ENTRY_BREAK = re.compile(r"\n(?=\S)")
_STEP = re.compile(r"^proof of (?:an example|(.+?)): ⊢ ", re.MULTILINE)


def as_entry(text: str) -> str:
    return _ENTRY_BREAK.sub("\n  ", re.sub(r"\n\s*\n", "\n", text.strip()))


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 2].rstrip()} …"


def step_entry(theorem: str, conclusion: str, tactic: str) -> str:
    """It names its theorem, so that it can be taken out if that is held out later."""
    heading = f"proof of {theorem or 'an example'}: ⊢ {_cut(conclusion, MAX_ENTRY_CHARACTERS // 2)}"
    return as_entry(f"{heading}\n{tactic}".replace("\n", "\n  "))


def within_size(entries: Iterable[str]) -> str:
    kept, room = [], MAX_CHARACTERS + 1
    for entry in (_cut(entry, MAX_ENTRY_CHARACTERS) for entry in entries):
        if len(entry) < room:
            kept.append(entry)
            room -= len(entry) + 1
    return "\n".join(kept)


def entry_ends(text: str) -> list[int]:
    """Where the text can be cut, from nothing to all of it."""
    return [0, *(found.start() for found in _ENTRY_BREAK.finditer(text)), len(text)]


def proofs_shown(text: str) -> list[str]:
    """The theorems that have a step in it. An `example` is the empty name."""
    return list(dict.fromkeys(_STEP.findall(text)))


def without_proofs(text: str, is_withheld: Callable[[str], bool]) -> str:
    """An `example` cannot be told from one that is withheld, so its steps go too."""
    entries = ((entry, _STEP.match(entry)) for entry in _ENTRY_BREAK.split(text))
    return "\n".join(entry for entry, step in entries if not step or (step[1] and not is_withheld(step[1])))
