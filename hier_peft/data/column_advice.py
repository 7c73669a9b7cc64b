"""For a row that fits no layout: the `--columns` that would make it fit the nearest."""

import re
import shlex
from collections.abc import Iterable
from difflib import SequenceMatcher

from hier_peft.common.lean_text.statements import is_statement
from hier_peft.data.layouts import COLUMNS_BY_ROLE, Fields, fold
from hier_peft.taggers.guess import prover_of

_MAX_COLUMNS, _MAX_CHARACTERS = 100, 5000
_ABOUT_A_PROOF = re.compile(r"(?:\S*/\S*|\S+\.(?:lean|v|thy)\b\S*|[\d.:,]+|[0-9a-f]{7,})\Z|(?:import|open) ")
"""A path, a URL, a place in a file, a number, a commit or a header. Data sets keep such things beside their proofs."""


def suggested_columns(fields: Fields, layouts: Iterable[tuple[str, ...]]) -> str:
    """Each of `layouts` is the roles that it needs. Columns are judged by their names and by what they hold.

    Of two layouts that fit alike, the earlier is taken.
    """
    taken, layouts = set(fields.column_of.values()), list(layouts)
    free = [(name, value) for name, value in fields.row.items() if name not in taken and _may_be_text_to_learn(value)]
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


def _may_be_text_to_learn(value: object) -> bool:
    if isinstance(value, list):
        return not value or isinstance(value[0], dict) or _may_be_text_to_learn(value[0])
    if not isinstance(value, str):
        return False
    return not _ABOUT_A_PROOF.match(text := value[:_MAX_CHARACTERS].strip()) or is_statement(text)


def _fit(role: str, column: str, value: object) -> float:
    likeness = max(SequenceMatcher(None, fold(column)[:100], fold(known)).ratio() for known in COLUMNS_BY_ROLE[role])
    text = str(value)[:_MAX_CHARACTERS]
    if (role == "state" and prover_of(text)) or (role == "statement" and is_statement(text)):
        return likeness + 2  # What a column holds counts for more than any likeness of its name.
    return likeness
