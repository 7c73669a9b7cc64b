import json

import pytest

from hier_peft import HierarchyConfig, HierPeftError
from tests.launching import run_python

FORMAT_1 = """{"format_version": 1, "weight": 0.2, "num_layers": 16, "schedule": "uniform", "tagger": "lean-paper",
"merge_levels": ["case", "type", "instance"], "prompt_format": "⊢ {state}\\n{tactic}"}"""


def test_layer_weights():
    assert HierarchyConfig().layer_weights() == [0.75, 0.5, 0.25]
    assert HierarchyConfig(num_layers=2, schedule="uniform").layer_weights() == [1, 1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_format_1_opens_and_is_what_is_written(tmp_path, encoding):
    (tmp_path / "hierarchy_config.json").write_text(FORMAT_1, encoding=encoding)
    config = HierarchyConfig.from_pretrained(tmp_path)
    assert config == HierarchyConfig(
        0.2, 16, "uniform", "lean-paper", ("case", "type", "instance"), "⊢ {state}\n{tactic}"
    )
    config.save_pretrained(tmp_path / "again")
    assert json.loads((tmp_path / "again" / "hierarchy_config.json").read_bytes()) == json.loads(FORMAT_1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weight": -1}, "0 or more"),
        ({"weight": float("nan")}, "finite"),
        ({"weight": float("inf")}, "finite"),
        ({"weight": "0.1"}, "number"),
        ({"num_layers": 0}, "1 or more"),
        ({"num_layers": 1}, 'regularizes nothing.*schedule="uniform"'),
        ({"schedule": "cosine"}, "linear, uniform"),
        ({"tagger": 3}, r"tag\(text\)"),
        ({"merge_levels": ["goals"]}, "merge_levels"),
        ({"wieght": 1}, "Unknown setting wieght"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(HierPeftError, match=message):
        HierarchyConfig().updated(**settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "has no hierarchy_config.json"),
        ("{", "line 1"),
        ("[]", "format_version"),
        ('{"format_version": 4}', "upgrade"),
    ],
)
def test_bad_files_are_named(tmp_path, text, message):
    if text:
        (tmp_path / "hierarchy_config.json").write_text(text)
    with pytest.raises(HierPeftError, match=message) as raised:
        HierarchyConfig.from_pretrained(tmp_path)
    assert str(tmp_path) in str(raised.value)


def test_tagging_and_the_settings_import_no_torch():
    code = "import sys, hier_peft as h; h.get_tagger('lean').tag('⊢ p'); h.HierarchyConfig(); print(*sys.modules)"
    assert "torch" not in run_python("-c", code, fresh=True).split()
