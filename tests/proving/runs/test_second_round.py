"""The steps that `prove` finds are those that `extract` would give, and those of held-out theorems are marked."""

import json
from pathlib import Path

import pytest

import hier_peft
from hier_peft.common.user_files.report import Report
from hier_peft.data import read_examples
from hier_peft.proving.tactics.fixed_list import FixedTactics
from hier_peft.training.run import Run
from tests.data.samples import write_rows

pytestmark = pytest.mark.lean
EARLIER = "open Nat\ntheorem earlier : 1 = 1 := by rfl\n"
STATEMENT = "theorem t (p q : Prop) : p ∧ q → q ∧ p := by"
TACTICS = ["intro h", "constructor", "exact h.2", "exact h.1"]


def steps(source):
    return [(step, step.context) for step in read_examples(source) if step.theorem != "earlier"]


@pytest.mark.parametrize("strategy", ["best-first", "whole-proof"])
def test_found_steps_are_those_of_the_proof_and_of_no_earlier_theorem(tmp_path, strategy):
    (tmp_path / "Mine.lean").write_text(f"{EARLIER}{STATEMENT} sorry\ntheorem u : False := sorry\n")
    answers = FixedTactics(TACTICS if strategy == "best-first" else ["intro h\nconstructor\n· exact h.2\n· exact h.1"])
    options = {"model": answers, "strategy": strategy, "k": 4, "workers": 1, "decoding": "beam"}
    run = hier_peft.prove_all(tmp_path / "Mine.lean", tmp_path / "run", **options)
    found = tmp_path / "run" / "found_steps.jsonl"
    written = found.read_bytes()
    extracted = hier_peft.extract(tmp_path / "run" / "proofs", output=tmp_path / "extracted.jsonl", context=False)
    assert steps(run) == steps(extracted)
    assert [json.loads(line)["tactic"] for line in written.splitlines()] == TACTICS
    assert b"held_out" not in written

    # A kill between a proof's steps and its row must neither lose them nor leave them twice.
    (tmp_path / "run" / "results.jsonl").write_text("")
    found.write_bytes(written + written[:30])
    hier_peft.prove_all(tmp_path / "Mine.lean", tmp_path / "run", **options)
    assert found.read_bytes() == written


def test_training_leaves_out_the_found_steps_of_a_benchmark(tmp_path, tiny_base):
    rows = [{"name": split, "formal_statement": STATEMENT, "split": split} for split in ("train", "test")]
    run = hier_peft.prove_all(write_rows(tmp_path / "rows.jsonl", rows), tmp_path / "run", tactics=TACTICS, workers=1)
    marks = [json.loads(line) for line in Path(run, "found_steps.jsonl").read_text().splitlines()]
    assert {(row["theorem"], row.get("held_out")) for row in marks} == {("train", None), ("test", True)}
    list(read_examples(run, report=(report := Report())))
    assert report.unused_columns == []
    flags = {"model": str(tiny_base), "train_data": str(run.output), "output": str(tmp_path / "next"), "use_cpu": True}
    assert set(Run("lora", flags | {"eval_fraction": 0}).corpus.train["theorem"]) == {"train"}
