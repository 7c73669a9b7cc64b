import pytest
from transformers import ByT5Tokenizer

from hier_peft import HierPeftError, inspect_data
from hier_peft.data import inspection
from tests.data.samples import FALLING, LONG_ROWS, RISING
from tests.taggers import toy_tokenizers

BYTES = ByT5Tokenizer()  # Its counts are plain to see.


def test_counts():
    facts = inspect_data([RISING, FALLING, RISING | {"tactic": "sorry"}], BYTES)
    assert (facts["examples"], facts["limited_examples"], facts["left_out"]) == (2, 1, {"sorry": 1})
    assert facts["tokens_per_level"] == {"context": 12, "case": 0, "type": 20, "instance": 6, "goal": 42}
    assert (facts["limited_tokens"], facts["target_tokens"]) == (10, 10)
    assert facts["lengths"] == {"min": 37, "median": 37, "p95": 43, "max": 43}
    assert all(figure in facts["verdict"] for figure in ("1 of 2", "50.0%", "12.5%"))


def test_the_result_has_the_keys_of_its_type():
    assert inspect_data([FALLING], BYTES).keys() == inspection.Inspection.__annotations__.keys()


def test_options():
    assert inspect_data([FALLING], BYTES, merge_levels="type,instance")["limited_examples"] == 0
    assert inspect_data([FALLING], BYTES, max_length=40)["truncated"] == 1
    assert inspect_data([FALLING], BYTES, prompt_format="bfs-prover")["tokens_per_level"]["context"] == 0
    assert inspect_data([FALLING] * 5, BYTES, limit=2)["examples"] == 2


@pytest.mark.parametrize("option", [{"limit": 0}, {"limit": 1.5}, {"max_length": 1}, {"max_lenght": 9}], ids=str)
def test_a_wrong_option_is_named(option):
    with pytest.raises(HierPeftError, match=next(iter(option))):
        inspect_data([FALLING], BYTES, **option)


@pytest.mark.parametrize(
    ("rows", "tagger", "reason"),
    [
        ([RISING], "auto", "already rise"),
        ([{"state": "words", "tactic": "x"}], "auto", "no proof state"),
        ([{"state": "proof (prove)\ngoal (1 subgoal):\n 1. P", "step": "."}], "lean", "'isabelle'"),
        ([RISING] * 30 + [FALLING], "auto", "little"),
        ([{"full_proof": "theorem t (n : Nat) : n = n := by\n  rfl"}], "auto", "hier-peft extract"),
    ],
)
def test_the_verdict_says_why_the_loss_will_do_little(rows, tagger, reason):
    assert reason in inspect_data(rows, BYTES, tagger=tagger)["verdict"]


def test_chat_rows_and_no_network(tmp_path, monkeypatch):
    monkeypatch.setattr(inspection, "DEFAULT_TOKENIZER", str(tmp_path))
    turns = [{"role": "user", "content": FALLING["state"]}, {"role": "assistant", "content": "simp"}]
    facts = inspect_data([{"messages": turns}])
    assert facts["limited_tokens"] == 10
    assert "byte" in facts["tokenizer"]


@pytest.mark.parametrize(
    ("name", "examples", "limited"),
    [("minif2f", 488, 0), ("proofnet", 371, 22), ("minif2f_whole_proofs", 67, 0)],
)
def test_benchmarks(shared_data, name, examples, limited):
    facts = inspect_data(shared_data / f"benchmarks/{name}.jsonl", toy_tokenizers.byte_level(), max_length=4096)
    assert (facts["examples"], facts["limited_examples"], facts["untagged_examples"]) == (examples, limited, 0)
    assert ("nothing" in facts["verdict"]) == (limited == 0)


def test_what_shortening_cost():
    facts, uncut = inspect_data(LONG_ROWS, BYTES, max_length=45), inspect_data(LONG_ROWS, BYTES)
    assert (facts["limited_examples"], facts["limited_examples_uncut"], facts["limited_examples_lost"]) == (1, 3, 2)
    assert facts["tokens_lost"] == uncut["tokens"] - facts["tokens"]
