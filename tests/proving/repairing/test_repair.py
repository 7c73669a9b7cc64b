"""`repair` on single files, in real Lean, with stock `lean` and `git apply` as the judges of what it writes."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import hier_peft
from hier_peft.cli import main
from hier_peft.lean import find_toolchain
from hier_peft.proving.search.drafts.mender import Mender
from tests.lean.stock import stock_lean
from tests.proving.filling.test_fill import CASES, in_own_folder  # noqa: F401
from tests.proving.tactics.serving import serving
from tests.proving.tactics.test_chat import says

pytestmark = pytest.mark.lean
CHANGE = re.compile(r"«(.*?)→(.*?)»", re.DOTALL)
"""What a text has before the repair, and what it must have afterwards."""

ABOVE = """@[irreducible] def twice (n : Nat) := n + n
theorem twice_eq (n : Nat) : twice n = 2 * n := by unfold twice; omega
theorem twice_le_twice {a b : Nat} (h : a ≤ b) : twice a ≤ twice b := by unfold twice; omega
opaque P : Nat → Prop
inductive Colour | red | green | blue
def Colour.code : Colour → Nat | red => 1 | green => 2 | blue => 3
"""
SMALLEST = {
    "a step that does nothing": """(a : Nat) (h : P a) : P a := by
  -- Above.
«  simp only at h
→»  exact h -- Beside.""",
    "a last step": "(a : Nat) : a + 0 = a := by rw [Nat.add_zero]«; rfl→»",
    "a step with a comment": "(a : Nat) : a + 0 = a := by\n  rw [Nat.add_zero]\n  «rfl →»-- Stays.",
    "the first step of a bullet": """(h : P 1) : P 1 ∧ True := by
  constructor
  · «dsimp only
    →»exact h
  · trivial""",
    "a bullet": "(h : P 1) : P 1 ∧ 1 = 1 := by\n  refine ⟨?_, rfl⟩\n  · exact h«\n  · rfl→»",
    "a part of a chain": "(b : Bool) (h : P 1) : P 1 := by cases b« <;> dsimp only→» <;> exact h",
    "a lemma of a list": "(a : Nat) : twice a + 0 = 2 * a := by simp [«gone, →»twice_eq]",
    "an arm": "(b : Bool) : b = b := by\n  cases b with\n  | true => rfl\n  «| maybe => rfl\n  →»| false => rfl",
    "a renamed lemma": """(a : Nat) (h : P (2 * a)) : P (twice a) := by
  rw [«twice_eq_two_mul→twice_eq»]
  exact h""",
    "quite another name": "(a : Nat) (h : P (2 * a)) : P (twice a) := by\n  rw [«zzz→twice_eq»]\n  exact h",
    "a field": "(h : P 1 ∧ P 2) : P 2 ∧ P 1 := h.«symmetric→symm»",
    "a hypothesis": "(hyp1 : P 1) : P 1 := «hyp→hyp1»",
    "a case": "(h : P 1) : P 1 ∧ True := by\n  constructor\n  case «a.left→left» => exact h\n  trivial",
    "a new argument": "(a b : Nat) (h : a ≤ b) : twice a ≤ twice b := twice_le_twice« a→» h",
    "a term in an arm": ": ∀ n, twice n = 2 * n\n  | 0 => twice_eq 0\n  | n + 1 => «twice_equals→twice_eq» (n + 1)",
    "a looser step": "(a : Nat) (h : P a) : P (0 + a) := by\n  «exact→simpa using» h",
    "a step after the last": "(a : Nat) : twice a ≤ 3 * a := by\n  rw [twice_eq] -- Linear.«→\n  omega»",
    "two errors": """(a : Nat) (h : P (2 * a)) : P (twice a) ∧ P (twice a) := by
  constructor
  · rw [«twice_equ→twice_eq»]
    exact h
  · rw [twice_eq]
«    simp only
→»    exact h""",
    "no step at all": ": 1 = 1 := «by {}→by omega»",
    "recursion": """: ∀ n, P 0 → (∀ k, P k → P (k + 1)) → P n
  | 0, h, _ => h
  | n + 1, h, step => by
«    simp only
→»    exact step n (t n h step)""",
}


def repair(text, **options):
    """The outcome, and the file as it is afterwards."""
    Path("A.lean").write_bytes(text.encode())
    outcome = hier_peft.repair("A.lean", **{"write": True, "output": "run", "time_limit": 20} | options)
    return outcome, Path("A.lean").read_bytes().decode()


def statuses(outcome):
    return {broken.declaration: broken.status for broken in outcome.broken}


def run_command(line):
    with pytest.raises(SystemExit) as ending:
        main(line.split())
    return ending.value.code


def test_the_reported_file_is_named_by_fill_and_mended_by_repair(capfd):
    shutil.copy(CASES / "Broken.lean", "Broken.lean")
    assert run_command("fill Broken.lean --output filled") == 0
    said = capfd.readouterr().err
    assert re.findall(r"Broken.lean:(\d+) in (\w+)", said) == [
        ("5", "double_eq"),
        ("10", "double_add"),
        ("16", "double_pos"),
    ]
    assert "hier-peft repair Broken.lean" in said
    assert run_command("repair Broken.lean --output run") == 1  # The file still has its errors.
    diff, said = capfd.readouterr()
    assert ("Unknown constant `Nat.mul_add_old`" in said, "Mended 3 of 3" in said) == (True, True)
    subprocess.run(["git", "apply"], input=diff.encode(), check=True)
    after = Path("Broken.lean").read_text()
    assert stock_lean(find_toolchain(), after) == (0, "")
    assert "  -- Both sides are linear.\n  rw [double_eq, double_eq, double_eq]\n  exact Nat.mul_add 2 m n\n" in after
    assert after.endswith("  rw [double_eq]\n  omega\n  done\n")
    assert run_command("repair Broken.lean --output run") == 0


@pytest.mark.parametrize("kind", SMALLEST)
def test_the_smallest_change_is_made(kind):
    text = f"{ABOVE}theorem t {SMALLEST[kind]}\n"
    outcome, after = repair(CHANGE.sub(r"\1", text))
    assert (statuses(outcome), after) == ({"t": "mended"}, CHANGE.sub(r"\2", text))


def test_a_search_replaces_only_what_fails():
    text = f"""{ABOVE}theorem arm (c : Colour) : 0 < c.code := by
  cases c with
  | red => decide -- First.
  | green => decide
theorem inner (n : Nat) (h : twice n = 2 * n → P n) : P n ∧ n ≤ twice n := by
  constructor
  · have fact : twice n = 2 * n := Nat.zero_le 3
    exact h fact
  · induction n
    -- This was true of the old definition.
    exact 1
    exact 2
"""
    outcome, after = repair(text)
    assert (statuses(outcome), stock_lean(find_toolchain(), after)) == ({"arm": "mended", "inner": "mended"}, (0, ""))
    assert "  | red => decide -- First.\n  | green => decide\n  | blue => " in after
    assert "    exact h fact\n  · induction n\n    -- This was true of the old definition.\n" in after


def test_proofs_inside_definitions_are_mended_and_their_values_are_not():
    text = """def last (n : Nat) : Fin (n + 1) := ⟨n, «Nat.lt_succ_selfie→Nat.lt_succ_self» n⟩
structure Even where
  value : Nat
  is_even : value % 2 = 0
  is_small : value < 9
def four : Even where
  value := 4
  is_even := by decide«; rfl→»
  is_small := by decide«; rfl→»
def halves (n : Nat) : Nat := if h : n = 0 then 0 else halves (n / 2) + 1
decreasing_by omega«; rfl→»
def wrong : Nat := Nat.succ_of 1
def chosen : Nat := by exact Nat.suc 1
def guessed : {n : Nat // n = n + 0} := ⟨_, Nat.add_zeros 5⟩
theorem stated (n : Nat) : n.sux = n + 1 := by simp
theorem waits : wrong = 2 := by simp [wrong]
example : 1 = 1 := by rfl«; rfl→»
"""
    outcome, after = repair(CHANGE.sub(r"\1", text))
    assert after == CHANGE.sub(r"\2", text)
    assert statuses(outcome) == {
        **dict.fromkeys(["last", "four", "halves", "A.lean:17"], "mended"),
        **dict.fromkeys(["wrong", "chosen", "guessed", "stated"], "not_a_proof"),
        "waits": "open",
    }
    assert "`wrong`" in outcome.broken[-2].reason


def test_what_is_left_is_reported_and_keeps_its_text(capfd):
    text = f"""{ABOVE}theorem untrue (n : Nat) : n + n = n * n := by omega
theorem hard (n : Nat) (h : P n) : P n ∧ P (n + 1) := by
  constructor
  · simp only
    exact h
  · exact h
theorem cites (h : P 1) : P 2 := by exact (hard 1 h).2; rfl
theorem tempted : P 7 := by simp [gone]
theorem unread : 1 = 1 := by
  no_such_tactic
theorem below : 2 = 2 := by rw [unread]; rfl; rfl
"""
    Path("A.lean").write_text(text)
    assert run_command("repair A.lean --write --output run --time-limit 4 --json") == 1
    report = json.loads(capfd.readouterr().out)
    untrue, hard, cites, tempted, unread, below = report["broken"]
    assert (untrue["status"], untrue["counterexample"]["values"]) == ("false", {"n": "1"})
    assert (hard["status"], hard["changes"], hard["step"]) == ("open", ["drop `simp only`"], "exact h")
    assert hard["goal"].endswith("⊢ P (n + 1)")
    assert (cites["status"], cites["rests_on"]) == ("mended", ["hard"])
    assert (tempted["status"], unread["status"], below["status"]) == ("open", "not_a_proof", "mended")
    assert Path("A.lean").read_text().startswith(text.partition("theorem cites")[0])
    assert run_command("repair A.lean --output run --time-limit 4") == 1
    assert "It fails for n = 1" in capfd.readouterr().err


@pytest.mark.parametrize(
    "above", ["axiom p_three : P 3", "theorem p_three : P 3 := sorry", "@[simp] theorem unproved : P 3 := sorry"]
)
def test_no_mend_rests_on_an_axiom_or_a_sorry_that_the_old_proof_did_not(above):
    text = f"opaque P : Nat → Prop\n{above}\ntheorem t : P 3 := by simp only [p_3]\n"
    outcome, after = repair(text, time_limit=4)
    assert (statuses(outcome), after) == ({"t": "open"}, text)


def test_what_the_old_proof_had_may_stay():
    text = """axiom own : 1 < 2
theorem t : 1 < 2 ∧ 2 ^ 8 = 256 ∧ 3 = 4 := by
«  rw [Nat.zero_add]
→»  exact ⟨own, by native_decide, sorry⟩
"""
    outcome, after = repair(CHANGE.sub(r"\1", text), counterexamples=False)
    assert (after, outcome.broken[0].rests_on) == (CHANGE.sub(r"\2", text), ["t"])


def test_a_deprecation_is_followed_where_it_is_an_error():
    text = """set_option warningAsError true
theorem fresh (n : Nat) : n - n = 0 := Nat.sub_self n
@[deprecated fresh (since := "2026-01-01")] theorem stale (n : Nat) : n - n = 0 := fresh n
theorem t : 3 - 3 = 0 := «stale→fresh» 3
theorem u (a b : Nat) : a + 0 + b = a + b := by simp only [Nat.add_zero«, Nat.mul_one→»«, Nat.zero_mul→»]
"""
    assert repair(CHANGE.sub(r"\1", text))[1] == CHANGE.sub(r"\2", text)


def test_bytes_outside_the_change_stay_and_the_diff_makes_the_same_file():
    text = "\ufefftheorem é : 1 = 1 := by\r\n  rfl«\r\n  rfl→»\r\n\n"
    text += "theorem u (a : Nat) : a + 1 ≤ 2 + a := by\r\n  skip«→\r\n  omega»"
    outcome, _ = repair(CHANGE.sub(r"\1", text), write=False)
    subprocess.run(["git", "apply"], input=outcome.diff.encode(), check=True)
    assert Path("A.lean").read_bytes().decode() == CHANGE.sub(r"\2", text)


def test_a_mend_is_tried_first_elsewhere_and_a_second_run_tries_nothing(monkeypatch):
    tried, usual = [], Mender._try
    monkeypatch.setattr(Mender, "_try", lambda *arguments: tried.append(arguments[2]) or usual(*arguments))
    proof = "(a : Nat) (h : P (2 * a)) : P (twice a) := by\n  rw [zzz]\n  exact h\n"
    text = f"{ABOVE}theorem t {proof}theorem u {proof}theorem hopeless : P 1 := by assumption\n"
    first, _ = repair(text, write=False, time_limit=4)
    in_second = [change for change in tried if b"theorem u" in change.node.data]
    assert [str(change.rule) for change in in_second] == ["write `twice_eq` for `zzz`"]
    tried.clear()
    second, after = repair(text, time_limit=4)
    assert (tried, second.broken, after.count("rw [twice_eq]")) == ([], first.broken, 2)


def test_a_chat_model_gets_the_old_proof_and_its_nearly_right_answer_is_mended():
    text = "def big (n : Nat) := n * n * n\n"
    text += "theorem t : True ∧ ∃ k, big k = 4913 := by\n  constructor\n  · trivial\n  · exact ⟨3, rfl⟩\n"
    with serving(lambda _: says("```lean4\nrefine ⟨17, ?_⟩\nrw [big_eq]\nrfl\n```")) as (url, requests):
        outcome, after = repair(text, server=url, model="m", chat=True, time_limit=None, expansions=1)
    assert (statuses(outcome), stock_lean(find_toolchain(), after), len(requests)) == ({"t": "mended"}, (0, ""), 1)
    question = requests[0]["messages"][0]["content"]
    assert ("exact ⟨3, rfl⟩" in question, "type mismatch" in question.lower()) == (True, True)
    assert "  constructor\n  · trivial\n" in after
