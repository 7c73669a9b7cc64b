"""Proved means that the kernel took a constant at the row's statement, in every job and for old verdicts."""

import json
from pathlib import Path

import pytest

import hier_peft
from hier_peft import HierPeftError, LeanReward
from hier_peft.lean import Statement
from hier_peft.proving.tactics.request import Candidate
from tests.data.samples import write_rows

pytestmark = pytest.mark.lean
CASES = Path(__file__).parent / "cases"
FAILURES = {
    "false": ["other_statement"] * 2,
    "tails": ["unsound", "cut"],
    "valid": [None] * 4,
    "scopes": [None] * 3,
    "restated_header": [None, None, None, "other_statement"],
    "commands": [None] * 2,
}
TRUE, FALSE = "theorem t : 1 < 2 := by", "theorem f : False := by"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_in(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


class Saying:
    def __init__(self, *candidates):
        self.candidates = candidates

    def generate(self, request):
        return self.candidates

    def describe(self):
        return {"kind": "saying"}


@pytest.mark.parametrize("case", FAILURES)
def test_check_and_the_reward_agree_on_each_case(case):
    assert [result.failure for result in hier_peft.check(CASES / f"{case}.jsonl", "out").results] == FAILURES[case]
    rows = rows_in(CASES / f"{case}.jsonl")
    columns = {name: [row.get(name) for row in rows] for name in ("formal_statement", "header", "finish_reason")}
    with LeanReward(workers=1) as reward:
        rewards = reward(completions=[row["answer"] for row in rows], **columns)
    assert rewards == [float(failure is None) for failure in FAILURES[case]]


def test_the_statement_is_never_the_answers():
    (result,) = hier_peft.check(CASES / "own_statement.jsonl", "out").results
    assert result.failure == "other_statement"
    assert hier_peft.extract(CASES / "own_statement.jsonl", "steps.jsonl", context=False).rejected
    with pytest.raises(HierPeftError, match="line 2: 'formal_statement' is empty"):
        hier_peft.check(CASES / "no_statement.jsonl", "other")
    alone = [{"full_proof": f"{TRUE} omega"}]
    with pytest.raises(HierPeftError, match=r"no statement.*--columns statement=full_proof,answer=full_proof"):
        hier_peft.check(alone, "other")
    assert hier_peft.check(alone, "other", columns="statement=full_proof,answer=full_proof").summary["proved"] == 1


@pytest.mark.parametrize("columns", [("answer", "completion"), ("proof", "Response"), ("completion", "output")])
def test_no_guess_is_made_between_two_columns_of_answers(columns):
    rows = [{"formal_statement": TRUE, columns[0]: "42", columns[1]: "omega"}]
    with pytest.raises(HierPeftError, match=f"'{columns[0]}', '{columns[1]}'"):
        hier_peft.check(rows, "out")
    assert hier_peft.check(rows, "out", columns={"answer": columns[1]}).summary["proved"] == 1


def test_a_cut_answer_is_no_proof_in_a_search_and_hides_no_whole_one():
    cut, whole = Candidate("omega", 0.0, is_cut=True), Candidate("omega", -1.0)
    for name, model, failure in (("cut", Saying(cut), "cut"), ("both", Saying(cut, whole), None)):
        run = hier_peft.prove_all([Statement("t", TRUE)], name, model=model, strategy="whole-proof", k=2, workers=1)
        assert run.results[0]["t"].failure == failure


@pytest.mark.parametrize("is_trusted", [False, True])
def test_no_steps_come_from_a_proof_of_another_statement(is_trusted):
    cheat = "set_option debug.skipKernelTC true in\ntheorem u : False := by decide +kernel"
    proofs = [f'macro "go" : tactic => `(tactic| omega)\n{TRUE} go', f"{TRUE} omega"]
    rows = [{"formal_statement": FALSE, "full_proof": proof} for proof in proofs]
    if not is_trusted:
        rows.append({"formal_statement": TRUE, "full_proof": f"{TRUE} omega\n{cheat}"})
    extraction = hier_peft.extract(write_rows(Path("a.jsonl"), rows), "s.jsonl", trust_remote_code=is_trusted)
    assert (extraction.steps, len(extraction.rejected)) == (0, len(rows))


def as_stored_by_earlier_rules(folder, change):
    rows = [row | change(row) for row in rows_in(f"{folder}/results.jsonl")]
    write_rows(Path(folder, "results.jsonl"), [{key: row[key] for key in row if key != "rules"} for row in rows])
    manifest = json.loads(Path(folder, "manifest.json").read_text())
    manifest.pop("rules", None)
    if "digest" in manifest["generator"]:
        manifest["generator"]["digest"] = "of another reading"
    Path(folder, "manifest.json").write_text(json.dumps(manifest))


def test_check_judges_again_what_earlier_rules_decided():
    rows = [{"formal_statement": FALSE, "answer": "∨ True := by simp"}, {"formal_statement": TRUE, "answer": "omega"}]
    answers = write_rows(Path("answers.jsonl"), rows)
    today = hier_peft.check(answers, "out").results
    as_stored_by_earlier_rules("out", lambda row: {"proved": not row["proved"], "proof": ["simp"]})
    assert "hier-peft check" in " ".join(hier_peft.compare("out", "out")["notes"])
    with pytest.raises(HierPeftError, match="other settings"):
        hier_peft.check(write_rows(Path("others.jsonl"), [rows[1], rows[1] | {"name": "u"}]), "out")
    assert hier_peft.check(answers, "out").results == today
    assert (len(rows_in("out/results.jsonl")), hier_peft.compare("out", "out")["notes"]) == (2, [])


def test_a_search_judges_its_earlier_proofs_again():
    theorems = [Statement("f", FALSE, "open Nat"), Statement("t", TRUE, "open Nat")]
    options = {"strategy": "whole-proof", "k": 1, "workers": 1}
    hier_peft.prove_all(theorems, "run", model=Saying(Candidate("omega", 0.0)), **options)
    cheat = Path("run/proofs/0001_f.lean")
    cheat.write_text("open Nat\n\ntheorem f : False\n  ∨ True := by simp\n")
    wrong = {"proved": True, "proof": ["simp"], "proof_file": "proofs/0001_f.lean"}
    as_stored_by_earlier_rules("run", lambda row: wrong if row["name"] == "f" else {})
    assert "hier-peft prove" in " ".join(hier_peft.compare("run", "run")["notes"])
    run = hier_peft.prove_all(theorems, "run", model=Saying(Candidate("skip", 0.0)), **options)
    assert {name: result.proof for name, result in run.results[0].items()} == {"f": [], "t": ["omega"]}
    assert (cheat.exists(), hier_peft.compare("run", "run")["notes"]) == (False, [])


def test_a_search_that_earlier_rules_refused_a_step_is_made_again():
    theorems, options = [Statement(name, TRUE) for name in "ab"], {"automation": True, "workers": 1}
    hier_peft.prove_all(theorems, "run", **options)
    failed, kinds = {"proved": False, "proof": [], "proof_file": None}, {"a": "refused", "b": "error"}
    as_stored_by_earlier_rules("run", lambda row: failed | {"rejected": {kinds[row["name"]]: 1}})
    assert [result.proved for result in hier_peft.prove_all(theorems, "run", **options).results[0].values()] == [
        True,
        False,
    ]


def test_check_rewrites_a_benchmark_as_prove_does(tmp_path):
    from hier_peft.common.user_files.report import Report
    from hier_peft.proving.checking.job import CheckSettings
    from hier_peft.proving.checking.rows import read_attempts
    from hier_peft.proving.runs.problems import read_problems

    statement = "theorem sum (n : ℕ) : ∑ k in Finset.range n, 0 = 0 := by"
    row = {"header": "import Mathlib.Data.Old\n", "formal_statement": statement, "answer": f"{statement}\n  simp"}
    path = str(write_rows(tmp_path / "minif2f_answers.jsonl", [row]))
    problems, (attempt,) = read_attempts(path, CheckSettings(path, "out"), Report())
    assert [problem.theorem for problem in problems] == [problem.theorem for problem in read_problems(path)]
    assert attempt.answer.code == (statement.replace(" in ", " ∈ ") + "\n  simp",)
    assert attempt.answer.theorem.header == "import Mathlib\n\nset_option maxHeartbeats 0\n"


def test_fill_tells_what_a_proof_in_a_partial_definition_rests_on():
    loop = "partial def {} (n : Nat) : Fin (n + 1) := if n = 0 then ⟨{}, by sorry⟩ else ({} n)"
    lines = [
        "theorem hard (n : Nat) : n * n - n * (n - 1) < n + 1 := sorry",
        loop.format("resting", "n * n - n * (n - 1)", "resting"),
        loop.format("sound", "n", "sound"),
    ]
    Path("A.lean").write_text("\n".join(lines))
    filled = hier_peft.fill("A.lean", tactics=["exact Nat.lt_succ_self n", "exact hard n"], workers=1)
    assert [hole.status for hole in filled.holes] == ["open", "rests_on_sorry", "proved"]
