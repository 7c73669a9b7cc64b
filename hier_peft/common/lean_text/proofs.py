"""Putting a search's steps together as a person writes a proof."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from hier_peft.common.lean_text.brackets import BRACKET, OPENING
from hier_peft.common.lean_text.syntax import COMMENT, mask

_ARM = re.compile(r"(?<==>)\s*\?_")


def one_for_all(proofs: Sequence[Sequence[str]]) -> list[str]:
    """One proof for a hole that has several goals, from a proof of each."""
    distinct = list(dict.fromkeys(map(tuple, proofs)))
    if len(distinct) == 1:
        return list(distinct[0])
    arms = ("\n| " + "\n".join([*proof, "done"]).replace("\n", "\n  ") for proof in distinct)
    return ["first" + "".join(arms)]


def structured(tactics: Sequence[str], goals_before: Sequence[int]) -> list[str]:
    """Where a step leaves several goals, the proof of each goes into its arm or after a bullet.

    This takes each step to act on the first goal alone, so the result must be checked.
    """
    counts = [*goals_before, 0]
    steps = iter((tactic, counts[at + 1] - counts[at] + 1) for at, tactic in enumerate(tactics))

    def proof_of_one_goal() -> list[str]:
        lines = []
        for tactic, left in steps:
            arms = len(_ARM.findall(mask(tactic)))
            if left == 1 != arms:
                lines.append(tactic)
                continue
            proofs = [proof_of_one_goal() for _ in range(left)]
            if left == arms > 0:
                return [*lines, _with_arms(tactic, proofs)]
            return [*lines, tactic, *("· " + "\n".join(proof).replace("\n", "\n  ") for proof in proofs)]
        return lines

    return proof_of_one_goal()


def _with_arms(tactic: str, proofs: list[list[str]]) -> str:
    pieces, done = [], 0
    for arm, proof in zip(_ARM.finditer(mask(tactic)), proofs, strict=True):
        before, text = tactic[done : arm.start()], "\n".join(proof)
        # Each arm starts a line, or the proof of the one before would run into it.
        if (bar := next(outside_brackets(before, r"\s+\| "), None)) is not None and before.count("=>") == 1:
            before = f"{before[:bar]}\n{before[bar:].lstrip()}"
        line = before.rpartition("\n")[2]
        indent = " " * (len(line) - len(line.lstrip()) + 2)
        pieces += [before, f"\n{textwrap.indent(text, indent)}" if "\n" in text else f" {text}"]
        done = arm.end()
    return "".join(pieces) + tactic[done:]


def outside_brackets(text: str, pattern: str, depth: int = 0) -> Iterator[int]:
    """Where the pattern stands inside exactly so many brackets, and in no string or comment."""
    now = 0
    for found in re.finditer(f"{BRACKET.pattern}|(?P<wanted>{pattern})", mask(text)):
        if found["wanted"] is None:
            now += 1 if found[0] in OPENING else -1
        elif now == depth:
            yield found.start()


def wrapped(line: str, column: int, width: int) -> str:
    """A line that starts in `column`, broken after commas in brackets and after `<;>` so that it fits."""
    if column + len(line) <= width or COMMENT in mask(line):
        return line
    ends = sorted(
        [*(at + 1 for at in outside_brackets(line, ", ", 1)), *(at + 3 for at in outside_brackets(line, "<;> "))]
    )
    indent = " " * (len(line) - len(line.lstrip(" ·")) + 2)
    lines, start = [""], 0
    for end in [*ends, len(line)]:
        piece, start = line[start:end], end
        if lines[-1] and column + len(lines[-1]) + len(piece) > width:
            lines.append(indent + piece.lstrip())
        else:
            lines[-1] += piece
    return "\n".join(lines)
