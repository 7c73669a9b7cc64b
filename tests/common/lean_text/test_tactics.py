import pytest

from hier_peft.common.lean_text.tactics import first_tactic


@pytest.mark.parametrize(
    ("text", "tactic", "is_whole"),
    [
        ("  intro h\n  ex", "intro h", True),
        ("  intro h\n  ", "intro h", False),
        ("  intro h\n```", "intro h", True),
        ("  intro h\n  /- tactic state:\n    ⊢", "intro h", True),
        ("  cases h with\n  | inl a => ?_\n  | inr b => ?_\n  rfl", "cases h with\n| inl a => ?_\n| inr b => ?_", True),
        ("  have : p := by\n    simp\n    rfl", "have : p := by\n  simp\n  rfl", False),
        ("  cases n <;>\n  simp\n  <", "cases n <;>\nsimp\n<", False),
        ("  simp [a,\n  b]\n  rfl", "simp [a,\nb]", True),
        ("  calc a = b := x\n  _ = c := y\n  done", "calc a = b := x\n_ = c := y", True),
        ("  -- First we\n  -- split.\n  constructor\n  -- Then\n  rfl", "-- First we\n-- split.\nconstructor", True),
        ("  /- First we\n  split, and\n  then", "", False),
    ],
)
def test_the_first_tactic_of_a_proof_that_is_being_written(text, tactic, is_whole):
    assert first_tactic(text) == (tactic, is_whole)
