import csv
import json
from pathlib import Path

import pytest

import hier_peft
from hier_peft import HierPeftError
from hier_peft.cli import main
from hier_peft.proving.checking.judge import Judge
from tests.data.samples import write_rows

pytestmark = pytest.mark.lean
STATEMENTS = {name: f"theorem {name} (n : Nat) : n ≤ n + {len(name)}" for name in ("a", "bb", "ccc")}
ANSWERS = {
    "a": ["rfl", "sorry", "omega", "simp"],
    "bb": ["omega", "rfl", "theorem bb : True := trivial", None],
    "ccc": ["native_decide", "rfl", "rfl", "exact )"],
}
ROWS = [
    {"name": name, "formal_statement": statement, "answer": ANSWERS[name][place]}
    for place in range(4)
    for name, statement in STATEMENTS.items()
]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as ending:
            main(list(map(str, arguments)))
        output, messages = capsys.readouterr()
        assert ending.value.code == status, messages
        return output + messages

    return run


def rows_in(folder):
    return [json.loads(line) for line in Path(folder, "results.jsonl").read_text().splitlines()]


def test_a_row_for_each_answer_in_order_and_compare_takes_the_folder(command):
    said = command("check", write_rows(Path("answers.jsonl"), ROWS), "--output", "checked", "--workers", 2)
    assert "accepts 3 of 12 answers, which prove 2 of 3 theorems" in said
    # By hand: (2/4 + 1/4) / 3, and (5/6 + 3/6) / 3.
    assert "pass@1: 25.00%, pass@2: 44.44%, pass@4: 66.67%" in said
    rows = rows_in("checked")
    assert [(row["name"], row["attempt"]) for row in rows] == [(name, n) for n in (1, 2, 3, 4) for name in STATEMENTS]
    assert [row["failure"] for row in rows if row["name"] == "bb"] == [None, "error", "other_statement", "syntax"]

    search = hier_peft.prove_all("answers.jsonl", "one", limit=3, tactics=["omega"], workers=1)
    (budget,) = hier_peft.compare("checked", search)["budgets"]
    assert (budget["won"], budget["lost"], budget["baseline"]["k"]) == (["ccc"], [], 4)
    budgets = hier_peft.compare("checked", "checked", k=[1, 2, 3])["budgets"]
    assert [budget["ours"]["proved"] for budget in budgets] == [1, 1, 2]
    assert "the answers in answers.jsonl" in command("compare", "checked", "one")


def test_it_resumes_and_replaces_nothing_of_another_run(command, monkeypatch):
    whole = hier_peft.check(ROWS, "checked", workers=1)
    results, asked, judge = Path("checked/results.jsonl"), [], Judge.judge
    written = results.read_bytes()
    results.write_bytes(b"".join(written.splitlines(keepends=True)[:4:-1]) + written[:30])
    with pytest.raises(HierPeftError, match=r"line 8|7 rows for 12 answers"):
        hier_peft.compare("checked", "checked")
    monkeypatch.setattr(Judge, "judge", lambda self, answers, take: asked.extend(answers) or judge(self, answers, take))
    assert hier_peft.check(ROWS, "checked", workers=1).summary == whole.summary
    assert (len(asked), results.read_bytes()) == (5, written)

    with pytest.raises(HierPeftError, match=r"other settings: generator\.digest"):
        hier_peft.check([*ROWS[:-1], ROWS[-1] | {"answer": "omega"}], "checked")
    with pytest.raises(HierPeftError, match="other settings"):
        hier_peft.prove_all(write_rows(Path("rows.jsonl"), ROWS[:3]), "checked", tactics=["omega"], workers=1)
    assert results.read_bytes() == written
    Path("mine").mkdir()
    write_rows(Path("mine/results.jsonl"), ROWS)
    assert "has results but no manifest" in command("check", "mine/results.jsonl", "--output", "mine", status=2)


def test_other_columns_lists_of_answers_and_names_that_repeat(command):
    with Path("answers.csv").open("w", newline="") as file:
        rows = [["t", statement, "42", json.dumps(["rfl", "omega"])] for statement in STATEMENTS.values()]
        csv.writer(file).writerows([["id", "claim", "answer", "samples"], *rows])
    command("check", "answers.csv", "--output", "checked", "--columns", "statement=claim,answer=samples")
    verdicts = [(row["name"], row["proved"]) for row in rows_in("checked")]
    assert verdicts == [(name, proved) for name in ("t", "t#2", "t#3") for proved in (False, True)]


def test_bad_input_is_named_and_a_wrong_header_binds_nobody(command):
    def check(*rows, status):
        return command("check", write_rows(Path("rows.jsonl"), rows), "--output", "checked", status=status)

    row = {"formal_statement": "theorem t : Claim", "answer": "trivial"}
    assert "line 2: no answer in the columns" in check(row, {"formal_statement": "theorem t : True"}, status=2)
    assert "line 1: an answer should be text or chat messages, but is the int 7" in check(row | {"answer": 7}, status=2)
    assert "line 1: no statement" in check({"answer": "rfl"}, status=2)
    assert "t did not elaborate" in check(row, row, status=1)
    assert "accepts 1 of 1" in check(row | {"header": "abbrev Claim := True"}, status=0)
