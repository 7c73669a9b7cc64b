"""The `hier-peft` command. Each subcommand is the function `command` of one module here."""

import ast
import importlib
import sys
from pathlib import Path
from typing import Annotated

import typer

from hier_peft import __version__
from hier_peft.common.errors import HierPeftError
from hier_peft.common.terminal import as_command

COMMANDS = (
    *("demo", "tag", "inspect", "install-lean", "extract", "train", "merge"),
    *("prove", "check", "fill", "repair", "mcp", "serve", "install-tactic"),
    *("compare", "compare-sources", "analyze", "study"),
)


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    """With no `names`, the commands are only listed, which imports nothing of theirs."""
    settings = {"token_normalize_func": lambda name: name.replace("_", "-")}
    app = typer.Typer(
        no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, context_settings=settings
    )
    app.callback()(_top_level)
    for name in names:
        module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
        app.command(name, context_settings=getattr(module, "SETTINGS", {}))(as_command()(module.command))
    if not names:
        for name in COMMANDS:
            app.command(name, help=_help_of(name))(lambda: None)
    return app


def _help_of(name: str) -> str | None:
    nodes = ast.parse(Path(__file__).with_name(f"{name.replace('-', '_')}.py").read_bytes()).body
    (command,) = (node for node in nodes if isinstance(node, ast.FunctionDef) and node.name == "command")
    return ast.get_docstring(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"hier-peft {__version__}")
        raise typer.Exit


def _top_level(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Teach a decoder's attention the structure of a proof state."""


def _refuse_second_input(argv: list[str]) -> None:
    """These look as if they took several, and the last would take the others' place."""
    flags = [word.partition("=")[0] for word in argv]
    for flag in ("--theorems", "--tactics", "--data"):
        if flags.count(flag) > 1:
            raise HierPeftError(f"{flag} takes one source, and was given {flags.count(flag)} times.")


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    words = [word for word in argv if not word.startswith("-")]
    with as_command():
        _refuse_second_input(argv)
        app = build_app(tuple(name for name in words[:1] if name in COMMANDS))
    app(argv, prog_name="hier-peft")
