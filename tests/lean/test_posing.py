"""Lean decides which declaration of a row is the theorem, and whether it is one."""

import pytest

from hier_peft.lean import Lean, NotATheoremError, Proved, RestsOnSorryError, Statement, TheoremError
from hier_peft.lean.extraction.lean_files import extract_file

pytestmark = pytest.mark.lean

HELPER = "theorem helper : 1 = 1 := rfl\n\n"
LEMMA = (
    'macro m:declModifiers "lemma" n:declId s:declSig v:declVal : command => `($m:declModifiers theorem $n $s $v)\n'
    'macro "exercise" n:ident ":" t:term ":=" p:term : command => `(theorem $n : $t := $p)\n'
)


@pytest.mark.parametrize(
    "text",
    [
        "open Nat in theorem main : 2 = 2 := by sorry",
        "@[simp] private theorem main : 2 = 2",
        "theorem main : 2 = 2 := by\n  a_tactic_of_another_library [x]\n-- so\n  simp",
        "theorem main : 2 = 2 := by sleep 10000000",
        "theorem main : 2 = 2 := begin sorry end",
        "namespace A\ntheorem main : 2 = 2 := sorry\nend A\n#print axioms A.main",
        "namespace A\ntheorem main : 2 = 2 :=\nend A",
        "namespace A\ntheorem main : 2 = 2 -- twice\nend A",
        "theorem main : 2 = 2 := sorry -- example: n = 3\n/- By the theorem above : it is easy. -/",
        "theorem main : 2 = 2 /- theorem not this -/ := sorry",
        "  theorem main :\n  2 = 2 := by\n    sorry",
        "example : 2 = 2",
        "def main : 2 = 2 := sorry",
        "lemma main : 2 = 2 := by",
        "exercise main : 2 = 2 := sorry",
    ],
)
def test_the_last_declaration_is_posed(lean, text):
    state = lean.pose(Statement("row", HELPER + text, LEMMA))
    assert state.text == "⊢ 2 = 2"
    assert isinstance(lean.run(state, "rfl"), Proved)


def test_a_proof_by_equations_is_left_off(lean):
    text = "theorem t : ∀ n : Nat, let k := n; k = n\n  | 0 => rfl\n  | _ + 1 => rfl"
    assert isinstance(lean.check(Statement("t", text), "intro n; rfl"), Proved)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("lemma main : 1 = 2 := by sorry", "expected command"),
        ("theorem broken : 1 = 1 := by\n  unknown_tactic\n\nlemma main : 1 = 2 := by sorry", "unknown tactic"),
        ("theorem main : 1 = 1 ∑ x in s, x = 2", "expected"),
        ("theorem main : 1 = 1 ∧ (2 = := sorry", "expected"),
        ("-- theorem main : 1 = 2 := by sorry", "`main`, is commented out"),
        ("-- Error: a type changed\n-- theorem main (n : Nat)\n--   : n = 2", "`main`, is commented out"),
        ("/- theorem main :\n  ∑ x in s, x = 2 := sorry -/", "`main`, is commented out"),
        ("/-! example : 1 = 2 := sorry -/", "`example`, is commented out"),
        ("/-- theorem main : 1 = 2 := sorry -/", "expected"),
        ("#exit\ntheorem main : 1 = 2 := sorry", "does not end with a theorem"),
        ("axiom main : 1 = 2", "`axiom`, has no proof"),
        ("structure Main where\n  n : Nat", "`structure`, has no proof"),
        ("mutual\ntheorem main : 1 = 2 := sorry\nend", "`mutual`, has no proof"),
        ("#guard_msgs in\ntheorem main : 1 = 2 := sorry", "has no proof"),
        ("theorem main : Nat := sorry", "not a proposition"),
    ],
)
def test_a_helper_never_takes_the_theorems_place(lean, text, cause):
    for _ in range(2):
        with pytest.raises(TheoremError, match=cause):
            lean.pose(Statement("row", HELPER + text))


def test_nor_does_a_theorem_of_the_header(lean):
    with pytest.raises(TheoremError, match="does not end with a theorem"):
        lean.pose(Statement("row", "-- theorem main (old syntax", HELPER))


@pytest.mark.parametrize(
    "text", ["def f : Nat", "def f := sorry", "abbrev p : Prop := sorry", "example : Nat", "instance : Inhabited Nat"]
)
def test_what_is_no_proposition_is_never_posed_or_checked(lean, text):
    theorem = Statement("row", HELPER + text)
    for call in (lean.pose, lambda it: lean.check(it, "exact default"), lambda it: lean.check_answer(it, "exact 0")):
        with pytest.raises(NotATheoremError, match="not a proposition"):
            call(theorem)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("def a : Nat := sorry\nprivate def b := a + 1\ntheorem t : b = b", "rests on `b`"),
        ("theorem t : (sorry : Nat) = 1", "has a `sorry` in it"),
    ],
)
def test_a_statement_about_a_sorry_says_so(lean, text, cause):
    with pytest.raises(RestsOnSorryError, match=cause):
        lean.pose(Statement("t", text))


def test_extraction_goes_by_type_and_counts_the_rest(toolchain, tmp_path):
    file = tmp_path / "Kinds.lean"
    file.write_text(
        LEMMA + "exercise a : 1 = 1 := by rfl\ninstance b : Nonempty Nat := by exact ⟨0⟩\ndef c : 2 = 2 := by rfl\n"
        "example : Nat := by exact 0\ndef d := 1\ntheorem e : 1 = 1 := rfl\nstructure F where n : Nat\n",
        encoding="utf-8",
    )
    result = extract_file(file, "Kinds.lean", Lean(toolchain))
    assert ([step["theorem"] for step in result.steps], result.errors) == (["a", "b", "c", "e"], [])
    assert result.skipped == {"definition": 2, "other": 1}


def test_what_a_file_cannot_parse_is_counted_once_and_gives_its_cause(lean, tmp_path):
    file = tmp_path / "Mixed.lean"
    file.write_text(
        "theorem a : True := sorry\ntheorem b : (∑ x in s, x) = 1 := by\n  open Nat in sorry\ndef c : Nat := sorry\n"
        "lemma d : True := sorry\ntheorem e : True := sorry\nexample : Unknown.thing := sorry\n"
        "mutual\ntheorem f : True := sorry\nend\n",
        encoding="utf-8",
    )
    found = lean.open_declarations(file)
    assert ([theorem.line for theorem in found.theorems], found.others) == ([1, 2, 5, 6, 7, 8], ["c"])
    causes = {2: "expected", 5: "expected command", 7: "Unknown", 8: "mutual"}
    for theorem in found.theorems:
        if theorem.line in causes:
            with pytest.raises(TheoremError, match=causes[theorem.line]):
                lean.pose(theorem)
        else:
            assert lean.pose(theorem).text == "⊢ True"
