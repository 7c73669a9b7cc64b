"""For a row that fits no layout: the `--columns` that would make it fit the nearest."""

import shlex
from collections.abc import Iterable
from difflib import SequenceMatcher

from hier_peft.common.lean_text.statements import is_statement
from hier_peft.data.layouts import COLUMNS_BY_ROLE, Fields, fold
from hier_peft.taggers.guess import prover_of

_MAX_COLUMNS, _MAX_CHARACTERS = 100, 5000


def suggested_columns(fields: Fields, layouts: Iterable[tuple[str, ...]]) -> str:
    """Each of `layouts` is the roles that it needs. Columns are judged by their names and by what they hold."""
    taken, layouts = set(fields.column_of.values()), list(layouts)
    free = [(name, value) for name, value in fields.row.items() if name not in taken and isinstance(value, str | list)]
    best: tuple[float, dict[str, str]] = 0.0, dict.fromkeys(layouts[0], "COLUMN")
    for roles in layouts:
        total, chosen = 0.0, dict[str, str]()
        for role in roles:
            if role in fields.column_of:
                total += 2
                continue
            fits = [
                (_fit(role, name, value), name) for name, value in free[:_MAX_COLUMNS] if name not in chosen.values()
            ]
            score, chosen[role] = max(fits, key=lambda fit: fit[0], default=(0.0, "COLUMN"))
            total += score
        if total > best[0]:
            best = total, chosen
    return "--columns " + shlex.quote(",".join(f"{role}={column}" for role, column in best[1].items()))


def _fit(role: str, column: str, value: object) -> float:
    likeness = max(SequenceMatcher(None, fold(column)[:100], fold(known)).ratio() for known in COLUMNS_BY_ROLE[role])
    text = str(value)[:_MAX_CHARACTERS]
    if (role == "state" and prover_of(text)) or (role == "statement" and is_statement(text)):
        return likeness + 2  # What a column holds counts for more than any likeness of its name.
    return likeness
