import re
import shlex

import pytest
import typer

from hier_peft.cli import build_app
from hier_peft.training.arguments import parse_settings
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"(?ms)^(`{3,}).*?^\1$", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def commands():
    for page in PAGES:
        text = page.read_text().replace("\\\n", " ")
        for line in re.findall(r"(?m)^(?:\$ |\w+=\w+ |time )?((?:hier-peft |python recipes/).*)", text):
            line = re.sub(r"^python recipes/(\w+)\.py", r"hier-peft train \1", line.partition(" > ")[0])
            yield [word for word in shlex.split(line, comments=True)[1:] if word != "FLAGS"]


def test_every_command_takes_the_flags_that_the_manual_gives_it():
    known, shown = typer.main.get_command(build_app()).commands, list(commands())
    assert {name for name, *_ in shown} >= known.keys() - {"demo"}
    for name, *words in shown:
        if name == "train":
            parse_settings(words[0], words[1:])
        else:
            known[name].make_context(name, [word.replace("_", "-") if word[:2] == "--" else word for word in words])


@pytest.mark.lean
def test_the_examples_of_the_judge_print_what_they_show(capsys):
    pages = (ROOT / "docs/reward.md").read_text() + (ROOT / "README.md").read_text()
    examples = re.findall(r"(?ms)^```python\n(.*?)^```$", pages)
    shown = []
    for example in (example for example in examples if "LeanReward" in example and "trl" not in example):
        exec(example, names := {})
        names.get("lean", names.get("reward")).close()
        shown += re.findall(r"(?m)print\(.*\)  # (.*)", example)
    assert len(shown) == 4
    assert set(shown) <= set(capsys.readouterr().out.splitlines())
