"""Lean steps from the rows of LeanTree, each of which holds the proofs of one file as trees of goals."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from hier_peft.common.user_files.report import BadRow, LeftOut
from hier_peft.data.layouts import Fields, as_text
from hier_peft.data.prompts.examples import Example

_NOT_TRACED = "theorem or proof that LeanTree could not trace"
_MISSHAPEN = (KeyError, TypeError, AttributeError)


def steps_in_trees(fields: Fields) -> Iterator[Example | BadRow]:
    for number, theorem in enumerate(fields.items("proof_trees"), 1):
        try:
            # One with no name needs one all the same, so that its steps stay in one split.
            yield from list(_steps_of(theorem, f"{fields.row.get('path', '')}#{number}"))
        except BadRow as fault:
            yield BadRow(f"theorem {number}: {fault}")
        except _MISSHAPEN as fault:
            lack = f": {fault} is missing" if isinstance(fault, KeyError) else ""
            yield BadRow(f"theorem {number} does not have the shape of LeanTree's{lack}")


def _steps_of(theorem: Mapping[str, Any], place: str) -> Iterator[Example | BadRow]:
    """A theorem, a block or a tree may be an `error` instead."""
    if theorem.get("error") is not None:
        yield LeftOut(_NOT_TRACED)
        return
    name = as_text(theorem.get("name") or place, "its name")
    if not theorem["by_blocks"]:
        yield LeftOut("theorem with no tactics")
    for block in theorem["by_blocks"]:
        if block.get("error") is not None or block["tree"].get("error") is not None:
            yield LeftOut(_NOT_TRACED)
            continue
        for node in block["tree"]["nodes"]:
            if node.get("tactic") is None:
                yield LeftOut("goal with no tactic")
            elif tactic := as_text(node["tactic"]["tactic_string"], "a tactic").strip():
                yield Example("step", "\n\n".join(map(_printed, node["state"]["goals"])), tactic, name)
            else:
                raise BadRow("a tactic is empty")


def _printed(goal: Mapping[str, Any]) -> str:
    """As Lean prints it in a search, where neighbours of one type share a line."""
    entries = [] if goal.get("tag") in (None, "", "[anonymous]") else [f"case {goal['tag']}"]
    for (kind, value), alike in groupby(goal["hypotheses"], lambda local: (local["type"], local.get("value"))):
        names = " ".join(local["user_name"] for local in alike)
        entries.append(f"{names} : {as_text(kind, 'a type').strip()}" + (f" := {value}" if value else ""))
    entries.append(f"⊢ {as_text(goal['type'], 'a goal').strip()}")
    # A line that is not indented would begin another entry.
    return as_text("\n".join(entry.replace("\n", "\n  ") for entry in entries), "a goal")
