import itertools
import json
from pathlib import Path

import pytest

import hier_peft
from hier_peft import get_tagger
from hier_peft.lean import FileTheorem, Lean
from hier_peft.lean.extraction.lean_files import extract_file

pytestmark = pytest.mark.lean

DEMO = Path(hier_peft.__file__).parent / "demo_data"

PROOFS = """\
theorem dots (p : Prop) (h : p) : p ∧ p := by
  constructor
  · skip
    exact h
  · assumption
theorem arms (n : Nat) : 0 + n = n := by
  induction n with
  | zero => rfl
  | succ k ih => -- the step
    omega
theorem named (n : Nat) : n = n := by
  cases n
  case zero => rfl
  case succ k => exact Eq.refl (k + 1)
theorem out_of_order : True ∧ 1 = 1 := by
  constructor
  case right => rfl
  next => trivial
theorem reaches_out : (True ∧ True) ∧ True := by
  constructor
  · constructor
    all_goals trivial
  · trivial
theorem inner (n : Nat) : 0 < n + 1 := by
  have h : 0 ≤ n := by
    apply Nat.zero_le
  omega
theorem term : 1 = 1 ∧ 2 = 2 := ⟨by rfl, by decide⟩
theorem wrapped (a b : Nat) : a + b + 0 = b + a := by simp only [Nat.add_zero,
    Nat.add_comm]
theorem branches (p : Prop) [Decidable p] : p ∨ ¬p := by
  if h : p then exact .inl h else exact .inr h
private theorem «odd name» : "⊢" = "⊢" := by /- 𝔸 -/ rfl
example : True := by trivial
theorem recursive (n : Nat) : 0 + n = n := by
  cases n with
  | zero => rfl
  | succ k => rw [Nat.add_succ, recursive k]
theorem unfinished : False := by sorry
theorem wrong : 1 = 2 := by skip; rfl
mutual
  theorem first : True := by trivial
end
theorem last : True := by constructor
theorem lines (p q : Prop) (h : p ∧ q) : q ∧ p :=
  have hp := h.1
  ⟨h.2, hp⟩
def two := 2
theorem by_rfl : two = 2 := rfl
theorem still_rfl (f : Nat → Prop) (h : f 2) : f two := by
  dsimp only [by_rfl]
  exact h
theorem equations : ∀ n : Nat, 0 + n = n
  | 0 => rfl
  | 1 => by decide
  | n + 2 => congrArg (· + 1) (equations (n + 1))
theorem Nat.dotted (n : Nat) : n - n = 0 := by
  cases n with
  | zero => rfl
  | succ k =>
    rw [Nat.add_sub_add_right]
    have := k.dotted
    exact Nat.dotted k
theorem Int.succ_le_succ (a b : Nat) (h : a ≤ b) : a + 1 ≤ b + 1 := by exact Nat.succ_le_succ h
theorem scoped_ (p : Prop) (n : Nat) : n ≤ n + 1 ∧ ∃ b, b = true ↔ p := by
  classical
  open Nat in
  constructor
  · exact le_succ n
  refine ⟨decide p, ?_⟩
  simp
theorem fields : True ∧ True where
  left := trivial
  right := trivial
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("proofs") / "Proofs.lean"
    path.write_text(PROOFS.replace(" with\n", " with  \n"), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def extracted(file, toolchain):
    return extract_file(file, "Proofs.lean", Lean(toolchain))


def test_each_proof_becomes_the_steps_that_a_search_would_take(extracted):
    by_theorem = itertools.groupby(extracted.steps, lambda step: step["theorem"])
    assert {
        name: [(step["state"].count("\n⊢ ") or 1, step["tactic"]) for step in steps] for name, steps in by_theorem
    } == {
        "dots": [(1, "constructor"), (2, "skip"), (2, "exact h"), (1, "assumption")],
        "arms": [(1, "induction n with\n| zero => ?_\n| succ k ih => -- the step\n  ?_"), (2, "rfl"), (1, "omega")],
        "named": [(1, "cases n"), (2, "rfl"), (1, "rename_i k"), (1, "exact Eq.refl (k + 1)")],
        "out_of_order": [(1, "constructor"), (2, "case right => rfl"), (1, "trivial")],
        "reaches_out": [(1, "constructor"), (2, "· constructor\n  all_goals trivial"), (1, "trivial")],
        "inner": [(1, "have h : 0 ≤ n := by\n  apply Nat.zero_le"), (1, "apply Nat.zero_le"), (1, "omega")],
        "term": [(1, "exact ⟨by rfl, by decide⟩"), (1, "rfl"), (1, "decide")],
        "wrapped": [(1, "simp only [Nat.add_zero,\n  Nat.add_comm]")],
        "branches": [(1, "if h : p then ?_ else ?_"), (2, "exact .inl h"), (1, "exact .inr h")],
        "«odd name»": [(1, "rfl")],
        "Proofs.lean:34": [(1, "trivial")],
        "recursive": [(1, "cases n with\n| zero => ?_\n| succ k => ?_"), (2, "rfl")],
        "last": [(1, "constructor")],
        "lines": [(1, "exact have hp := h.1\n      ⟨h.2, hp⟩")],
        "by_rfl": [(1, "exact rfl")],
        "still_rfl": [(1, "dsimp only [by_rfl]"), (1, "exact h")],
        "equations": [(1, "exact rfl"), (1, "decide")],
        "Nat.dotted": [
            (1, "cases n with\n| zero => ?_\n| succ k => ?_"),
            (2, "rfl"),
            (1, "rw [Nat.add_sub_add_right]"),
        ],
        "Int.succ_le_succ": [(1, "exact Nat.succ_le_succ h")],
        "scoped_": [
            *[(1, "constructor"), (2, "classical open Nat in exact le_succ n")],
            *[(1, "classical open Nat in refine ⟨decide p, ?_⟩"), (1, "simp")],
        ],
    }


def test_what_is_left_out_is_counted(extracted):
    assert extracted.skipped == {"recursion": 4, "sorry": 1, "error": 1, "mutual": 1, "term": 1, "definition": 1}
    (error,) = extracted.errors
    assert error.startswith("Proofs.lean, line 40: ")


def test_every_step_runs_on_its_recorded_state(lean, file, extracted):
    states = {}
    for step in extracted.steps:
        key = (FileTheorem(step["theorem"], str(file), step["line"]), step["block"])
        state = states.get(key) or lean.pose(*key)
        assert state.text == step["state"]
        states[key] = lean.step(state, step["tactic"])
    assert [theorem.name for (theorem, _), state in states.items() if state.goals] == ["recursive", "Nat.dotted"]


def test_a_recursive_proof_is_kept_whole_beside_its_steps(lean, file, extracted):
    first = next(step for step in extracted.steps if step["theorem"] == "recursive")
    assert (len(first["proof"]), first["rows"]) == (3, 2)
    assert lean.check(FileTheorem("recursive", str(file), first["line"]), first["proof"]).tactics == tuple(
        first["proof"]
    )


def test_a_large_state_is_printed_whole(lean, toolchain, tmp_path):
    tuples = ", ".join(["(n, n, n, n, n, n, n, n)"] * 400)  # Stock Lean cuts this.
    path = tmp_path / "Large.lean"
    path.write_text(f"set_option maxRecDepth 9999\ntheorem large (n : Nat) : [{tuples}].length = 400 := rfl\n")
    (step,) = extract_file(path, "Large.lean", Lean(toolchain)).steps
    assert "⋯" not in step["state"]
    assert step["state"] == lean.pose(FileTheorem("large", str(path), 2)).text


def test_a_declaration_that_hangs_ends_its_file_with_an_error(toolchain, tmp_path):
    path = tmp_path / "Hang.lean"
    path.write_text("\n\ntheorem hang : True := by\n  sleep 1000000\n  trivial\n")
    (error,) = extract_file(path, "Hang.lean", Lean(toolchain, load_timeout=1)).errors
    assert "did not finish within 1 s" in error


def test_the_demo_steps_are_up_to_date(toolchain):
    """To renew them, run `hier-peft extract Demo.lean --output steps.jsonl --no-context` in hier_peft/demo_data."""
    shipped = [json.loads(line) for line in (DEMO / "steps.jsonl").read_bytes().splitlines()]
    fresh = extract_file(DEMO / "Demo.lean", "Demo.lean", Lean(toolchain))
    assert (fresh.steps, fresh.errors, fresh.skipped) == (shipped, [], {"definition": 16, "other": 3})
    levels = [[span.level for span in get_tagger("lean").tag(step["state"])] for step in shipped]
    assert len(shipped) >= 500
    assert sum(row != sorted(row) for row in levels) >= len(shipped) / 2
