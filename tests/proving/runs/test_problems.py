import json

import pytest

from hier_peft import HierPeftError
from hier_peft.common.user_files.report import Report
from hier_peft.lean import Statement
from hier_peft.proving.runs.problems import read_problems
from hier_peft.proving.runs.run import Rank

ROW = {"name": "t", "statement": "theorem t :\n  True", "split": "valid"}


def read(tmp_path, *rows, **options):
    path = tmp_path / "rows.jsonl"
    path.write_text("".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows), encoding="utf-8")
    return read_problems(str(path), None, **options)


@pytest.mark.parametrize(
    ("file", "split", "count", "needs_mathlib"),
    [
        ("minif2f", "test", 244, True),
        ("proofnet", None, 371, True),
        ("proofnet", "validation", 185, True),
        ("minif2f_llmstep", None, 489, True),
        ("minif2f_whole_proofs", None, 67, True),
        ("minif2f_core", None, 122, False),
    ],
)
def test_published_layouts(shared_data, file, split, count, needs_mathlib):
    problems = read_problems(str(shared_data / "benchmarks" / f"{file}.jsonl"), None, split)
    assert len({problem.name for problem in problems}) == count
    for problem in problems:
        assert ("import Mathlib" in problem.environment) == needs_mathlib
        assert problem.theorem.source().endswith(":= by sorry")


def test_no_published_statement_is_cut_short(shared_data):
    for path in (shared_data / "benchmarks").glob("*.jsonl"):
        rows = map(json.loads, path.read_bytes().splitlines())
        for row, problem in zip(rows, read_problems(str(path)), strict=True):
            assert problem.row.statement == (row.get("formal_statement") or row["statement"])


def test_a_local_copy_of_a_benchmark_is_rewritten_too(tmp_path):
    row = {"formal_statement": "theorem t : ∑ k in Finset.range 2, k = 1", "header": "import Mathlib.Tactic\n"}
    found = {}
    for name in ("miniF2F/test.jsonl", "proofnet_valid.jsonl", "mine.jsonl"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(row))
        (problem,) = read_problems(str(tmp_path / name))
        found[name] = (problem.theorem.header.split(), "k ∈ Finset" in problem.theorem.statement)
    assert found == {
        "miniF2F/test.jsonl": (["import", "Mathlib", "set_option", "maxHeartbeats", "0"], True),
        "proofnet_valid.jsonl": (["import", "Mathlib"], True),
        "mine.jsonl": (["import", "Mathlib.Tactic"], False),
    }


def test_benchmarks_by_name_come_from_the_papers_hub_sets(monkeypatch):
    commented = {"id": "c", "formal_statement": "-- theorem c : False := sorry", "header": "import Mine"}
    hub = {
        "cat-searcher/minif2f-lean4": {"validation": [commented], "test": []},
        "UDACA/proofnet-lean4": {
            "test": [{"informal_prefix": "/-- Why. -/", "formal_statement": "lemma e (a) : a :="}]
        },
    }
    monkeypatch.setattr("datasets.load_dataset", lambda name, _: hub[name])
    assert [problem.theorem.header for problem in read_problems("miniF2F", None, "valid")] == ["import Mine"]
    (problem,) = read_problems("proofnet", None, "test")
    assert (problem.name, problem.informal, problem.environment) == ("e", "/-- Why. -/\n", "import Mathlib")
    with pytest.raises(HierPeftError, match="--split"):
        read_problems("minif2f")


def test_repeated_names_are_kept_apart(tmp_path):
    report = Report()
    problems = read(tmp_path, ROW, ROW, {**ROW, "name": "t#2"}, ROW, report=report)
    assert [problem.name for problem in problems] == ["t", "t#3", "t#2", "t#4"]
    assert "told apart" in report.notes[0]


def test_columns_are_handed_over_uncut(tmp_path):
    text = "theorem helper : True := trivial\n\nopen Nat in theorem t : let a := 1; a = 1 := by\n  simp"
    for row, columns in [({"statement": text}, None), ({"full_proof": text}, None), ({"Q": text}, "statement=Q")]:
        (problem,) = read(tmp_path, row, header="open Nat", columns=columns)
        assert problem.theorem == Statement("t", text, "open Nat")


def test_a_file_from_windows_gives_the_same_theorems(tmp_path):
    saved = "\ufeff" + json.dumps({**ROW, "statement": "theorem t :\r\n  True"}) + "\r"
    assert read(tmp_path, saved, "\r") == read(tmp_path, ROW)


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ("{broken", {}, "line 2: it is not valid JSON"),
        ({"name": "u", "goal": "⊢ True"}, {}, "line 2: no statement"),
        ({**ROW, "header": ["import A"]}, {}, "line 2: 'header' should be text"),
        ({"statement": "theorem u : True"}, {"split": "valid"}, "line 2: the row names no split"),
        (ROW, {"split": "test"}, "no split 'test', only valid"),
    ],
)
def test_bad_rows_are_named(tmp_path, row, options, message):
    with pytest.raises(HierPeftError, match=rf"rows\.jsonl.*{message}"):
        read(tmp_path, ROW, row, **options)


@pytest.mark.parametrize(("count", "ranks"), [(1, 2), (7, 2), (244, 8), (50, 3)])
def test_ranks_get_each_theorem_once_and_about_equally_many(count, ranks):
    shares = [Rank(index, ranks).share(range(count)) for index in range(ranks)]
    assert sorted(place for share in shares for place in share) == list(range(count))
    assert max(map(len, shares)) - min(map(len, shares)) <= max(count // ranks // 4, 1)
