"""What `repair` has done, in lines for a reviewer or a coding agent."""

import difflib

from hier_peft.proving.filling.report_lines import first_line, shown, usage_lines, values_in
from hier_peft.proving.repairing.job import RepairOutcome
from hier_peft.proving.repairing.results import Broken, RepairStatus

_TITLES = {
    RepairStatus.MENDED: "Mended",
    RepairStatus.FALSE: "False, so no proof exists",
    RepairStatus.OPEN: "Still broken",
    RepairStatus.NOT_A_PROOF: "Errors that are not in a proof",
}


def _changed_lines(broken: Broken) -> list[str]:
    lines = difflib.unified_diff(broken.old.split("\n"), (broken.new or broken.old).split("\n"), n=0, lineterm="")
    return shown("\n".join(line for line in list(lines)[2:] if not line.startswith("@@")))


def _account(broken: Broken) -> list[str]:
    first = broken.errors[0]
    lines = [f"  {broken.file}:{first.line}:{first.column} in {broken.declaration}: {first_line(first.message)}"]
    if broken.is_mended:
        resting = f" It rests on {', '.join(broken.rests_on):.200}." if broken.rests_on else ""
        return [*lines, f"    Change: {'; '.join(broken.changes):.300}.{resting}", *_changed_lines(broken)]
    if broken.counterexample:
        return [*lines, f"    It fails{values_in(broken.counterexample)}:", *shown(broken.counterexample.goal)]
    if broken.changes:
        lines += [
            f"    Not written, since it is not enough: {'; '.join(broken.changes):.300}.",
            *_changed_lines(broken),
        ]
    if broken.step:
        said = f": {first_line(broken.step_error or '')}" if broken.changes else ""
        lines += [f"    Nothing mends `{first_line(broken.step)}`{said}", *shown(broken.goal or "no goals")]
    elif broken.reason:
        lines.append(f"    Left, since {first_line(broken.reason)}.")
    return lines


def describe(outcome: RepairOutcome) -> list[str]:
    lines = []
    for status, title in _TITLES.items():
        if count := outcome.count(status):
            lines.append(f"{title} ({count:,}):")
            lines += [line for broken in outcome.broken if broken.status == status for line in _account(broken)]
    if outcome.hidden:
        lines.append(f"Not looked at, since they import a file that does not compile: {', '.join(outcome.hidden)}")
    if proofs := len(outcome.broken) - outcome.count(RepairStatus.NOT_A_PROOF):
        lines.append(f"Mended {outcome.count(RepairStatus.MENDED):,} of {proofs:,} broken proofs.")
    elif outcome.is_complete:
        lines.append("No errors were found.")
    return lines + usage_lines(outcome.usage)
