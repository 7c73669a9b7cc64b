import pytest

from hier_peft import HierPeftError
from hier_peft.common.user_files.report import Report
from hier_peft.data import read_examples
from hier_peft.data.prompts.examples import Example

STEP = Example("step", "n : ℕ\n⊢ p", "simp", "t")
STATEMENT = "theorem t (n : ℕ := 1) : let m := n; p m"
PROOF = Example("proof", f"import A\n\n/-- x := y -/\n{STATEMENT} := by\n", "  have h : q := by simp\n  exact h", "t")
OPENING = {"name": "t", "header": "import A\n\n", "informal_prefix": "/-- x := y -/\n"}
CHAT = Example("chat", "", "simp", messages=(("user", "⊢ p"),))
QUESTION, ANSWER = {"role": "user", "content": "⊢ p"}, {"role": "assistant", "content": "simp"}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"full_name": "t", "traced_tactics": [{"state_before": STEP.text, "tactic": "<a>simp</a>"}]}, STEP),
        ({"Full_Name": "t", "Traced_Tactics": [{"State_Before": STEP.text, "Tactic": "simp"}]}, STEP),
        ({"id": "t", "state_before": STEP.text, "tactic": "simp", "state_after": "", "formal_statement": "x"}, STEP),
        ({"declId": "t", "decl": "theorem", "state": STEP.text, "nextTactic": "simp", "srcUpToTactic": ""}, STEP),
        ({"name": "t", "state": STEP.text.replace(" ", "\xa0"), "tactic": "simp"}, STEP),
        ({"theory": "t", "state": STEP.text, "step": "simp"}, STEP),
        ({"name": "t", "input": f"[GOAL]{STEP.text}[PROOFSTEP]", "output": "simp<|endoftext|>"}, STEP),
        ({"name": "t", "text": f"[GOAL]{STEP.text}[PROOFSTEP]simp"}, STEP),
        ({"goals": ["⊢ p", "⊢ q"], "tactic": "simp"}, Example("step", "⊢ p\n\n⊢ q", "simp")),
        ({"goals": [{"pp": "⊢ p"}, {"pp": "⊢ q"}], "tactic": "simp"}, Example("step", "⊢ p\n\n⊢ q", "simp")),
        ({"goals": '[{"pp": "⊢ p"}, {"pp": "⊢ q"}]', "tactic": "simp"}, Example("step", "⊢ p\n\n⊢ q", "simp")),
        ({"prompt": "⊢ p\n", "completion": " simp"}, Example("prompt", "⊢ p\n", " simp")),
        ({"instruction": "Go.", "input": "⊢ p", "output": "simp"}, Example("prompt", "Go.\n\n⊢ p", "simp")),
        ({"messages": [QUESTION, ANSWER]}, CHAT),
        ({"prompt": [QUESTION], "completion": [ANSWER]}, CHAT),
        ({"conversations": [{"from": "human", "value": "⊢ p"}, {"from": "gpt", "value": "simp"}]}, CHAT),
        ({"problem_id": "t", "full_proof": PROOF.text + PROOF.target + "\n"}, PROOF),
        (OPENING | {"formal_statement": f"{STATEMENT} := by\n", "formal_proof": PROOF.target}, PROOF),
        (OPENING | {"formal_statement": f"{STATEMENT} := sorry", "proof": PROOF.target}, PROOF),
        (OPENING | {"formal_statement": f"{STATEMENT} :=", "proof": f"by\n{PROOF.target}"}, PROOF),
        (OPENING | {"statement": STATEMENT, "proof": f":= by\n{PROOF.target}"}, PROOF),
        (OPENING | {"statement": STATEMENT, "proof": f"{STATEMENT} := by\n{PROOF.target}"}, PROOF),
        (OPENING | {"formal_statement": f"{STATEMENT} := by sorry"}, Example("proof", PROOF.text, None, "t")),
        ({"statement": "lemma l : p -- c", "proof": "simp"}, Example("proof", "lemma l : p := by -- c\n", "  simp")),
        ({"statement": "Lemma l : P.", "proof": "auto. Qed."}, Example("proof", "Lemma l : P.", "auto. Qed.")),
        ({"statement": 'lemma l: "P"', "proof": "by simp"}, Example("proof", 'lemma l: "P"', "by simp")),
        ({"full_proof": "lemma l : p := rfl"}, Example("proof", "lemma l : p :=\n", "  rfl")),
    ],
)
def test_layouts(row, expected):
    assert list(read_examples([row])) == [expected]


@pytest.mark.parametrize(
    "columns", [{"state": "in", "tactic": "state"}, "state=IN, tactic=state", ["state=in", "tactic=state"]]
)
def test_the_user_names_the_columns(columns):
    rows = [{"in": STEP.text, "state": "simp", "tactic": "other", "name": "t"}]
    assert list(read_examples(rows, columns=columns)) == [STEP]


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        ({"goals": [{"pp": "⊢ p"}], "kind": "Lean.Parser.Tactic.simp", "ppTac": "simp"}, "tactic=ppTac"),
        ({"prompt": "Prove it.", "weight": 1.0, "target": "simp"}, "completion=target"),
        ({"next": "simp", "before": "⊢ p"}, "state=before,tactic=next"),
        ({"code": "simp", "lean4": "theorem t : p := by"}, "statement=lean4,proof=code"),
    ],
)
def test_the_columns_that_an_error_suggests_do(row, columns):
    with pytest.raises(HierPeftError, match=f"--columns {columns}\\."):
        list(read_examples([row]))
    assert [example.target.strip() for example in read_examples([row], columns=columns)] == ["simp"]


@pytest.mark.parametrize(
    "others",
    [
        {"prop_loc": "Lists/Facts.lean:4", "deps": "import Std"},
        {"proof_url": "https://example.org/p", "proof_line": "12", "commit": "45f65c8b"},
        {"proof_files": [["Facts.lean", 4]]},
    ],
)
def test_no_column_that_says_where_a_theorem_is_from_is_suggested_as_its_proof(others):
    with pytest.raises(HierPeftError, match=r"--columns statement=prop_defn\."):
        list(read_examples([{"full_name": "t", "prop_defn": "theorem t : p := by sorry", **others}]))


def test_pisas_files_give_the_steps_inside_proofs_by_lemma():
    state = "proof (prove)\ngoal (1 subgoal):\n 1. {}".format
    first = [["", 'lemma a:\n  "P"', 0, ""], [state("P"), "(* easy *)", 1, ""], [state("P"), "by simp", 1, ""]]
    second = [["theorem a: P", 'lemma b: "Q"', 0, ""], [state("Q"), "by auto", 1, ""]]
    expected = [
        Example("step", state("P"), "by simp", 'lemma a: "P"'),
        Example("step", state("Q"), "by auto", 'lemma b: "Q"'),
    ]
    theory = {"file_name": "A.thy", "problem_names": [], "translations": [*first, ["", "end", 0, ""], *second]}
    assert list(read_examples([theory])) == expected
    problems = [{"transitions": first, "split": "train"}, {"transitions": second, "split": "test"}]
    found = list(read_examples([{"theory_file_path": "A.thy", "problems": problems}]))
    assert (found, [step.is_held_out for step in found]) == (expected, [False, True])


def test_named_columns_choose_the_layout():
    rows = [{"state": "⊢ p", "tactic": "simp", "code": PROOF.text + PROOF.target, "id": "t"}]
    assert list(read_examples(rows, columns="full_proof=code")) == [PROOF]


@pytest.mark.parametrize(
    ("row", "columns", "message"),
    [
        ({"a": "x", "b": "y"}, None, r"\['a', 'b'\] fit no known layout.*--columns"),
        ({"goals": [{"type": "p"}], "tactic": "simp"}, None, r"a goal has the keys \['type'\]"),
        ({"translations": [["proof (prove)"]]}, None, "transition 1: it should be a list of a state and a command"),
        ({"a": "x", "b": "y"}, "state=a,tactic=c", "no column 'c'"),
        ({"a": "x", "b": "y"}, "a=state", "The roles are"),
        ({"traced_tactics": [{"state_before": "a", "tactic": "b"}, {"tactic": "c"}]}, None, "row 1: step 2: 'state_"),
        ({"messages": [QUESTION]}, None, "the assistant's answer"),
        ({"text": "⊢ p simp"}, None, "target is unknown"),
        ({"full_proof": "simp"}, None, "no Lean theorem"),
    ],
)
def test_what_cannot_be_read_is_explained(row, columns, message):
    with pytest.raises(HierPeftError, match=message):
        list(read_examples([row], columns=columns))


def test_what_teaches_nothing_is_left_out_and_counted():
    kept = ["exact sorry_free", "simp -- no sorry here", 'trace "sorry"', "exact Foo.admit"]
    rows = [{"state": "⊢ p", "tactic": tactic} for tactic in [*kept, "sorry", "exact ⟨a, sorry⟩", "admit."]]
    rows += [{"state": state, "tactic": "done"} for state in ("no goals", "", "No more goals.")]
    rows += [{"traced_tactics": []}, {"formal_statement": "-- theorem t : p := sorry"}]
    rows += [{"statement": "theorem t : p", "proof": "by\n  sorry"}]
    report = Report()
    assert [example.target for example in read_examples(rows, report=report)] == kept
    assert report.left_out == {"sorry": 4, "no goal": 3, "theorem with no tactics": 1, "statement commented out": 1}


@pytest.mark.parametrize(
    ("name", "kind", "examples"),
    [
        ("mathlib/leandojo.json", "step", 2949 - 7),
        ("isabelle/states.jsonl", "step", 372),
        ("benchmarks/minif2f.jsonl", "proof", 488),
        ("benchmarks/proofnet.jsonl", "proof", 371),
        ("benchmarks/minif2f_whole_proofs.jsonl", "proof", 67),
        ("benchmarks/minif2f_llmstep.jsonl", "proof", 489),
        ("benchmarks/minif2f_core.jsonl", "proof", 122),
    ],
)
def test_public_files(shared_data, name, kind, examples):
    assert [example.kind for example in read_examples(shared_data / name)] == [kind] * examples
