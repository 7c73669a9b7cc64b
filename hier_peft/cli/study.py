"""`hier-peft study`"""

import json
from pathlib import Path
from typing import Annotated

import typer

import hier_peft
from hier_peft.cli import options


def command(
    settings: Annotated[Path, typer.Argument(help="The study's YAML file, such as studies/cpu.yaml.")],
    output: Annotated[Path, typer.Option(help="The study's folder.")],
    split: Annotated[
        str, typer.Option(metavar="validation|test", help="What to measure on. Turn to test once settings are fixed.")
    ] = "validation",
    arm: Annotated[list[str] | None, typer.Option(help="Run only this arm's parts. May be repeated.")] = None,
    stage: Annotated[
        list[str] | None, typer.Option(metavar="train|evaluate|search", help="Run only this stage. May be repeated.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the settings and list the parts.")] = False,
    as_json: options.Json = False,
) -> None:
    """Train with and without the loss over several seeds, evaluate, search and report. Run it again to resume."""
    summary = hier_peft.run_study(**options.keywords(locals()))
    from hier_peft.study.report import as_markdown

    if dry_run:
        print(*(f"{'done ' if part['done'] else 'to do'}  {part['title']}" for part in summary["parts"]), sep="\n")
    elif "parts" not in summary:
        print(json.dumps(summary) if as_json else as_markdown(summary))
