import json

import pytest
from transformers import ByT5Tokenizer
from typer.testing import CliRunner

from hier_peft.cli import build_app
from hier_peft.data import inspection
from tests.data.samples import write_rows
from tests.taggers import toy_tokenizers

RISING = {"state": "α : Type\n⊢ p", "tactic": "simp"}
FALLING = {"state": "n : N\nα : Type\n⊢ p", "tactic": "simp"}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command on rows or a path. Its default tokenizer is one of bytes, whose counts are plain to see."""
    ByT5Tokenizer().save_pretrained(tmp_path / "bytes")
    monkeypatch.setattr(inspection, "DEFAULT_TOKENIZER", str(tmp_path / "bytes"))

    def run(data, *options):
        path = write_rows(tmp_path / "rows.jsonl", data) if isinstance(data, list) else data
        result = CliRunner().invoke(build_app(("inspect",)), ["inspect", str(path), *options], catch_exceptions=False)
        return json.loads(result.stdout) if "--json" in options else " ".join(result.stdout.split())

    return run


def test_counts(run):
    facts = run([RISING, FALLING, RISING | {"tactic": "sorry"}], "--json")
    assert (facts["examples"], facts["limited_examples"], facts["left_out"]) == (2, 1, {"sorry": 1})
    assert facts["tokens_per_level"] == {"context": 12, "case": 0, "type": 20, "instance": 6, "goal": 42}
    assert (facts["limited_tokens"], facts["target_tokens"]) == (10, 10)
    assert facts["lengths"] == {"min": 37, "median": 37, "p95": 43, "max": 43}
    assert "acts on 1 of 2 examples (50.0%), and on 12.5% of all tokens" in run([RISING, FALLING])


def test_options(run):
    assert run([FALLING], "--json", "--merge-levels", "type,instance")["limited_examples"] == 0
    assert run([FALLING], "--json", "--max-length", "40")["truncated"] == 1
    assert run([FALLING], "--json", "--prompt-format", "bfs-prover")["tokens_per_level"]["context"] == 0
    assert "2 examples from" in run([FALLING] * 5, "--limit", "2")
    assert "line 1" in run([{}, {"a": "⊢ p", "b": "x"}], "--columns", "state=a,tactic=b", "--skip-bad-rows")


def test_it_says_why_the_regularizer_will_do_nothing(run):
    assert "will do nothing on this data. It penalises attention to an earlier token" in run([RISING])
    assert "finds no proof state" in run([{"state": "words", "tactic": "x"}])
    isabelle = [{"state": "proof (prove)\ngoal (1 subgoal):\n 1. P", "step": "."}]
    assert "for the tagger 'isabelle'" in run(isabelle, "--tagger", "lean")
    assert "That is little" in run([RISING] * 30 + [FALLING])


def test_chat_rows_and_no_network(run, tmp_path, monkeypatch):
    monkeypatch.setattr(inspection, "DEFAULT_TOKENIZER", str(tmp_path))
    turns = [{"role": "user", "content": FALLING["state"]}, {"role": "assistant", "content": "simp"}]
    facts = run([{"messages": turns}], "--json")
    assert (facts["limited_tokens"], facts["tokenizer"][:16]) == (10, "one token a byte")


@pytest.mark.parametrize(
    ("name", "examples", "limited"),
    [("minif2f", 488, 0), ("proofnet", 371, 22), ("minif2f_whole_proofs", 67, 0)],
)
def test_benchmarks(run, shared_data, tmp_path, name, examples, limited):
    toy_tokenizers.byte_level().save_pretrained(tmp_path / "model")
    options = ["--json", "--tokenizer", str(tmp_path / "model"), "--max-length", "4096"]
    facts = run(shared_data / f"benchmarks/{name}.jsonl", *options)
    assert (facts["examples"], facts["limited_examples"], facts["untagged_examples"]) == (examples, limited, 0)
    assert ("will do nothing" in facts["verdict"]) == (limited == 0)


@pytest.mark.filterwarnings("ignore:.*left out")
def test_what_shortening_cost(run):
    keeps = {"state": "⊢ p\n\ncase b\nh : " + "x" * 40 + "\n⊢ q", "tactic": "simp"}
    loses = {"state": "n : " + "N" * 40 + "\nα : Type\n⊢ p", "tactic": "simp"}
    data = [RISING, keeps, loses, FALLING | {"tactic": "x" * 60}]
    facts, uncut = run(data, "--max-length", "45", "--json"), run(data, "--json")
    assert (facts["limited_examples"], facts["limited_examples_uncut"], facts["limited_examples_lost"]) == (1, 3, 2)
    assert facts["tokens_lost"] == uncut["tokens"] - facts["tokens"]
    assert "Of the 3 examples that have a limited pair uncut, 1 (33.3%) keep one." in run(data, "--max-length", "45")


def test_whole_proofs_are_told_to_extract(run):
    assert "`hier-peft extract DATA" in run([{"full_proof": "theorem t (n : Nat) : n = n := by\n  rfl"}])
