"""Models that answer a whole goal: chat models, which are shown Lean's errors, and whole-proof provers."""

from pathlib import Path

import pytest

import hier_peft
from hier_peft import HierPeftError
from hier_peft.cli import main
from hier_peft.data.prompts.conversation import code_in_reply
from hier_peft.lean import find_toolchain
from tests.lean.stock import stock_lean
from tests.proving.filling.test_fill import in_own_folder, statuses  # noqa: F401
from tests.proving.tactics.serving import completions, serving

# Automation cannot guess the witness.
TEXT = """def big (n : Nat) := n * n * n
theorem t (n : Nat) (h : n = 2) : ∃ k, big k = 125 + n - 2 ∧ k ≠ n := by
  have known : 0 < n := by omega
  sorry
"""
RIGHT = "subst h\nexact ⟨5, by decide⟩"


def says(text):
    return 200, {"choices": [{"message": {"content": text}}], "usage": {"prompt_tokens": 100, "completion_tokens": 7}}


def chat(answer, **options):
    Path("A.lean").write_text(TEXT)
    with serving(lambda body: says(answer(body["messages"]))) as (url, requests):
        settings = {"lookup": False, "automation": False, "write": True, "output": "run"} | options
        return hier_peft.fill("A.lean", server=url, model="m", chat=True, **settings), requests


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("<think>```lean4\nsimp\n```</think>First ```lean4\nrfl\n``` or rather\n```lean\n  omega\n```\nDone.", "omega"),
        ("```lean4\nby\n  intro h\n  exact h\n```\n```text\noutput\n```", "intro h\nexact h"),
        ("<think>Perhaps\n```lean4\nsimp\n```\nbut", ""),
        ("by_cases h : p", "by_cases h : p"),
    ],
)
def test_the_answer_is_the_last_fence_outside_the_reasoning(reply, code):
    assert code_in_reply(reply) == code


@pytest.mark.lean
def test_a_model_that_needs_leans_error_gets_it(capfd):
    def answer(messages):
        has_seen_error = "Unknown identifier `no_such_lemma`" in messages[-1]["content"]
        return f"```lean4\n{RIGHT if has_seen_error else 'exact no_such_lemma'}\n```"

    Path("A.lean").write_text(TEXT)
    with serving(lambda body: says(answer(body["messages"]))) as (url, requests), pytest.raises(SystemExit) as ending:
        main(f"fill A.lean --server {url} --model m --chat --no-lookup --no-automation --write --output run".split())
    said = capfd.readouterr().err
    assert (ending.value.code, stock_lean(find_toolchain(), Path("A.lean").read_text())) == (0, (0, ""))
    assert f"are sent to {url}" in said
    assert "2 requests, with 200 tokens in and 14 out" in said
    first, second = requests
    assert (first["path"], first.keys() - {"path", "key"}) == ("/v1/chat/completions", {"model", "messages"})
    for shown in ("def big (n : Nat) := n * n * n", "theorem t (n : Nat)", "have known", "known : 0 < n\n⊢ ∃ k"):
        assert shown in first["messages"][0]["content"]
    assert [message["role"] for message in second["messages"]] == ["user", "assistant", "user"]


@pytest.mark.lean
def test_its_answers_meet_the_same_refusals_and_it_has_so_many_rounds(tmp_path):
    answers = iter(
        [
            f'run_tac IO.FS.writeFile "{tmp_path}/written" ""',
            f'have : True := by run_tac IO.FS.writeFile "{tmp_path}/written" ""\nsorry',
            "subst h\nexact ⟨5, by native_decide⟩",
            "theorem t : True := by\n  trivial",
            "sorry",
        ]
    )
    outcome, requests = chat(lambda _: f"```lean4\n{next(answers)}\n```", chat_rounds=5)
    assert (statuses(outcome), len(requests), Path("A.lean").read_text()) == (["open"], 5, TEXT)
    assert not (tmp_path / "written").exists()


@pytest.mark.lean
def test_the_other_sources_close_what_it_leaves():
    sketch = "refine ⟨5, ?_, sorry⟩\nhave cube : big 5 = 125 := by\n  sorry\nsorry"
    outcome, requests = chat(lambda _: f"```lean4\n{sketch}\n```", automation=True, expansions=1, tactic_timeout=30)
    assert (statuses(outcome), outcome.holes[0].sources, len(requests)) == (["proved"], ["chat+automation"], 1)
    assert stock_lean(find_toolchain(), Path("A.lean").read_text()) == (0, "")


@pytest.mark.lean
def test_a_whole_proof_prover_gets_the_goal_as_a_theorem():
    Path("A.lean").write_text("example {α} [Inhabited α] : ∀ x : α, ∃ y, y = x := by\n  intro\n  sorry\n")
    with serving(lambda _: completions("  exact ⟨x, rfl⟩\n```")) as (url, requests):
        options = {"prompt_format": "deepseek-prover", "strategy": "whole-proof", "k": 1, "automation": False}
        outcome = hier_peft.fill("A.lean", server=url, model="m", write=True, output="run", **options)
    assert requests[0]["prompt"].endswith(
        "theorem goal (α : Sort u_1) [inst : Inhabited α] (x : α) : ∃ y, y = x := by\n"
    )
    assert outcome.holes[0].proof == ["rename_i inst x", "exact ⟨x, rfl⟩"]


def test_chat_needs_a_server():
    with pytest.raises(HierPeftError, match="--chat needs --server"):
        hier_peft.fill("A.lean", model="m", chat=True)
