"""One class gives a job its keywords, its flags, its help and its checks."""

import inspect
import subprocess
import sys
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Annotated, Literal

import pytest
import typer
from typer.testing import CliRunner

from hier_peft import HierPeftError
from hier_peft.cli import COMMANDS
from hier_peft.cli.options import flags
from hier_peft.common.settings import Count, Option, Settings, job
from hier_peft.proving.search.settings import SearchSettings
from tests.conftest import ROOT


@dataclass(frozen=True, kw_only=True)
class Shared(Settings):
    how_often: Annotated[Count | None, Option("The number of greetings.")] = None


@dataclass(frozen=True)
class GreetSettings(Shared):
    name: Annotated[str, Option("Whom to greet.", is_argument=True)]
    _: KW_ONLY
    tone: Annotated[Literal["warm", "cold"] | None, Option("How.")] = None


@job(GreetSettings)
def greet(settings: GreetSettings) -> dict:
    """Greets.

    Returns:
        The settings.
    """
    return asdict(settings)


def test_the_function_and_the_command_take_the_same():
    app, results = typer.Typer(), []
    app.command()(flags(GreetSettings)(lambda **keywords: results.append(greet(**keywords))))
    CliRunner().invoke(app, ["you", "--how-often", "2", "--tone", "warm"], catch_exceptions=False)
    assert results == [greet("you", how_often=2, tone="warm")] == [{"name": "you", "how_often": 2, "tone": "warm"}]
    assert list(inspect.signature(greet).parameters) == ["name", "how_often", "tone"]
    assert "how_often: The number of greetings." in inspect.getdoc(greet).partition("Returns:")[0]
    assert "The number of greetings." in CliRunner().invoke(app, ["--help"]).output


@pytest.mark.parametrize(("name", "value"), [("how_often", 0), ("how_often", 1.5), ("tone", "loud"), ("hue", 1)])
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(HierPeftError, match=rf"^(Unknown setting )?{name}\b"):
        greet("you", **{name: value})


def test_a_field_that_is_declared_again_keeps_its_limits():
    with pytest.raises(HierPeftError, match="top_p"):
        SearchSettings(decoding="sample", top_p=1.5)


def test_help_and_version_import_nothing_heavy():
    lines = [["--help"], ["--version"], *([name, "--help"] for name in COMMANDS if name != "train")]
    code = f"""
import sys
from hier_peft.cli import main
for line in {lines}:
    try:
        main(line)
    except SystemExit as ending:
        assert ending.code == 0, line
    assert not {{"numpy", "scipy", "torch"}} & sys.modules.keys(), line
"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert ran.returncode == 0, ran.stderr[-300:]
