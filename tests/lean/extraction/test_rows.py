"""Whole proofs in rows, through `hier-peft extract` and real Lean."""

import json
from pathlib import Path

import pyarrow.parquet
import pytest

from hier_peft.cli import main
from hier_peft.data import read_examples
from hier_peft.lean import Statement, read_held_out
from hier_peft.lean.extraction import rows
from tests.serving import QuietHandler, serving

pytestmark = pytest.mark.lean

# Few imports keep Lean's start short.
HEADER = "prelude\nimport Init.Core\n"
PROOF = "  intro h\n  exact h"


def row(name, proof=PROOF, header=HEADER, claim="p → p"):
    statement = f"theorem {name} (p : Prop) : {claim} := by\n"
    return {"name": name, "header": header, "formal_statement": statement, "formal_proof": proof}


def write(data, path="rows.jsonl"):
    Path(path).write_text("".join(json.dumps(one) + "\n" for one in data))
    return path


def proofs(path="steps.jsonl"):
    steps = map(json.loads, Path(path).read_bytes().splitlines())
    return [(step["theorem"], step["proof"]) for step in steps if "proof" in step]


@pytest.fixture
def extract(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as ending:
            main(["extract", "--output", "steps.jsonl", "--workers", "1", *arguments])
        output, messages = capsys.readouterr()
        assert ending.value.code == status, messages
        return json.loads(output) if "--json" in arguments else output + messages

    return run


def test_both_layouts_give_steps_that_know_their_place(extract):
    first_line = "theorem aligned (p : Prop) : p → p := by "
    data = [
        row("split", "  have same : p → p := by\n    exact id\n  exact same") | {"informal_prefix": "/-- Easy. -/\n"},
        {"full_proof": f"{HEADER}{first_line}intro h\n{' ' * len(first_line)}exact h\n#print axioms aligned"},
        {"full_proof": f"{HEADER}theorem helper : True := by trivial\nexample : True := by\n  exact helper"},
    ]
    summary = extract(write(data), "--json")
    assert (summary["rows"], summary["theorems"], summary["steps"], summary["nested_steps"]) == (3, 3, 6, 1)
    steps = list(read_examples("steps.jsonl"))
    have = "have same : p → p := by\n  exact id"
    assert [(step.theorem, step.context.proof_so_far, step.context.rest_of_proof) for step in steps] == [
        ("split", (), (have, "exact same")),
        ("split", None, ()),
        ("split", (have,), ("exact same",)),
        ("aligned", (), ("intro h", "exact h")),
        ("aligned", ("intro h",), ("exact h",)),
        ("rows.jsonl:3", (), ("exact helper",)),
    ]
    assert steps[2].context.declaration == "/-- Easy. -/\ntheorem split (p : Prop) : p → p := by"
    assert (steps[2].context.header, steps[5].context.header) == (
        HEADER,
        f"{HEADER}theorem helper : True := by trivial\n",
    )


def test_rows_that_lean_rejects_are_listed_and_harm_no_other(extract):
    data = [
        row("unfinished", "  intro h"),
        row("good"),
        row("cites_another_row", "  exact good p"),
        row("bad_header", header=HEADER + "def broken : Nat := True\n"),
        row("bad_header_again", header=HEADER + "def broken : Nat := True\n"),
        row("hangs", "  sleep 1000000"),
        row("text_after", PROOF + "\n)"),
        row("skipped", "  sorry"),
        {"header": HEADER, "formal_statement": "theorem no_proof : True := by"},
        {"full_proof": HEADER + "theorem term : True := trivial"},
        row("good", "  exact id"),
    ]
    summary = extract(write(data), "--timeout", "5", "--json")
    assert sorted(rejection.partition(": ")[0] for rejection in summary["rejected"]) == [
        f"rows.jsonl, line {line} ({data[line - 1]['name']})" for line in (1, 3, 4, 5, 6, 7)
    ]
    assert summary["data_sets"][0]["left_out"] == {"sorry": 1, "statement with no proof": 1}
    assert summary["skipped"] == {}
    assert proofs() == [("good", ["intro h", "exact h"]), ("term", ["exact trivial"]), ("good", ["exact id"])]
    said = extract(write(data[:2]))
    assert "1 of 2 rows, which Lean rejects:\n  rows.jsonl, line 1 (unfinished): unsolved goals" in said


def test_a_row_must_prove_its_own_statement_soundly(extract):
    false, honest = "theorem t (n : Nat) : n * n = n + n", "theorem t (p : Prop) : p → p"
    cheats = {
        "proves `True`": {"formal_statement": false, "full_proof": "theorem t : True := by\n  trivial"},
        "instMul": {"formal_statement": false, "proof": f"instance : Mul Nat := ⟨Nat.add⟩\n{false} := by rfl"},
        "axiom cheat": {"formal_statement": false, "full_proof": f"axiom cheat : False\n{false} := cheat.elim"},
        "native_decide": {"full_proof": "theorem t : 10 * 10 = 100 := by\n  native_decide"},
        "sorryAx": {"full_proof": f"theorem h : False := sorry\n{false} := by\n  exact h.elim"},
        "kernel rejects": {
            "full_proof": "theorem t : 1 = 2 := by set_option debug.skipKernelTC true in decide +kernel"
        },
    }
    opened = "import Init\nopen Nat\ntheorem renamed : succ 0 = 1 := by rfl"
    data = [*cheats.values(), {"formal_statement": honest, "full_proof": f"{honest} := by\n{PROOF}"}]
    summary = extract(write([*data, {"formal_statement": "theorem t : succ 0 = 1", "full_proof": opened}]), "--json")
    for line, cause in enumerate(cheats, 1):
        assert [rejection for rejection in summary["rejected"] if f"line {line}:" in rejection and cause in rejection]
    assert proofs() == [("t", ["intro h", "exact h"]), ("renamed", ["rfl"])]
    assert len(extract(write(data), "--json", "--trust-remote-code")["rejected"]) == 2


def test_a_header_is_loaded_once_for_the_steps_of_all_its_rows_and_once_for_their_checks(extract, monkeypatch):
    monkeypatch.setattr(rows, "ROWS_A_BATCH", 2)
    headers = {log: f'#eval IO.FS.withFile "{log}" .append (·.putStr "x")\n' for log in "ab"}
    extract(write([row(f"t{index}", header=headers["ab"[index % 2]]) for index in range(10)]), "--trust-remote-code")
    assert (Path("a").read_text(), Path("b").read_text(), len(proofs())) == ("xx", "xx", 10)


def test_a_header_that_only_starts_like_another_is_not_taken_for_it(extract):
    def claim(name, value, header):
        return row(name, "  exact rfl", f"{HEADER}def n : Nat := {header}\n", f"n = {value}")

    data = [claim("one", 1, "1"), claim("ten", 10, "10"), claim("eleven", 11, "10\n  + 1"), claim("no", 11, "10\n")]
    assert len(extract(write(data), "--json")["rejected"]) == 1
    assert [name for name, _ in proofs()] == ["one", "ten", "eleven"]


def test_held_out_rows_can_be_searched_once_each(extract, capsys):
    extract(write([row("same"), row("same", "  exact id")]), "--held-out", "1")
    assert read_held_out("steps.theorems.jsonl") == [Statement("same", "theorem same (p : Prop) : p → p := by", HEADER)]
    Path("tactics.txt").write_text("exact id\n")
    with pytest.raises(SystemExit):
        main(["prove", "--theorems", "steps.theorems.jsonl", "--tactics", "tactics.txt", "--output", "run"])
    assert "Proved 1 of 1" in capsys.readouterr().out


def test_any_source_that_training_reads_beside_lean_files(extract, monkeypatch, tmp_path):
    class Host(QuietHandler):
        def do_GET(self):
            self.reply(200, json.dumps(row("fetched")).encode())

    monkeypatch.setattr("hier_peft.common.user_files.download.assets_cache", lambda: tmp_path / "assets")
    Path("set").mkdir()
    for split in ("train", "test"):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row(split)]), f"set/{split}.parquet")
    Path("A.lean").write_text(f"{HEADER}theorem filed : True := by trivial\n")
    with serving(Host) as address:
        extract("set", "A.lean", f"{address}/rows.jsonl")
    assert [name for name, _ in proofs()] == ["filed", "train", "fetched"]

    own = write([{"claim": "theorem own : Missing := by", "answer": "trivial"}])
    assert "Lean accepts no row" in extract(own, "--columns", "statement=claim,proof=answer", status=1)
    extract(own, "--columns", "statement=claim,proof=answer", "--header", "abbrev Missing := True")
    assert proofs() == [("own", ["trivial"])]


def test_only_what_failed_for_a_missing_import_is_tried_again(extract, monkeypatch):
    monkeypatch.setattr(rows, "ROWS_A_BATCH", 2)
    data = [row("good"), row("wrong", "  skip"), *(row(f"t{n}", header="import Nowhere\n") for n in range(4))]
    assert extract(write(data), status=1).count("imports Nowhere") == 1
    summary = extract(write([*data[:2], row("mended")]), "--json")
    assert (summary["resumed_rows"], len(summary["rejected"]), summary["theorems"]) == (2, 1, 2)


def test_data_that_is_not_whole_proofs_and_an_output_that_is_the_input(extract):
    assert "line 1: it holds a step, not a whole proof" in extract(write([{"state": "⊢ p", "tactic": "x"}]), status=2)
    before = Path(write([row("mine")], "steps.jsonl")).read_text()
    assert "would be replaced by its own steps" in extract("./steps.jsonl", status=2)
    assert Path("steps.jsonl").read_text() == before


def test_a_file_grows_in_step_with_its_proofs(extract):
    sizes = []
    for length in (50, 200):
        extract(write([row("long", "  skip\n" * length + "  exact id")]))
        sizes.append(Path("steps.jsonl").stat().st_size)
    assert sizes[1] < 4.1 * sizes[0]


def test_a_statement_inside_a_prompt(extract):
    summary = extract(
        str(Path(__file__).parents[1] / "cases/prompt_proofs.jsonl"), "--columns", "completion=target", "--json"
    )
    assert summary["steps"] == 3


def test_a_statement_inside_a_chat_must_be_the_one_that_is_proved(extract):
    def chat(proved):
        question = f"Complete it:\n```lean4\n{HEADER}theorem t (p : Prop) : p → p := by\n  sorry\n```\nPlan first."
        answer = f"<think>```lean4\nsorry\n```</think>\n```lean4\n{HEADER}theorem t {proved}\n```"
        return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}

    summary = extract(
        write([chat("(p : Prop) : p → p := by\n  exact id"), chat(": True := by\n  exact .intro")]), "--json"
    )
    assert (summary["steps"], len(summary["rejected"])) == (1, 1)
