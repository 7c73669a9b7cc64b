"""The `hier-peft` command. Each subcommand is the function `command` of one module here."""

import importlib
import sys

import typer

from hier_peft.errors import HierPeftError
from hier_peft.terminal import as_command

COMMANDS = (
    *("demo", "tag", "inspect", "install-lean", "extract", "train", "merge"),
    *("prove", "fill", "serve", "install-tactic", "compare", "analyze", "study"),
)


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    settings = {"token_normalize_func": lambda name: name.replace("_", "-")}
    app = typer.Typer(
        no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, context_settings=settings
    )
    app.callback(help="Teach a decoder's attention the structure of a proof state.")(lambda: None)
    for name in names:
        module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
        app.command(name, context_settings=getattr(module, "SETTINGS", {}))(as_command()(module.command))
    return app


def _refuse_second_input(argv: list[str]) -> None:
    """These look as if they took several, and the last would take the others' place."""
    flags = [word.partition("=")[0] for word in argv]
    for flag in ("--theorems", "--tactics", "--data"):
        if flags.count(flag) > 1:
            raise HierPeftError(f"{flag} takes one source, and was given {flags.count(flag)} times.")


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    with as_command():
        _refuse_second_input(argv)
    build_app((argv[0],) if argv and argv[0] in COMMANDS else COMMANDS)(argv, prog_name="hier-peft")
