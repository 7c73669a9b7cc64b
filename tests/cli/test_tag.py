import json
import re

import pytest
from typer.testing import CliRunner

from hier_peft.cli import build_app
from tests.conftest import ROOT

STATE = "n : ℕ\nα : Type\n⊢ p"


def tag(*arguments, **settings):
    return CliRunner().invoke(build_app(("tag",)), ["tag", *arguments], **settings)


def test_the_example_in_the_docs():
    state, shown = re.search(r"\$ hier-peft tag '(.*)'\n([^`]*)", (ROOT / "docs/taggers.md").read_text()).groups()
    assert tag(state).stdout.startswith(shown)


def test_a_text_a_file_and_standard_input_are_alike(tmp_path):
    (tmp_path / "my state.txt").write_text(STATE + "\n", encoding="utf-8-sig", newline="\r\n")
    assert tag(STATE).stdout == tag(str(tmp_path / "my state.txt")).stdout == tag(input=STATE).stdout
    assert "type     * α : Type" in tag(STATE).stdout


def test_json_with_merged_levels():
    assert json.loads(tag(STATE, "--json").stdout)["has_limited_pair"]
    merged = json.loads(tag(STATE, "--json", "--merge-levels", "case,type,instance").stdout)
    assert not merged["has_limited_pair"]
    assert merged["spans"][0] == {"start": 0, "end": 15, "level": "instance", "text": "n : ℕ\nα : Type\n"}


def test_colour_comes_from_levels_and_never_from_the_text():
    shown = tag("h : [bold]a[/x] :smile: \x1b[2J\n⊢ p", env={"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": None})
    assert "\x1b[33minstance   h : [bold]a[/x] :smile: \\x1b[2J\x1b[0m" in shown.stdout


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("1 goal\n  n : nat\n  " + "=" * 28 + "\n  n = n", "--tagger coq"),
        ("proof (prove)\ngoal (1 subgoal):\n 1. P", "--tagger isabelle"),
        ("just words", "No proof state was found"),
        ("n : ℕ\n⊢ p", "nothing to act on"),
    ],
)
def test_hints(text, hint):
    assert hint in tag(text, "--tagger", "lean").stdout


@pytest.mark.parametrize(
    ("arguments", "given", "message"),
    [
        (["missing.txt"], b"", "missing.txt cannot be read"),
        ([], b" ", "no text"),
        ([], b"\xff", "not UTF-8"),
        ([], b"a" * 1_000_001, "The limit is 1,000,000"),
    ],
    ids=["missing", "empty", "binary", "huge"],
)
def test_bad_input(arguments, given, message):
    result = tag(*arguments, input=given)
    assert (result.exit_code, message in result.stderr) == (2, True)
