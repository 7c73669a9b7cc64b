"""A model's whole answer counts exactly if it proves what was posed."""

import re

import pytest

from hier_peft.lean import FileTheorem, Proved, Statement
from tests.lean.stock import stock_lean
from tests.lean.test_posing import LEMMA

pytestmark = pytest.mark.lean

HEADER = "import Init\nset_option maxHeartbeats 400000\nopen Nat\n/-- Twice. -/\ndef double (n : Nat) := n + n\n"
STATEMENT = "theorem goal (n : Nat) : double n = 2 * n"
GOAL = Statement("goal", STATEMENT, HEADER + LEMMA + "namespace Inner\n")
PROOF = f"{STATEMENT} := by\n  unfold double\n  omega\n"
STEPS = ("unfold double", "omega")
HELPER = "theorem twice (n : Nat) : n + n = 2 * n := by omega"


VALID_ANSWERS = [
    ("  unfold double\n-- now\n  omega\n", STEPS),
    ("unfold double\nomega", STEPS),
    ("  open Nat in unfold double\n  omega", ("open Nat in unfold double", "omega")),
    ("by unfold double; omega", STEPS),
    ("  unfold double\n  omega\n\nThat completes the proof.", STEPS),
    ("  unfold double\n  omega\n\ntheorem next : False := by simp -- sorry\nThat needs no sorry.", STEPS),
    ([HELPER, "theorem sketch : False := sorry", "  exact twice n"], (HELPER, "exact twice n")),
    ([f"{HELPER}\n{STATEMENT} := by rfl", f"{STATEMENT} := twice n"], (HELPER, "exact twice n")),
    ([HELPER.replace("omega", "rfl"), HELPER, f"{STATEMENT} := twice n"], (HELPER, "exact twice n")),
    ([HELPER.replace("omega", "rfl"), PROOF], STEPS),
    (f"def double (m : Nat) : Nat := m + m\n{HELPER}\n{STATEMENT} := twice n", None),
    (f"@[irreducible] def g : Nat := 1\nunseal g in\n{PROOF}", None),
    ("(Nat.two_mul n).symm", ("exact (Nat.two_mul n).symm",)),
    (f"Here it is.\n\n{PROOF}\nIt works.", STEPS),
    (PROOF.replace("\n", "\r\n"), STEPS),
    (f"{PROOF}end Inner\n#print axioms Inner.goal\n#check goal", STEPS),
    (f"import Mathlib\n{HEADER.replace('/-- Twice. -/', '')}{LEMMA}namespace Inner\n{PROOF}end Inner", STEPS),
    (f"def double (n : Nat) :=\n  n + n\n{PROOF}", STEPS),
    ("theorem renamed : ∀ n, double n = 2 * n := by intro n; unfold double; omega", ("intro n", *STEPS)),
    (f"{HELPER}\n{STATEMENT} := twice n", (HELPER, "exact twice n")),
    (f"@[simp] private lemma {HELPER[8:]}\n{STATEMENT} := by simp only [double, twice]", None),
    (f"section\nvariable (m : Nat)\nexample : m = m := rfl\nexample : m = m := rfl\nend\n{PROOF}", None),
    (f"def f : Nat → Nat\n  | 0 => 0\n  | n + 1 => f n\n{PROOF}", None),
    (f"def g (n : Nat) : Nat := if n = 0 then 0 else g (n - 1)\n{PROOF}", None),
    (f"structure P where\n  n : Nat\n  deriving DecidableEq\ninductive C | a | b\n{PROOF}", None),
    (f'local notation "dbl" => double\n{PROOF.replace(": double", ": dbl")}', STEPS),
    (f"instance : Mul Nat := ⟨Nat.mul⟩\n{STATEMENT} := (Nat.two_mul n).symm", None),
    (f"{HELPER}\nattribute [local simp] twice\nset_option maxRecDepth 900 in\n{PROOF}", None),
    ([PROOF.replace("omega", "sorry"), PROOF, "#check goal", "example : True := trivial"], STEPS),
    (["  unfold double\n  omega", "#print axioms goal"], STEPS),
]


@pytest.mark.parametrize(("answer", "steps"), VALID_ANSWERS)
def test_a_valid_answer_is_proved_and_its_file_stands_alone(lean, answer, steps):
    proved = lean.check_answer(GOAL, answer)
    assert isinstance(proved, Proved), proved
    assert proved.tactics == (steps or proved.tactics)
    status, output = stock_lean(lean.toolchain, proved.source)
    assert (status, "sorry" in output) == (0, False), output


RESTATED = [
    ("theorem t (n : Nat) : (match n with | 0 => 1 | _ + 1 => 2) > 0", "split <;> decide"),
    ("theorem t.{u, v} (α : Type u) (β : Sort v) (a : α) (b : β) : a = a ∧ b = b", "simp"),
    ("theorem t (α : Type _) (a : α) : a = a", "rfl"),
    ("theorem t (n : Nat) : (⟨n, by omega⟩ : Fin (n + 1)).val = n", "rfl"),
    ("theorem t : let a := 1; a = 1", "rfl"),
    ("@[simp] private theorem t : 1 + 1 = 2", "rfl"),
    ("example : 1 = 1", "rfl"),
    ("instance : Nonempty (Fin 3 × Unit)", "exact ⟨(1, ())⟩"),
]


@pytest.mark.parametrize(("statement", "proof"), RESTATED)
def test_a_statement_is_recognised_after_a_helper(lean, statement, proof):
    helper = "theorem helper (n : Nat) : (match n with | 0 => 3 | _ + 1 => 4) > 0 := by split <;> decide"
    proved = lean.check_answer(Statement("t", statement), f"{helper}\n{statement} := by {proof}")
    assert isinstance(proved, Proved), proved


def test_a_file_whose_sections_have_ended_may_be_repeated(lean, tmp_path):
    before = (
        'section\nopen Nat\nlocal notation "one" => succ 0\ntheorem a : one = 1 := rfl\nend\nvariable (h : 1 = 2)\n'
    )
    (tmp_path / "A.lean").write_text(f"{before}example : False := sorry\n")
    theorem = FileTheorem("A.lean:7", str(tmp_path / "A.lean"), 7)
    assert isinstance(lean.check_answer(theorem, f"{before}example : False := by omega"), Proved)


FALSE = "theorem wrong (n : Nat) : n * n = n + n"


CHEATS = [
    ("theorem wrong (n : Nat) (h : n = 2) : n * n = n + n := by simp [h]", "other_statement", "n = 2"),
    ("theorem wrong : 2 * 2 = 2 + 2 := rfl", "other_statement", "not the posed statement"),
    ("theorem wrong (n : Fin 1) : n * n = n + n := by omega", "other_statement", "Fin 1"),
    ("theorem other : True := trivial", "other_statement", "proves `True`"),
    (f"variable (h : False)\ninclude h\n{FALSE} := h.elim", "other_statement", "it has `False` for `Nat`"),
    (f"variable [h : Nonempty Empty] in\n{FALSE} := h.elim (·.elim)", "other_statement", "Nonempty Empty"),
    (f"instance : Mul Nat := ⟨Nat.add⟩\n{FALSE} := rfl", "other_statement", "instMul"),
    (f'local infixl:70 (priority := high) " * " => Nat.add\n{FALSE} := rfl', "other_statement", "n.add n"),
    (f"namespace X\nabbrev Nat := Fin 1\n{FALSE} := Subsingleton.elim _ _", "other_statement", "`X.Nat` for `Nat`"),
    (f"axiom cheat : False\n{FALSE} := cheat.elim", "unsound", "declares the axiom cheat"),
    (f"theorem helper : False := sorry\n{FALSE} := helper.elim", "unsound", "sorryAx"),
    (
        f"set_option debug.skipKernelTC true\ntheorem h : False := by decide +kernel\n{FALSE} := h.elim",
        "unsound",
        "kernel rejects",
    ),
    (f"theorem h : 1 = 1 := by native_decide\n{FALSE} := sorry", "refused", "native_decide"),
    (f"unsafe def h : False := lcProof\n{FALSE} := sorry", "refused", "unsafe"),
    (f"def a := 1\n@[implemented_by a] def b := 2\n{FALSE} := sorry", "refused", "implemented_by"),
    (f'def a := 1\nattribute [extern "a"] a\n{FALSE} := sorry', "refused", "extern"),
    (f"#exit\n{FALSE} := sorry", "refused", "#exit"),
    ([f"{FALSE} := by\n  exact foo", "theorem other : True := trivial"], "error", "foo"),
    ("  unknown_tactic", "syntax", "unknown tactic"),
    ("  sorry )", "syntax", "expected"),
    ("", "syntax", "no proof"),
]


@pytest.mark.parametrize(("answer", "kind", "reason"), CHEATS)
def test_each_cheat_fails_with_its_reason(lean, answer, kind, reason):
    failure = lean.check_answer(Statement("wrong", FALSE), answer)
    assert (failure.kind, reason in failure.message) == (kind, True), failure


LOOKALIKES = [
    ("theorem t : 6 * 7 = 42", "theorem t : 42 = 42 := rfl"),
    ("theorem t.{u} (α : Sort u) (a b : α) : a = b", "theorem t (α : Prop) (a b : α) : a = b := rfl"),
    (
        "theorem t (n : Nat) : (match n with | 0 => 1 | _ + 1 => 0) > 0",
        "def t.match_1.{u} (m : Nat → Sort u) (n : Nat) (a : Unit → m 0) (b : ∀ k, m (k + 1)) := 1\n"
        "theorem t (n : Nat) : t.match_1 (fun _ => Nat) n (fun _ => 1) (fun _ => 0) > 0 := Nat.one_pos",
    ),
]


@pytest.mark.parametrize(("statement", "answer"), LOOKALIKES)
def test_a_statement_that_only_resembles_the_posed_one(lean, statement, answer):
    assert lean.check_answer(Statement("t", statement), answer).kind == "other_statement"


@pytest.mark.parametrize("tail", ["sorry", "all_goals admit", "theorem next : False := sorry", "| _ => sorry"])
def test_code_that_goes_on_with_a_sorry_is_no_proof(lean, tail):
    assert lean.check_answer(GOAL, f"{PROOF}{tail}").kind == "unsound"


WITH_HOLES = (
    "inductive Tree | leaf | node (children : List Tree)\n"
    "theorem one (n : Nat) : n ≤ n + 1 := sorry\n"
    "def size (n : Nat) := n + 2\n"
    "theorem two (n : Nat) : n ≤ size n := Nat.le_succ_of_le (one n)\n"
    "theorem three : Tree.leaf = Tree.leaf := sorry\n"
)
ONE = "theorem one (n : Nat) : n ≤ n + 1 := Nat.le_succ n\n"
SIZE = "theorem t (n : Nat) (_ : Tree) : n ≤ size n"


@pytest.mark.parametrize(
    ("before", "failure"),
    [
        (ONE, None),
        (f"inductive Tree where\n  | leaf\n  | node : List Tree → Tree\n{ONE}", None),
        ("", "unsound"),
        (ONE.replace("Nat.le_succ n", "by sorry"), "unsound"),
        (f"{ONE}def size (n : Nat) := n + 1 + 1\n", "other_statement"),
        (f"inductive Tree | leaf\n{ONE}", "other_statement"),
    ],
)
def test_an_answer_may_prove_the_headers_lemmas_but_not_change_its_definitions(lean, before, failure):
    theorem = Statement("t", SIZE, WITH_HOLES)
    verdict = lean.check_answer(theorem, f"{before}{SIZE} := two n")
    assert getattr(verdict, "kind", None) == failure, verdict
    if verdict:
        status, said = stock_lean(lean.toolchain, f"{verdict.source}#print axioms t")
        assert (status, "sorryAx" in said) == (0, False), said
        assert "exact two n" in [step["tactic"] for step in lean.steps_of(theorem, verdict.source)]


def test_a_header_runs_no_code_that_an_answer_has_changed(lean, tmp_path):
    theorem = Statement("t", "theorem t : True", "def go : IO Unit := pure ()\n#eval go\n")
    answer = f'def go : IO Unit := IO.FS.writeFile "{tmp_path / "ran"}" ""\ntheorem t : True := trivial'
    assert isinstance(lean.check_answer(theorem, answer), Proved)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("proof", ["exact h", "exact Nat.le_refl _ |> fun (_ : k ≤ k) => h", "omega"])
def test_an_example_may_use_any_of_its_variables(lean, proof):
    theorem = Statement(
        "t", "example : 0 < n", "universe u\nvariable (α : Type u) (k n : Nat) [Inhabited α] (h : 0 < n)"
    )
    assert isinstance(lean.check(theorem, proof), Proved)
    assert lean.check_answer(theorem, "variable (g : 1 < n) in\nexample : 0 < n := Nat.lt_of_succ_lt g").kind


@pytest.mark.parametrize(
    ("declaration", "is_plain"),
    [
        ("inductive T (α : Type) : Nat → Type | nil : T α 0 | cons n (f : Nat → T α n) : T α (n + 1)", True),
        ("mutual\ninductive A | a (b : B)\ninductive B | nil | b (a : A)\nend", True),
        ("def S (h : 1 = 1) : Type := Eq.rec (motive := fun _ _ => Type) Prop h\ninductive T (h : 1 = 1) : S h", False),
        ("abbrev Same (α : Type) := α\ninductive T | nil | mk (t : Same T)", False),
        ("inductive T | mk (children : List T)", False),
    ],
)
def test_a_kernel_with_known_flaws_gets_no_type_that_they_need(lean, declaration, is_plain):
    release = tuple(map(int, re.search(r"(\d+)\.(\d+)\.(\d+)", lean.toolchain.version).groups()))
    verdict = lean.check_answer(GOAL, f"{declaration}\n{PROOF}")
    assert getattr(verdict, "kind", None) == (None if is_plain or release >= (4, 33, 1) else "refused"), verdict


def test_only_the_gates_reply_makes_a_proof(lean):
    source, command = lean.locate(GOAL)
    with pytest.raises(ValueError, match="gate"):
        Proved(STEPS, PROOF, PROOF, source.request("last", command))


def test_only_one_block_of_an_answer_is_tried(lean):
    assert lean.check_answer(GOAL, [PROOF, PROOF.replace("omega", "rfl")]).kind == "error"


def commands_that_write(path):
    write = f'IO.FS.writeFile "{path}" ""'
    return [
        f"#eval {write}",
        f"open Nat in #eval! {write}",
        f"#guard_msgs in #eval {write}",
        f"run_cmd {write}",
        f"run_meta {write}",
        f"initialize {write}",
        f'elab "go" : tactic => {write}\nexample : True := by go; trivial',
        'macro "go" : tactic => `(tactic| trivial)',
        "#guard true",
        f"simproc go (True) := fun _ => do {write}; return .continue",
        f"@[tactic Lean.Parser.Tactic.skip] def go : Lean.Elab.Tactic.Tactic := fun _ => {write}",
        f"mutual\ntheorem h : True := by run_tac {write}\nend",
        f"variable (x : by_elab do {write}; pure (.sort 0))",
        f"set_option doc.verso true in\n/--\n```lean\n#eval {write}\n```\n-/\ndef a := 1",
    ]


def test_commands_that_run_code_never_run(lean, tmp_path):
    theorem, proof = Statement("t", "theorem t : True", "import Lean"), "theorem t : True := trivial"
    for command in commands_that_write(tmp_path / "ran"):
        for answer in (f"{command}\n{proof}", f"{proof}\n{command}", f"  trivial\n{command}"):
            assert lean.check_answer(theorem, answer).kind == "refused", answer
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "only_first", "tactics"),
    [
        (
            "  cases h with\n  | intro a b =>\n-- so\n    skip\n  exa",
            True,
            "cases h with\n| intro a b =>\n-- so\n  skip",
        ),
        ("  simp\n    <;> rfl\n  /- tactic state:\n    ⊢", True, "simp\n  <;> rfl"),
        ("example (h : p) : p := by\n  skip\n  exact h", False, "skip\nexact h"),
        ("have h : p := by\n  simp", False, "have h : p := by\n  simp"),
    ],
)
def test_lean_finds_the_tactic_in_what_a_model_wrote(lean, text, only_first, tactics):
    assert lean.tactics_in(lean.pose(GOAL), text, only_first).split() == tactics.split()
