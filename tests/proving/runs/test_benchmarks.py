import json
import re
import time
from collections import Counter

import pytest

from hier_peft.common.lean_text.old_mathlib import BENCHMARKS, current_header, current_statement

SUM, PRODUCT = "`∑ x in s` to `∑ x ∈ s`", "`∏ x in s` to `∏ x ∈ s`"
TYPED_SUM = "`∑ x : T in s` to `∑ x ∈ (s : Finset T)`"
NORM = "(Norm.norm : ℂ → ℝ)"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("∑ i in s, i", "∑ i ∈ s, i"),
        ("∏i₁ in(s), i₁", "∏i₁ ∈(s), i₁"),
        ("∑ _ -- in\n  in s, 1", "∑ _ -- in\n  ∈ s, 1"),
        ("∑ i in s, ∏ j in t i, j", "∑ i ∈ s, ∏ j ∈ t i, j"),
        ("∑ i in range (∑ j in s, j), i", "∑ i ∈ range (∑ j ∈ s, j), i"),
        ("∑ (a, b) in s, a * b", "∑ ⟨a, b⟩ ∈ s, a * b"),
        ("∑ ⟨⟨a, b⟩, c⟩ in s, c", "∑ ⟨⟨a, b⟩, c⟩ ∈ s, c"),
        ("∑ n : ℤ in Icc 0 4, n", "∑ n ∈ (Icc 0 4 : Finset ℤ), n"),
        ("∑ n:ℤ in {1, 2}, n", "∑ n ∈ ({1, 2} : Finset ℤ), n"),
        ("∑ (n : Fin (k + 1)) in s, n", "∑ n ∈ (s : Finset (Fin (k + 1))), n"),
        ("∏ ⟨a, b⟩ : ℕ × ℤ in s, b", "∏ ⟨a, b⟩ ∈ (s : Finset (ℕ × ℤ)), b"),
        ("∑ n : ℤ in s.filter fun m => ∃ k, m < k, n", "∑ n ∈ (s.filter fun m => ∃ k, m < k : Finset ℤ), n"),
        ("∑ a : A in f <| ∑ b : B in t, b, a", "∑ a ∈ (f <| ∑ b ∈ (t : Finset B), b : Finset A), a"),
        ("∑ i in s, ∫ x in a..b, x ^ i", "∑ i ∈ s, ∫ x in a..b, x ^ i"),
        ("Complex.abs 2 = abs x", f"{NORM} 2 = abs x"),
        ("(h : QuotientMap f)", "(h : Topology.IsQuotientMap f)"),
        ("‖⟪a + b, f c⟫_ℂ‖", "‖(Inner.inner ℂ (a + b) (f c))‖"),
        ("theorem exercise_1_14 (w : ℂ) : abs w = |1|", f"theorem exercise_1_14 (w : ℂ) : {NORM} w = |1|"),
        ("theorem exercise_3_7 : sqrt 1 = Real.sqrt 1", "theorem exercise_3_7 : Real.sqrt 1 = Real.sqrt 1"),
    ],
)
def test_a_statement_is_rewritten_once(old, new):
    rewritten, changes = current_statement(old)
    assert rewritten == new
    assert changes
    assert current_statement(new) == (new, [])


@pytest.mark.parametrize(
    "statement",
    [
        "",
        "∫ x in a..b, x",
        "∀ᶠ x in l, p x",
        "open Real in\ntheorem t : ∑ i ∈ s, i = 0",
        "∑ i, ∫ x in s, f i x",
        "∑ i : Fin 2, ∫ x in s, f i x",
        "∑ (i : A) (j : B), ∫ x in s, x",
        "∑ (a, b) ∈ s, ∫ x in t, x",
        "∑ i ∈ open Finset in range 2, i",
        "∑ i : open Nat in T, i",
        "∑' n, ∑ᶠ m, f n m",
        "∑ min, min",
        "∑ n : ℤ in s",
        '-- ∑ i in s, i\n/- Complex.abs /- ∑ i in s, i -/ -/ "∏ i in s, QuotientMap"',
        "Complex.abs_nonneg ∧ Complex.abs.map_one ∧ My.QuotientMap f ∧ IsQuotientMap f ∧ (f x).QuotientMap",
        "theorem other (z : ℂ) (n : ℤ) : abs n = sqrt 4",
    ],
)
def test_everything_else_is_kept(statement):
    assert current_statement(statement) == (statement, [])


def test_each_kind_of_change_is_reported_once():
    _, changes = current_statement("∑ a in s, ∑ b in s, ∏ c in s, ∑ d : ℤ in t, Complex.abs d")
    assert changes == [SUM, PRODUCT, TYPED_SUM, f"`Complex.abs` to `{NORM}`"]


@pytest.mark.parametrize("start", ["", "∑", "∑ x :", "∑ (a,", "∑ (x :", "⟪"])
@pytest.mark.parametrize("piece", [" ", "(", ")", ") ", "a,", "∑ x : T ", "∑ x : T in ", "∑ x : T in s, ", "⟪a", "\n"])
def test_long_broken_text_takes_linear_time(start, piece):
    began = time.process_time()
    current_statement(start + piece * (50_000 // len(piece)))
    assert time.process_time() - began < 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import Mathlib.A.B\nimport Mathlib.C\n\nopen Real", "import Mathlib\n\nopen Real"),
        ("import Aesop\nimport Mathlib.A\nimport Mathlib\n", "import Aesop\nimport Mathlib\n"),
        ("import Mathlib.A -- why\r\nimport Mathlib.B\r\nopen Nat", "import Mathlib -- why\r\nopen Nat"),
        ("/-\nimport Mathlib.A\n-/\nimport Mathlib.B", "/-\nimport Mathlib.A\n-/\nimport Mathlib"),
        ("open Real Complex\ndef r := sqrt 3", "open Real Complex\ndef r := Real.sqrt 3"),
    ],
)
def test_a_header_is_brought_up_to_date(old, new):
    assert current_header(old) == new


@pytest.mark.parametrize(
    "header",
    ["", "import MathlibExtras.A\n", "open Complex\ndef r := sqrt 3", *(header for _, header in BENCHMARKS.values())],
)
def test_a_current_header_is_kept(header):
    assert current_header(header) == header


def read(shared_data, name):
    lines = (shared_data / "benchmarks" / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


@pytest.mark.parametrize(
    ("name", "with_operators", "rewritten", "headers"),
    [("minif2f", 64, 65, 0), ("minif2f_llmstep", 65, 66, 0), ("proofnet", 13, 24, 2)],
)
def test_the_published_statements(shared_data, name, with_operators, rewritten, headers):
    counts = Counter()
    for row in read(shared_data, name):
        old = row.get("formal_statement") or row["statement"]
        new, changes = current_statement(old)
        assert bool(changes) == (new != old)
        assert not re.search(r"[∑∏][^,]*\bin\b", new)
        assert new.count("∫") == len(re.findall(r"∫[^,]*\bin\b", new))
        assert current_statement(new) == (new, [])
        counts["operators"] += any(change[1] in "∑∏" for change in changes)
        counts["rewritten"] += bool(changes)
        counts["headers"] += current_header(row.get("header", "")) != row.get("header", "")
    assert counts == Counter(operators=with_operators, rewritten=rewritten, headers=headers)


def test_every_bare_abs_that_is_rewritten_was_the_complex_one(shared_data):
    """The rows carry the goal that the Mathlib of their time printed, where a real `abs x` shows as `|x|`."""
    rows = [row for row in read(shared_data, "proofnet") if NORM in current_statement(row["formal_statement"])[0]]
    assert len(rows) == 8
    for row in rows:
        assert current_statement(row["formal_statement"])[0].count(NORM) == row["goal"].count("Complex.abs")
