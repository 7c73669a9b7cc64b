import pytest

from hier_peft.lean import Failure, FileTheorem, Lean, Proved, Statement
from hier_peft.lean.extraction.lean_files import extract_file

pytestmark = pytest.mark.lean

FALSE = Statement("wrong", "theorem wrong : 1 = 2")


FALSE_PROOFS = [
    ("sorry", "unsound", "sorry"),
    ("admit", "unsound", "sorry"),
    ("stop rfl", "unsound", "sorry"),
    ("exact sorryAx _ false", "unsound", "sorry"),
    ("exact foo", "error", "foo"),
    ("exact wrong", "error", "wrong"),
    ("exact _", "error", "placeholder"),
    ("set_option debug.skipKernelTC true in decide +kernel", "unsound", "kernel rejects"),
    ("set_option debug.byAsSorry true in exact by rfl", "unsound", "sorry"),
    ("skip\n#exit", "syntax", ""),
    ("skip\naxiom cheat : False", "syntax", ""),
    ("skip /- never closed", "syntax", "comment"),
    ("native_decide", "refused", "native_decide"),
    ("decide +native", "refused", "native"),
    ("decide (config := { native := true })", "refused", "native"),
    ("exact Lean.ofReduceBool _ _ rfl", "refused", "ofReduceBool"),
    ("exact unsafe lcProof", "refused", "unsafe"),
    ('have := include_str "lakefile.toml"', "refused", "include_str"),
    ("let rec @[init] go : Nat := 1", "refused", "@["),
]


@pytest.mark.parametrize(("proof", "kind", "cause"), FALSE_PROOFS)
def test_a_false_proof_fails_as_a_step_and_as_a_whole(lean, proof, kind, cause):
    for result in (lean.run(lean.pose(FALSE), proof), lean.check(FALSE, proof)):
        assert result.kind == kind
        assert cause in result.message


def test_a_search_tactic_that_gives_up_proves_nothing(toolchain):
    # Few imports keep the index that `apply?` builds small.
    theorem = Statement("t", "theorem t (p : Prop) : p", "prelude\nimport Init.Core")
    with Lean(toolchain, tactic_timeout=300) as lean:
        assert lean.run(lean.pose(theorem), "apply?").kind == "unsound"
        assert lean.check(theorem, "apply?").kind == "unsound"


@pytest.mark.parametrize("trailer", ["#exit", "theorem more : True := trivial", "end", ")"])
def test_nothing_may_follow_a_true_proof(lean, trailer):
    true = Statement("right", "theorem right : 1 = 1")
    assert isinstance(lean.check(true, "rfl"), Proved)
    assert lean.check(true, f"rfl\n{trailer}").kind == "syntax"


@pytest.mark.parametrize(
    "setting", ["set_option Elab.async true", "set_option debug.skipKernelTC true", "set_option warningAsError false"]
)
def test_no_header_option_lets_a_false_proof_through(lean, setting):
    theorem = Statement("wrong", "theorem wrong : 1 = 2", setting)
    assert all(isinstance(lean.check(theorem, proof), Failure) for proof in ["decide +kernel", "rfl", "sorry"])


@pytest.mark.parametrize(
    ("header", "statement", "proof"),
    [
        ("axiom cheat : False", "theorem t : 1 = 2", "exact cheat.elim"),
        # Hidden in a macro, it gets past the refusal, and the axiom that it generates gives it away.
        ('macro "quick" : tactic => `(tactic| native_decide)', "theorem t : 1 = 1", "quick"),
    ],
)
def test_only_the_three_standard_axioms(lean, header, statement, proof):
    result = lean.run(lean.pose(Statement("t", statement, header)), proof)
    assert (result.kind, "depends on the axiom" in result.message) == ("unsound", True)


WITH_META = """\
import Lean.Elab.Tactic.Basic
open Lean.Elab.Tactic
elab "drop_goals" : tactic => setGoals []
elab "leave_hole" : tactic => do
  (← getMainGoal).assign (← Lean.Meta.mkFreshExprMVar (← (← getMainGoal).getType))
elab "wrong_term" : tactic => do (← getMainGoal).assign (Lean.mkConst ``True.intro)
"""


def test_tactics_that_only_seem_to_close_the_goal(lean):
    state = lean.pose(Statement("wrong", "theorem wrong : 1 = 2", WITH_META))
    for tactic in ["drop_goals", "leave_hole", "wrong_term"]:
        assert lean.step(state, tactic).goals == ()
        assert isinstance(lean.run(state, tactic), Failure)


def test_code_is_refused_before_it_runs(lean, tmp_path):
    theorem = Statement("wrong", "theorem wrong : 1 = 2", WITH_META)
    write = f'IO.FS.writeFile "{tmp_path / "ran"}" ""'
    for proof in [
        f"run_tac {write}",
        f"first | fail | (try run_tac {write})",
        f"exact by_elab do {write}; pure default",
        f"simp (config := {{ maxSteps := unsafe (unsafeIO ({write})).toOption.toList.length }})",
    ]:
        assert lean.run(lean.pose(theorem), proof).kind == "refused"
        assert lean.check(theorem, proof).kind == "refused"
    assert lean.check(theorem, f"exact wrong\ndecreasing_by run_tac {write}").kind == "refused"
    assert not list(tmp_path.iterdir())


def test_a_refused_word_in_a_comment_or_a_name_is_harmless(lean):
    assert isinstance(
        lean.check(Statement("t", "theorem t (native : Nat) : native = native"), "-- run_tac\nrfl"), Proved
    )


def test_two_hundred_proofs_of_the_library_are_accepted(lean, toolchain):
    accepted = 0
    for file in ["Init/Data/Nat/Gcd.lean", "Init/Data/Nat/Basic.lean", "Init/Data/Int/Lemmas.lean"]:
        steps = extract_file(toolchain.sources / file, file, Lean(toolchain)).steps
        proofs = {}
        for step in steps:
            if step["block"] == 0:
                proofs.setdefault(FileTheorem(step["theorem"], file, step["line"]), []).append(step["tactic"])
        results = {theorem.name: lean.check(theorem, proof) for theorem, proof in proofs.items()}
        assert {name: result for name, result in results.items() if not isinstance(result, Proved)} == {}
        accepted += len(results)
    assert accepted >= 200
