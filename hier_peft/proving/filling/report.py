"""What `fill` has done, in lines for a person or a coding agent."""

import shlex

from hier_peft.proving.filling.filler import HoleResult, Status
from hier_peft.proving.filling.job import FillOutcome
from hier_peft.proving.filling.report_lines import first_line, on_one_line, shown, usage_lines, values_in

_TITLES = {
    Status.FALSE: "False, so no proof exists",
    Status.RESTS_ON_SORRY: "Filled, but resting on a hole that is still open",
    Status.OPEN: "Still open",
    Status.DATA: "Left, since they stand for data and not for a proof",
}


def describe(outcome: FillOutcome, is_verbose: bool) -> list[str]:
    """One line for each hole that is not proved, and its state only if that is progress."""
    proved = outcome.count(Status.PROVED)
    lines = [f"Proved {proved:,} of {len(outcome.holes) - outcome.count(Status.DATA):,} holes."]
    for status, title in _TITLES.items():
        if count := outcome.count(status):
            lines.append(f"{title} ({count:,}):")
        for hole in (hole for hole in outcome.holes if hole.status == status):
            lines.append(f"  {hole.file}:{hole.line}:{hole.column} in {hole.declaration}{_cause(hole)}")
            lines += _details(hole) if is_verbose else _progress(hole)
    if outcome.broken:
        lines.append(f"These have an error, which is no hole ({len(outcome.broken):,}):")
        lines += [f"  {file}:{line} in {name}: {first_line(said)}" for file, line, name, said in outcome.broken]
        files = shlex.join(dict.fromkeys(error.file for error in outcome.broken))
        lines.append(f"To mend broken proofs, run: hier-peft repair {files}")
    return lines + usage_lines(outcome.usage)


def _cause(hole: HoleResult) -> str:
    if hole.counterexample:
        return f": it fails{values_in(hole.counterexample)}" if hole.counterexample.values else ""
    if hole.rests_on:
        return f": it rests on {', '.join(hole.rests_on):.200}"
    if hole.needs_compiler:
        return ": `bv_decide` proves it, but trusts the compiler. Add --trust-compiler to have that written"
    return f": {on_one_line(str(hole.reason), 400)}" if hole.status == Status.OPEN else ""


def _progress(hole: HoleResult) -> list[str]:
    if not (hole.closest and hole.closest["is_progress"]) or hole.needs_compiler:
        return []
    return [
        f"    After `{on_one_line('; '.join(hole.closest['tactics']))}`, this is left:",
        *shown(hole.closest["state"]),
    ]


def _details(hole: HoleResult) -> list[str]:
    if hole.counterexample:
        return shown(hole.counterexample.goal)
    if hole.status != Status.OPEN or not hole.goals:
        return []
    lines = [*shown(hole.goals[0]), *_progress(hole)]
    if hole.tried:
        lines.append(f"    Tried: {', '.join(f'{count:,} from {name}' for name, count in hole.tried.items())}")
    if hole.lemmas:
        lines += ["    Likely lemmas:", *shown("\n".join(hole.lemmas))]
    return lines
