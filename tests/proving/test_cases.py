"""Benchmarks and answers in the shapes in which they are published, through the command and real Lean."""

import json
import shutil
from pathlib import Path

import pytest

import hier_peft
from hier_peft.cli import main
from hier_peft.data import read_examples
from hier_peft.lean import find_toolchain
from tests.lean.stock import stock_lean
from tests.proving.tactics.serving import completions, serving
from tests.taggers import toy_tokenizers

pytestmark = pytest.mark.lean


@pytest.fixture
def prove(tmp_path, monkeypatch, capsys):
    shutil.copytree(Path(__file__).parent / "cases", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(theorems, *options, status=0, output="run"):
        source = [] if {"--model", "--tactics"} & set(options) else ["--tactics", "tactics.txt"]
        limits = ["--workers", "2", "--tactic-timeout", "300", "--expansions", "2"]
        with pytest.raises(SystemExit) as ending:
            main(["prove", "--theorems", theorems, "--output", output, *limits, *source, *options])
        printed = "".join(capsys.readouterr())
        assert ending.value.code == status, printed
        results = Path(output, "results.jsonl")
        rows = map(json.loads, results.read_bytes().splitlines()) if results.exists() else []
        return {row["name"]: row for row in rows}, printed

    return run


def proved(rows):
    return {name: row["proved"] for name, row in rows.items()}


def test_a_helper_is_not_posed_in_place_of_a_false_last_declaration(prove):
    rows, printed = prove("wrong_theorem.jsonl")
    assert "Proved 0 of 6" in printed
    assert [row["failure"] == "statement" for row in rows.values()] == [False, False, False, True, True, True]
    assert "not a proposition" in rows["false3"]["message"]
    assert "commented out" in rows["false5"]["message"]


def test_a_hole_for_the_answer_is_no_theorem_and_its_theorem_rests_on_it(prove):
    rows, printed = prove("AnswerHole.lean", "--tactics", "holes.txt")
    assert {name: row["failure"] for name, row in rows.items()} == {"puzzle": "rests_on_sorry"}
    assert "not counted: puzzle_answer" in printed
    assert "puzzle cannot be proved: its statement rests on `puzzle_answer`, a definition with a `sorry`" in printed
    Path("AnswerHole.lean").write_text(Path("AnswerHole.lean").read_text().replace("sorry\n--", "12\n--"))
    assert proved(prove("AnswerHole.lean", "--tactics", "holes.txt")[0]) == {"puzzle": True}


def test_definitions_and_instances_are_not_posed(prove):
    rows, printed = prove("Holes.lean", "--tactics", "holes.txt")
    assert list(rows) == ["whole", "term", "sketch", "chain", "untrue"]
    assert "not counted: Holes.lean:24, half, unknown" in printed


def test_a_projects_own_lemma(prove):
    assert proved(prove("OwnLemma.lean")[0]) == {"still_open": True, "also_open": True}
    extraction = hier_peft.extract("OwnLemma.lean", "steps.jsonl")
    assert [(step.theorem, step.target) for step in read_examples(extraction)] == [("done_already", "omega")]
    assert extraction.skipped == {"sorry": 2}


def test_a_folder_of_files(prove):
    assert "Proved 2 of 2" in prove("folder", output="folder/run")[1]
    assert "Proved 2 of 2" in prove("folder", output="folder/run")[1]


def test_a_folders_splits_and_a_file_that_does_not_parse(prove):
    for name, text in {"Valid/a": "1 = 1", "Test/b": "2 = 2", "Test/c": "(∑ x in s, x) = 1"}.items():
        Path("set", name).parent.mkdir(exist_ok=True, parents=True)
        Path("set", f"{name}.lean").write_text(f"theorem {name[-1]} : {text} := by sorry\n", encoding="utf-8")
    assert proved(prove("set", "--split", "test")[0]) == {"b": True, "c": False}
    assert list(prove("set", "--split", "validation", output="valid")[0]) == ["a"]
    assert "several splits (test, valid)" in prove("set", "--limit", "1", output="all")[1]
    assert "no split 'train', only test, valid" in prove("set", "--split", "train", status=2)[1]


def test_rows_with_their_source_context(prove):
    assert proved(prove("context_rows.jsonl")[0]) == {"triple_eq": True}
    (example,) = read_examples("context_rows.jsonl")
    assert (example.kind, example.theorem, example.target) == ("proof", "triple_eq", "  unfold triple\n  omega")
    assert example.text == "def triple (n : Nat) := n + n + n\n\ntheorem triple_eq (n : Nat) : triple n = 3 * n := by\n"


def ask(prove, theorems, answer, prompt_format="chat"):
    toy_tokenizers.chat().save_pretrained("served")
    options = ["--model", "served", "--prompt-format", prompt_format, "--strategy", "whole-proof", "--k", "1"]
    with serving(lambda _: completions(answer)) as (url, _):
        (row,) = prove(theorems, "--server", url, *options)[0].values()
    return row


@pytest.mark.parametrize(
    ("name", "steps"), [("helper", 2), ("term", 1), ("trailing", 1), ("later_fence", 1), ("comment", 2)]
)
def test_a_chat_models_answer(prove, name, steps):
    row = ask(prove, "one.jsonl", Path(f"answer_{name}.md").read_text())
    assert (row["proved"], len(row["proof"])) == (True, steps)
    status, output = stock_lean(find_toolchain(), Path("run", row["proof_file"]).read_text())
    assert (status, output) == (0, "")


def test_a_completion_with_comments_in_column_zero(prove):
    Path("t.jsonl").write_text(json.dumps({"statement": "theorem t (p q : Prop) : p ∧ q → q ∧ p := by"}))
    answer = Path("completion_column_zero.txt").read_text(encoding="utf-8")
    assert ask(prove, "t.jsonl", answer, "deepseek-prover")["proof"] == ["intro h", "exact ⟨h.2, h.1⟩"]


def test_a_row_says_why_an_answer_failed(prove):
    row = ask(prove, "one.jsonl", "```lean4\ntheorem goal_a : True := trivial\n```")
    assert row["rejected"] == {"other_statement": 1}
    assert "proves `True`" in row["reasons"]["other_statement"]


def test_a_run_in_which_nothing_elaborated_makes_way_for_the_corrected_command(prove):
    Path("t.jsonl").write_text(json.dumps({"name": "t", "statement": "theorem t : succ 0 = 1"}))
    prove("t.jsonl", status=1)
    assert proved(prove("t.jsonl", "--header", "open Nat")[0]) == {"t": True}
    assert "other settings" in prove("t.jsonl", status=2)[1]


def test_a_named_benchmark_reports_what_it_rewrote(prove, monkeypatch):
    header = 'macro "∑ " x:ident " ∈ " s:term ", " f:term:67 : term => `((List.map (fun $x => $f) $s).sum)'
    rows = [{"id": "a", "formal_statement": "theorem a : ∑ x in [1, 2], x = 3 := sorry"}]
    rows.append({"id": "b", "formal_statement": "theorem b : 1 = 1 := sorry"})
    monkeypatch.setattr("datasets.load_dataset", lambda *_: {"test": rows})
    results, printed = prove("minif2f", "--split", "test", "--header", header, "--json", "--trust-remote-code")
    assert proved(results) == {"a": True, "b": True}
    assert "rewrote `∑ x in s` to `∑ x ∈ s` for today's Mathlib, in a\n" in printed
    assert json.loads(printed.partition("\n")[0])["rewritten"] == {"a": ["`∑ x in s` to `∑ x ∈ s`"]}
