"""`hier_peft.run_study`: many runs, and their report."""

import time
from pathlib import Path

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import as_path, write_record, write_whole, writing
from hier_peft.common.settings import job
from hier_peft.common.terminal import note
from hier_peft.study.options import Names, StudyOptions
from hier_peft.study.parts import run_parts
from hier_peft.study.plan import STAGES, Plan
from hier_peft.study.report import as_markdown
from hier_peft.study.settings import TEST, UNTRAINED, VALIDATION, read_study
from hier_peft.study.statistics import StudyReport, summarize


@job(StudyOptions)
def run_study(options: StudyOptions) -> StudyReport:
    """Train with and without the flow loss over several seeds; evaluate, search and report. The same call resumes.

    Returns:
        The report, which is also written to `output`. After a dry run, or while parts are left, it has only the key
        `parts`, with the `title` of each chosen part and whether it is `done`.

    Example:
        >>> differences = hier_peft.run_study("studies/cpu.yaml", output="runs/study")["differences"]
    """
    study, folder = read_study(as_path(options.settings), options.changes), as_path(options.output)
    split, dry_run = options.split, options.dry_run
    arms, stages = _as_list(options.arm), _as_list(options.stage)
    choices = {
        "arm": (arms, [*study.arms, *UNTRAINED]),
        "stage": (stages, STAGES),
        "split": ([split], (VALIDATION, TEST)),
    }
    for kind, (names, known) in choices.items():
        if unknown := [name for name in names if name not in known]:
            raise HierPeftError(f"{options.settings} has no {kind} {unknown[0]!r}, only {', '.join(known)}.")
    plan = Plan(study, folder, split)
    chosen, everything = plan.parts(arms, stages), plan.parts()

    def announce(title: str, place: Path) -> None:
        done = sum(part.is_done for part in everything)
        note(f"{time.strftime('%H:%M')} [{done}/{len(everything)} done] {title}, in {place}")

    if not dry_run:
        with writing(folder):
            run_parts(chosen, announce)
    left = sum(not part.is_done for part in everything)
    for part in chosen if dry_run or left else everything:
        part.require_same_settings()
    if left and not dry_run:
        note(
            f"{left} of {len(everything)} parts are left, to another copy of this command or a later one. "
            "Whichever finishes the last part writes the report."
        )
    if dry_run or left:
        return {"parts": [{"title": part.title, "done": part.is_done} for part in chosen]}
    summary, report = summarize(plan), folder / f"report-{split}.md"
    write_whole(report, as_markdown(summary))
    write_record(report.with_suffix(".json"), summary)
    note(f"The report is in {report}, and as JSON beside it.")
    return summary


def _as_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
