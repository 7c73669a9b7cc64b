"""A false hole is called false, with values that stock Lean confirms, and no proof cites it."""

import json
import shutil
from pathlib import Path

import pytest

import hier_peft
from hier_peft.cli import main
from hier_peft.lean import find_toolchain
from tests.lean.stock import stock_lean
from tests.proving.filling.mutations import DEFINITIONS, TRUE, as_theorem, mutants, verdicts_of_stock_lean
from tests.proving.filling.test_fill import CASES, Watched, fill, in_own_folder, statuses  # noqa: F401
from tests.proving.filling.test_fill_by_itself import make_project

pytestmark = pytest.mark.lean


def looked_at(text):
    return fill(text, ["fail"], counterexamples=True, write=False)[0].holes


def test_false_statements_are_refuted_and_a_true_one_cites_neither(capfd):
    shutil.copy(CASES / "Untrue.lean", "A.lean")
    for flags in ([], ["--json"]):
        with pytest.raises(SystemExit) as ending:
            main(["fill", "A.lean", "--output", "run", *flags])
        printed, said = capfd.readouterr()
        assert ending.value.code == 0
        assert flags or "in back_again: it fails for n = 0\n" in said
    report = json.loads(printed)
    assert ([hole["status"] for hole in report["holes"]], report["false"]) == (["false", "false", "proved"], 2)
    assert report["holes"][1]["counterexample"] == {"goal": "n : Nat\n⊢ n - 1 + 1 = n", "values": {"n": "0"}}


def test_most_mutations_of_true_statements_are_refuted_and_no_true_statement_is():
    toolchain, drawn = find_toolchain(), mutants(seed=0, count=70)
    holds = verdicts_of_stock_lean(toolchain, [*TRUE, *drawn])
    false = [statement for statement in drawn if holds.get(statement) is False][:50]
    assert (all(holds[statement] for statement in TRUE), len(false)) == (True, 50)
    theorems = [as_theorem(f"t{number}", statement) for number, statement in enumerate([*false, *TRUE])]
    holes = looked_at(DEFINITIONS + "".join(theorems))
    refuted = [pair for pair in zip(theorems[:50], holes[:50], strict=True) if pair[1].status == "false"]
    assert len(refuted) >= 40
    assert [hole.status for hole in holes[50:]] == ["open"] * len(TRUE)

    checks = []
    for theorem, hole in refuted:
        values = " ".join(f"({value})" for value in hole.counterexample.values.values())
        function = theorem.replace("theorem", "abbrev").replace(") : ", ") : Prop := ", 1).removesuffix(":= sorry\n")
        checks.append(f"{function}\n#guard !decide ({hole.declaration} {values})\n")
    assert stock_lean(toolchain, DEFINITIONS + "".join(checks)) == (0, "")


SORTED = """inductive Sorted : List Nat → Prop
  | nil : Sorted []
  | one (x) : Sorted [x]
  | more {x y l} : x ≤ y → Sorted (y :: l) → Sorted (x :: y :: l)
structure Span where
  start : Nat
  stop : Nat
  is_ordered : start ≤ stop
"""


def test_goals_of_many_kinds_are_refuted():
    statements = [
        "(l : List Nat) (h : Sorted l) : Sorted l.reverse",
        "{α : Type u} (k l : List α) : k ++ l = l ++ k",
        "{α : Sort u} [DecidableEq α] (a b : α) : a = b",
        "(f : Nat → Nat) (a b : Nat) (h : f a = f b) : a = b",
        "(p q : Prop) (h : p ∨ q) : p",
        "(lo hi : BitVec 32) (h : lo ≤ hi) : lo ≤ (lo + hi) / 2",
        "(x : UInt8) : x < x + 1",
        "(n : Nat) : ∃ k, n = 2 * k",
        "(n : Nat) (i : Fin (n + 1)) : i.val < n",
        "(a : Array Nat) (h : 1 < a.size) : a[0] ≤ a[1]",
        "(s : Span) : s.start < s.stop",
        "(s t : String) : s ++ t = t ++ s",
        "(n : Nat) : n ≠ 100",
        ": ∀ n : Nat, let m := n / 2; m + m = n",
    ]
    holes = looked_at(SORTED + "".join(f"example {statement} := sorry\n" for statement in statements))
    assert [statement for statement, hole in zip(statements, holes, strict=True) if hole.status != "false"] == []


def test_an_inner_hole_is_judged_with_its_own_hypotheses():
    text = """theorem t (n : Nat) : n - 1 < n + 1 := by
  cases n
  · have : 0 < 0 := sorry
    sorry
  · rename_i k
    have : k < 3 := by sorry
    sorry
"""
    holes = looked_at(text)
    assert [hole.status for hole in holes] == ["false", "open", "false", "open"]
    assert int(holes[2].counterexample.values["k"]) >= 3


def test_only_the_gate_can_call_a_goal_false():
    """Each instance decides a true statement to be false."""
    text = """def A (n : Nat) := n = n
instance : Decidable (A n) := isFalse sorry
example (n : Nat) : A n := sorry
def B (n : Nat) := n = n
axiom cheat : False
instance : Decidable (B n) := isFalse cheat.elim
example (n : Nat) : B n := sorry
@[implemented_by Nat.succ] def same (n : Nat) := n
example (n : Nat) : same n = n := sorry
"""
    assert [hole.status for hole in looked_at(text)] == ["false", "open", "open", "open"]


def test_a_false_goal_does_not_wait_for_a_model():
    asked = []
    model = Watched(["omega"], lambda request: asked.append(request.text))
    model.is_instant = False
    outcome, _ = fill("example : 1 = 2 := sorry\nexample : 1 < 2 := sorry\n", model, counterexamples=True)
    assert (statuses(outcome), asked) == (["false", "proved"], ["⊢ 1 < 2"])


def test_a_refuted_lemma_of_a_file_that_is_searched_later_is_not_cited():
    make_project(
        A="import P.B\ntheorem other_way : 2 ≤ 3 := sorry\ntheorem no_other_way (a : Nat) : a ≤ a * a := sorry\n",
        B="theorem wrong (a b : Nat) : a ≤ b := sorry\n",
    )
    options = {"tactics": ["apply wrong", "decide"], "counterexamples": True, "workers": 1, "output": "run"}
    outcome = hier_peft.fill(["P/A.lean", "P/B.lean"], **options)
    assert {hole.declaration: (hole.status, hole.proof) for hole in outcome.holes} == {
        **{"other_way": ("proved", ["decide"]), "no_other_way": ("open", []), "wrong": ("false", [])}
    }


def test_a_proof_that_rests_on_no_open_hole_is_preferred_and_the_others_name_theirs():
    text = """theorem hard (a b : Nat) : a * b = b * a := sorry
theorem between (a b : Nat) : b * a = a * b := (hard a b).symm
theorem avoidable : 2 * 3 = 3 * 2 := sorry
theorem needs_it (a b : Nat) : a * (b + 1) = (b + 1) * a := sorry
theorem filled (a : Nat) : a < a + 1 ∧ True := sorry
theorem cites_filled : 4 < 4 + 1 ∧ True := sorry
"""
    outcome, _ = fill(text, ["apply between", "apply filled", "decide", "exact ⟨by omega, trivial⟩"])
    assert [(hole.status, hole.proof[:1], hole.rests_on) for hole in outcome.holes[1:]] == [
        ("proved", ["decide"], []),
        ("rests_on_sorry", ["apply between"], ["hard"]),
        ("proved", ["exact ⟨by omega, trivial⟩"], []),
        ("proved", ["apply filled"], []),
    ]
    assert "between" not in Path("A.lean").read_text().split("\n")[2]
