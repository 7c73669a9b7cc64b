"""`hier-peft study`"""

import json
import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from hier_peft.errors import HierPeftError


class Split(StrEnum):
    validation = "validation"
    test = "test"


class Stage(StrEnum):
    train = "train"
    evaluate = "evaluate"
    search = "search"


def command(
    settings: Annotated[Path, typer.Argument(help="The study's YAML file, such as studies/cpu.yaml.")],
    output: Annotated[Path, typer.Option(help="The study's folder.")],
    split: Annotated[
        Split, typer.Option(help="What to measure on. Turn to test once the settings are fixed.")
    ] = Split.validation,
    arm: Annotated[list[str] | None, typer.Option(help="Run only this arm's parts. May be repeated.")] = None,
    stage: Annotated[list[Stage] | None, typer.Option(help="Run only this stage. May be repeated.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the settings and list the parts.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Train with and without the loss over several seeds, evaluate, search and report. Run it again to resume."""
    from hier_peft.study.parts import run_parts
    from hier_peft.study.plan import Plan
    from hier_peft.study.report import as_markdown
    from hier_peft.study.settings import FIXED_LIST, read_study
    from hier_peft.study.statistics import summarize

    study = read_study(settings)
    if unknown := [name for name in arm or () if name not in (*study.arms, FIXED_LIST)]:
        raise HierPeftError(f"{settings} has no arm {unknown[0]!r}, only {', '.join(study.arms)}.")
    plan = Plan(study, output, split.value)
    chosen, everything = plan.parts(arm, [choice.value for choice in stage or ()]), plan.parts()
    if dry_run:
        for part in chosen:
            part.require_same_settings()
            print(f"{'done ' if part.is_done else 'to do'}  {part.title}")
        return

    def announce(title: str, folder: Path) -> None:
        done = sum(part.is_done for part in everything)
        print(
            f"{time.strftime('%H:%M')} [{done}/{len(everything)} done] {title}, in {folder}",
            file=sys.stderr,
            flush=True,
        )

    try:
        run_parts(chosen, announce)
        if left := [part for part in everything if not part.is_done]:
            print(
                f"{len(left)} of {len(everything)} parts are left, to another copy of this command or a later one. "
                "Whichever finishes the last part writes the report.",
                file=sys.stderr,
            )
            return
        for part in everything:
            part.require_same_settings()
        summary = summarize(plan)
        report = output / f"report-{split.value}.md"
        report.write_text(as_markdown(summary), encoding="utf-8")
        report.with_suffix(".json").write_text(json.dumps(summary, indent=2) + "\n")
    except OSError as error:
        raise HierPeftError(f"The study in {output} cannot go on: {error}.") from error
    print(json.dumps(summary) if as_json else as_markdown(summary))
    print(f"The report is in {report}, and as JSON beside it.", file=sys.stderr)
