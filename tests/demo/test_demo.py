"""The demo's data, and the command on a tiny model. `tests/test_package.py` runs it from a wheel."""

import gzip
import json
import os
import signal
from collections import Counter
from functools import partial
from unittest import mock

import pytest

from hier_peft.cli import main
from hier_peft.common.errors import HierPeftError, require_counts
from hier_peft.data import read_examples
from hier_peft.demo.drills import THEOREMS, write_drills
from hier_peft.demo.settings import DRILLS
from hier_peft.demo.side_by_side import run_side_by_side
from hier_peft.lean import Lean, find_toolchain
from hier_peft.lean.extraction.lean_files import extract_file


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


def test_json_on_a_users_data(tmp_path, tiny_base, steps_file, capsys, monkeypatch):
    monkeypatch.setattr("hier_peft.demo.job.run_side_by_side", lambda arms: [arm() for arm in arms.values()])
    monkeypatch.setattr("hier_peft.demo.arm.transformers", mock.Mock())  # It would silence this process for good.

    def demo(data):
        flags = ("--model", tiny_base, "--output", tmp_path, "--data", data, "--steps", 20, "--weight", 300, "--json")
        with pytest.raises(SystemExit) as ending:
            main(["demo", *map(str, flags)])
        return ending.value.code, *capsys.readouterr()

    status, output, messages = demo(steps_file)
    assert status == 0, messages
    facts = json.loads(output)
    for side in ("baseline", "hierarchy"):
        assert list(facts[side]) == ["lm_loss", "accuracy", "flow_loss", "unseen_steps", "seconds"]
    assert facts["weight"] == 300
    assert 0 < facts["hierarchy"]["flow_loss"] < facts["baseline"]["flow_loss"]
    status, _, messages = demo("gone.jsonl")
    assert (status, "gone.jsonl does not exist" in messages) == (2, True)


@pytest.mark.parametrize(
    ("arm", "error", "message"),
    [
        (partial(require_counts, steps=0), HierPeftError, "^steps must be"),
        (partial(int, "a bug"), RuntimeError, "(?s)Traceback.*a bug"),
        (partial(os._exit, 3), HierPeftError, "'failing' ended with status 3"),
    ],
)
def test_an_arm_that_fails_ends_the_other_and_says_why(arm, error, message):
    with pytest.raises(error, match=message):
        run_side_by_side({"endless": signal.pause, "failing": arm})
