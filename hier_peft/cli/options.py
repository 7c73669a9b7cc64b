"""A command's flags, made from its job's settings."""

import inspect
from collections.abc import Callable
from dataclasses import MISSING, Field
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from hier_peft.settings import Option, Settings, options_of, plain

Command = Callable[..., None]

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Tagger = Annotated[str, typer.Option(help="auto, lean, lean-paper, coq (or rocq), isabelle, or an installed tagger.")]
MergeLevels = Annotated[list[str] | None, typer.Option(help="Levels to treat as one, such as case,type,instance.")]
Split = Annotated[str | None, typer.Option(help="The data's split, if it has several: train, val or test.")]
Columns = Annotated[list[str] | None, typer.Option(help="Your columns by role, as in ROLE=COLUMN,ROLE=COLUMN.")]
Header = Annotated[
    str | None,
    typer.Option(
        help="Lean text to put before each row's statement, in place of its own header.",
        callback=lambda text: text and text.replace("\\n", "\n"),  # A shell passes `\n` on as two characters.
    ),
]
SkipBadRows = Annotated[bool, typer.Option("--skip-bad-rows", help="Count unreadable rows and go on.")]
MaxLength = Annotated[int, typer.Option(min=2, help="The most tokens in an example.")]
TrustRemoteCode = Annotated[bool, typer.Option("--trust-remote-code", help="Run code from the model's repository.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Lean processes. Default: one a core, 8 at most.")]
MemoryLimit = Annotated[int, typer.Option(min=1, help="Megabytes for each Lean process.")]
Report = Annotated[
    Path | None, typer.Option("--report", "--output", metavar="FILE.html", help="Also write a self-contained page.")
]
Plots = Annotated[Path | None, typer.Option(metavar="DIR", help="Also write each figure as a file.")]
PlotFormat = Annotated[str, typer.Option(metavar="png|svg", help="For --plots.")]


def keywords(flags: dict[str, Any]) -> dict[str, Any]:
    """A command's `locals()` as its function's keywords: all but those that say how to print the result."""
    return {name: value for name, value in flags.items() if name not in ("as_json", "markdown")}


def flags(settings: type[Settings]) -> Callable[[Command], Command]:
    """Give a command a flag for each field, in place of its `**keywords`."""

    def decorate(command: Command) -> Command:
        own = [one for one in inspect.signature(command).parameters.values() if one.kind != one.VAR_KEYWORD]
        parameters = [_parameter(field, option) for field, _, option in options_of(settings)]
        parameters += [one.replace(kind=one.KEYWORD_ONLY) for one in own]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return command

    return decorate


def _parameter(field: Field[Any], option: Option) -> inspect.Parameter:
    kind = option.flag_type or plain(field.type)
    if any(get_origin(part) is Literal for part in (kind, *get_args(kind))):
        kind = str  # The settings check the choice.
    if option.is_argument:
        flag = typer.Argument(help=option.help, metavar=option.metavar)
    else:
        names = (f"--{field.name.replace('_', '-')}", *option.aliases)
        flag = typer.Option(
            *names, help=option.help, metavar=option.metavar, rich_help_panel=option.panel, callback=option.from_flag
        )
    default = inspect.Parameter.empty if field.default is MISSING else field.default
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, flag]
    )
