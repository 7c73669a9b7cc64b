"""What `fill` proves with no options, kind by kind. Stock Lean judges each file that it writes."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import hier_peft
from hier_peft.cli import main
from hier_peft.lean import find_toolchain
from tests.lean.stock import stock_lean
from tests.proving.filling.test_fill import CASES, fill, in_own_folder, statuses  # noqa: F401

pytestmark = pytest.mark.lean


def proofs_in(text, **options):
    Path("A.lean").write_text(text)
    outcome = hier_peft.fill("A.lean", write=True, output="run", workers=1, **options)
    assert [(hole.line, hole.status) for hole in outcome.holes if hole.status != "proved"] == []
    assert stock_lean(find_toolchain(), Path("A.lean").read_text()) == (0, "")
    return {hole.declaration: "\n".join(hole.proof) for hole in outcome.holes}


def test_predicates_side_goals_locals_with_no_name_and_casts():
    text = "\n".join((CASES / f"{name}.lean").read_text() for name in ("Predicates", "Unnamed", "Cast"))
    text += "example (m n : Nat) (h : m < n) : (m : Int) < n + 2 := mod_cast sorry\n"
    text += "example (a : List Nat) : Nat → glue a [] = a := by\n  intro a\n  sorry\n"
    assert len(proofs_in(text)) == 7


def test_rule_induction_inversion_and_indices_that_are_no_variables():
    proofs = proofs_in(
        """inductive Step : Nat → Nat → Prop
  | halve {n} : Step (2 * n + 2) (n + 1)
  | drop {n} : Step (2 * n + 1) 0
inductive Steps : Nat → Nat → Prop
  | stay {n} : Steps n n
  | more {a b c} : Step a b → Steps b c → Steps a c
theorem one_way {a b c} (first : Step a b) (second : Step a c) : b = c := sorry
theorem joined {a b c} (first : Steps a b) (second : Steps b c) : Steps a c := sorry
theorem never_up {a b} (h : Steps a b) : b ≤ a := sorry
inductive Walk : Bool → Nat → Prop
  | start {b} : Walk b 0
  | leap {n} : Walk true n → Walk true (n + 2)
  | step {n} : Walk false n → Walk false (n + 1)
theorem even {n} (h : Walk true n) : n % 2 = 0 := sorry
"""
    )
    assert proofs["joined"].startswith("induction first")
    assert proofs["even"].startswith("generalize")


def test_mutual_recursion_termination_and_witnesses():
    proofs = proofs_in(
        """mutual
inductive Rose | node (children : Forest)
inductive Forest | nil | cons (first : Rose) (rest : Forest)
end
mutual
def Rose.size : Rose → Nat | .node children => children.size + 1
def Forest.size : Forest → Nat | .nil => 0 | .cons first rest => first.size + rest.size
end
mutual
def Rose.marks : Rose → List Unit | .node children => () :: children.marks
def Forest.marks : Forest → List Unit | .nil => [] | .cons first rest => first.marks ++ rest.marks
end
mutual
theorem Rose.length_marks (t : Rose) : t.marks.length = t.size := by
  sorry
theorem Forest.length_marks (f : Forest) : f.marks.length = f.size := by
  sorry
end
def euclid (a b : Nat) : Nat := if _h : b = 0 then a else euclid b (a % b)
termination_by b
decreasing_by sorry
def Double (a b : Nat) := b = a + a
theorem half (n : Nat) (h : n % 2 = 0) : ∃ k, Double k n ∧ k ≤ n := sorry
"""
    )
    assert "Forest.length_marks" in proofs["Rose.length_marks"]
    assert "n / 2" in proofs["half"]


def test_a_theorem_that_calls_into_its_unfinished_block_rests_on_that():
    text = """mutual
theorem even : ∀ n : Nat, n * 0 = 0
  | 0 => sorry
  | n + 1 => sorry
theorem odd : ∀ n : Nat, 0 = n * 0
  | 0 => rfl
  | n + 1 => (even n).symm
end
"""
    outcome, _ = fill(text, ["exact (odd n).symm"])
    assert [(hole.declaration, hole.status, hole.rests_on[:1]) for hole in outcome.holes] == [
        ("even", "open", []),
        ("even", "rests_on_sorry", ["even"]),
    ]


def test_private_definitions_under_import_all():
    shutil.copytree(CASES / "import_all", ".", dirs_exist_ok=True)
    environment = find_toolchain(".").environment
    subprocess.run(["lake", "build", "Lib.Proofs"], env=environment, check=True, capture_output=True)
    assert statuses(hier_peft.fill(".", output="run", write=True)) == ["proved"] * 2
    subprocess.run(["lake", "build", "--wfail", "Lib.Proofs"], env=environment, check=True, capture_output=True)


def test_a_loop_is_proved_by_mvcgen_where_that_is_imported():
    proofs = proofs_in(
        """import Std.Tactic.Do
def largest (a : Array Nat) : Nat := Id.run do
  let mut most := 0
  for x in a do
    if most < x then most := x
  return most
theorem le_largest (a : Array Nat) : ∀ x ∈ a, x ≤ largest a := by
  sorry
"""
    )
    assert "mvcgen" in proofs["le_largest"]


def test_bv_decide_is_named_and_written_only_on_request(capfd):
    text = """import Std.Tactic.BVDecide
def carries (x y : BitVec 32) := (x &&& y) <<< 1
theorem t (x y : BitVec 32) : (x ^^^ y) + carries x y = x + y := by
  sorry
"""
    Path("A.lean").write_text(text)
    with pytest.raises(SystemExit):
        main(["fill", "A.lean", "--write", "--time-limit", "1", "--output", "run"])
    assert (Path("A.lean").read_text(), "--trust-compiler" in capfd.readouterr().err) == (text, True)
    assert proofs_in(text, trust_compiler=True, time_limit=1)["t"].endswith("bv_decide")

    outcome, _ = fill(
        "axiom cheat : False\nexample : 2 ^ 8 = 256 := sorry",
        ["exact cheat.elim", "native_decide"],
        trust_compiler=True,
    )
    assert statuses(outcome) == ["open"]


def test_a_suggestion_that_ends_in_prose_is_read():
    outcome, after = fill((CASES / "Advice.lean").read_text(), ["commute"])
    assert (outcome.holes[0].proof, stock_lean(find_toolchain(), after)) == (["simp only [Nat.mul_comm]"], (0, ""))


LEN = "namespace A\ndef len : List α → Nat\n  | [] => 0\n  | _ :: l => len l + 1\n"


@pytest.mark.parametrize(
    ("proof", "tactics", "expected"),
    [
        ("(l : List α) : len l = l.length := by sorry", ["solve | simp_all [len]", "induction l"], "induction l <;> "),
        (
            "(l : List α) (h : len l = 0) : len (x :: l) + l.length = l.length + 1 := by sorry",
            ["simp_all [len]", "simp_all [Nat.add_comm]"],
            r"simp_all \[len, Nat.add_comm\]$",
        ),
        (": len [1] = 1 := by sorry", ["(unfold A.len; rfl)"], r"\(unfold len; rfl\)$"),
        ("(l : List α) : len (l ++ []) = len l := by sorry", ["grind [= List.append_nil]"], "grind$"),
        ("(a : Nat) : a ≤ a := by sorry", ["first | (fail; done) | (omega; done)"], "omega$"),
        ("(a : Nat) : a = a ∧ a < a + 2 := by constructor <;> sorry", ["rfl", "omega"], "omega$"),
    ],
)
def test_nothing_needless_survives(proof, tactics, expected):
    outcome, after = fill(f"{LEN}theorem t {proof}\n", tactics)
    assert re.match(expected, "\n".join(outcome.holes[0].proof))
    assert stock_lean(find_toolchain(), after) == (0, "")
