"""A command's flags, made from its job's settings."""

import inspect
from collections.abc import Callable
from dataclasses import MISSING, Field
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from hier_peft.common.settings import Option, Settings, options_of, plain

Command = Callable[..., None]

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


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
        name = field.name.replace("_", "-")
        can_be_off = field.default is True or kind == bool | None
        names = (f"--{name}/--no-{name}" if can_be_off else f"--{name}", *option.aliases)
        flag = typer.Option(
            *names, help=option.help, metavar=option.metavar, rich_help_panel=option.panel, callback=option.from_flag
        )
    default = inspect.Parameter.empty if field.default is MISSING else field.default
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, flag]
    )
