import doctest
import re
import subprocess
import sys

import pytest

from hier_peft import HierPeftError, Level, Span, get_tagger, register_tagger
from hier_peft.taggers import registry
from hier_peft.taggers.registry import tagger_name
from tests.conftest import ROOT
from tests.taggers.labelled import assert_tagged


class Fixed:
    def __init__(self, spans=((0, 1, 0), (1, 3, 4))):
        self.spans = spans

    def tag(self, text):
        return self.spans


@pytest.fixture(autouse=True)
def _empty_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


def test_a_tagger_is_passed_directly_or_by_its_registered_name():
    tagger = Fixed()
    assert get_tagger(tagger).tag("abc") == [Span(0, 1, Level.CONTEXT), Span(1, 3, Level.GOAL)]
    register_tagger("mine", tagger)
    assert_tagged("§xa§gbc", "mine")
    assert tagger_name(tagger) == tagger_name(get_tagger("mine", ["case", "type"])) == "mine"
    assert tagger_name(get_tagger("lean-paper")) == "lean-paper"


def test_a_saved_class_name_is_never_imported():
    name = tagger_name(Fixed())
    assert name.endswith("test_registry.Fixed")
    with pytest.raises(HierPeftError, match=re.escape(f"register_tagger('{name}'")):
        get_tagger(name)


def test_an_installed_package_offers_a_tagger(tmp_path, monkeypatch):
    (tmp_path / "agda_levels.py").write_text("class Agda:\n    def tag(self, text): return [(0, len(text), 1)]\n")
    metadata = tmp_path / "agda_levels-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: agda-levels\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "[hier_peft.taggers]\nagda = agda_levels:Agda\ngone = agda_levels:Gone\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert_tagged("§cabc", "agda")
    with pytest.raises(HierPeftError, match="cannot be loaded"):
        get_tagger("gone")


def test_the_example_in_the_docs_works():
    example = re.search(r"## Your own tagger.*?```python\n(.*?)```", (ROOT / "docs/taggers.md").read_text(), re.S)
    exec(example[1], {})
    assert_tagged("§ix : Nat\n§gGoal: x ≡ x\nrefl", "agda")


@pytest.mark.parametrize(
    ("spans", "fault"),
    [
        (None, "not a list of spans"),
        ([], "stopped at character 0"),
        ([(0, 2, 0)], "stopped at character 2"),
        ([(0, 1, 0), (2, 3, 0)], "span 2:3 where one from 1"),
        ([(0, 2, 0), (1, 3, 0)], "span 1:3 where one from 2"),
        ([(0, 4, 0)], "span 0:4"),
        ([(0, 3, 5)], "level from 0 to 4"),
        ([(0, 3.0, 1)], "not a Span"),
        ([(0, 3)], "not a Span"),
    ],
)
def test_wrong_spans_are_refused(spans, fault):
    with pytest.raises(HierPeftError, match=f"Fixed .*{fault}"):
        get_tagger(Fixed(spans)).tag("abc")


def test_merged_levels():
    three_levels = get_tagger("lean", ("case", "type", "instance"))
    assert_tagged("§x[GOAL]§icase a\nn : ℕ\nα : Type\n§g⊢ p\n\n§icase b\n§g⊢ q", three_levels)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: get_tagger("lena"), "there are lean, lean-paper, coq"),
        (lambda: get_tagger(len), "a method tag"),
        (lambda: get_tagger("lean", ["case", "goal"]), "neighbours"),
        (lambda: get_tagger("lean", ["case"]), "two or more"),
        (lambda: get_tagger("lean", ["case", "types"]), "'types'"),
        (lambda: register_tagger("lean", Fixed()), "built-in"),
        (lambda: register_tagger("", Fixed()), "not empty"),
    ],
)
def test_wrong_settings_are_refused(call, message):
    with pytest.raises(HierPeftError, match=message):
        call()


def test_tagging_and_prompts_import_no_heavy_library():
    code = (
        "import sys, hier_peft.taggers, hier_peft.data.prompts.formats, hier_peft.cli.tag, hier_peft.cli.inspect\n"
        "assert not {'torch', 'transformers', 'datasets', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


def test_the_example_in_the_docs():
    failed, attempted = doctest.testfile(str(ROOT / "docs/taggers.md"), module_relative=False, encoding="utf-8")
    assert attempted
    assert not failed
