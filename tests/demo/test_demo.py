"""The demo's data, and the command on a tiny model. `tests/test_package.py` runs it from a wheel."""

import gzip
import json
from collections import Counter

import pytest

from hier_peft.cli import main
from hier_peft.data import read_examples
from hier_peft.demo.drills import THEOREMS, write_drills
from hier_peft.demo.settings import DRILLS
from hier_peft.extraction.lean_files import extract_file
from hier_peft.lean import Lean, find_toolchain


@pytest.mark.lean
def test_the_shipped_drills_are_what_the_script_and_lean_give(tmp_path):
    (tmp_path / "Drills.lean").write_text(write_drills(), encoding="utf-8")
    fresh = extract_file(tmp_path / "Drills.lean", "Drills.lean", Lean(find_toolchain()))
    shipped = [json.loads(line) for line in gzip.decompress(DRILLS.read_bytes()).splitlines()]
    assert (fresh.steps, fresh.errors, fresh.skipped) == (shipped, [], {})


def test_drills_differ_have_several_goals_and_one_right_tactic():
    steps = list(read_examples(DRILLS))
    assert len({step.context.declaration.split(" ", 2)[2] for step in steps}) == THEOREMS
    assert sum(step.text.count("⊢") > 1 for step in steps) > len(steps) / 2
    assert len({(step.text, step.target) for step in steps}) == len({step.text for step in steps})
    tactics = Counter(step.target.split()[0] for step in steps)
    assert set(tactics) == {"constructor", "exact", "intro", "left", "omega", "right", "rintro", "trivial"}


@pytest.fixture
def demo(tmp_path, tiny_base, capfd):
    def run(*flags, status=0):
        with pytest.raises(SystemExit) as ending:
            main(["demo", "--model", str(tiny_base), "--output", str(tmp_path), *map(str, flags)])
        output, messages = capfd.readouterr()
        assert ending.value.code == status, messages
        return messages if status else output

    return run


@pytest.mark.ranks
def test_json_on_a_users_data(demo, steps_file):
    facts = json.loads(demo("--data", steps_file, "--steps", 20, "--weight", 300, "--json"))
    for side in ("baseline", "hierarchy"):
        assert list(facts[side]) == ["lm_loss", "accuracy", "flow_loss", "unseen_steps", "seconds"]
    assert facts["weight"] == 300
    assert 0 < facts["hierarchy"]["flow_loss"] < facts["baseline"]["flow_loss"]


@pytest.mark.ranks
def test_an_error_in_a_run_ends_the_demo_with_its_message(demo):
    assert "error: gone.jsonl does not exist" in demo("--data", "gone.jsonl", status=2)
