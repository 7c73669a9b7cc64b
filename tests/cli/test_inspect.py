import json
import re

import pytest
from transformers import ByT5Tokenizer
from typer.testing import CliRunner

from hier_peft import inspect_data
from hier_peft.cli import build_app
from hier_peft.data import inspection
from tests.data.samples import FALLING, LONG_ROWS, write_rows


@pytest.fixture
def bytes_tokenizer(tmp_path):
    ByT5Tokenizer().save_pretrained(tmp_path / "bytes")
    return str(tmp_path / "bytes")


def run(path, *flags):
    return CliRunner().invoke(build_app(("inspect",)), ["inspect", str(path), *flags], catch_exceptions=False).stdout


def test_json_is_what_the_function_returns(tmp_path, bytes_tokenizer):
    path = write_rows(tmp_path / "rows.jsonl", [{}] + [{"a": FALLING["state"], "b": "simp"}] * 3)
    options = {"columns": "state=a,tactic=b", "merge_levels": "type,instance", "prompt_format": "ntp", "limit": 2}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    facts = json.loads(run(path, "--json", "--tokenizer", bytes_tokenizer, "--skip-bad-rows", *flags))
    assert facts == inspect_data(path, bytes_tokenizer, skip_bad_rows=True, **options)
    assert (facts["examples"], facts["left_out"]) == (2, {"bad row": 1})


def test_the_report_shows_bad_rows_the_cost_of_shortening_and_the_verdict(tmp_path, bytes_tokenizer, monkeypatch):
    monkeypatch.setattr(inspection, "DEFAULT_TOKENIZER", bytes_tokenizer)
    path = write_rows(tmp_path / "rows.jsonl", [{}, *LONG_ROWS])
    shown = " ".join(run(path, "--max-length", "45", "--skip-bad-rows").split())
    assert re.search(r"3 examples from 5 rows.*line 1.* 3 examples .* 1 \(33\.3%\)", shown)
    assert shown.endswith(inspect_data(path, max_length=45, skip_bad_rows=True)["verdict"])
