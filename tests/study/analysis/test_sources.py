import json
import subprocess
from pathlib import Path

import pytest
from scipy.stats import binomtest

import hier_peft
from hier_peft.cli import main
from hier_peft.lean import find_toolchain
from hier_peft.study.analysis.figures import proofs_by_time
from hier_peft.study.analysis.tables import sources_as_markdown

pytestmark = pytest.mark.lean

PROJECT = """\
def double (n : Nat) : Nat := n + n
theorem easy (a b : Nat) : a + b = b + a := by omega
theorem unfolds (n : Nat) : double n = 2 * n := by unfold double; omega
def choice : Fin 2 := ⟨0, by omega⟩
example : True := by trivial
theorem unfinished : False := by sorry
theorem hard (p : Nat → Prop) (h : ∀ n, p (n + 1) → p n) (top : p 40) : p 0 := by
  have down : ∀ n, p n → p 0 := fun n => Nat.rec id (fun n ih hn => ih (h n hn)) n
  exact down 40 top
"""


def results_of(folder):
    return {row["name"]: row for row in map(json.loads, (folder / "results.jsonl").read_text().splitlines())}


def test_a_projects_finished_theorems_give_the_table(tmp_path, capsys):
    (file := tmp_path / "Mine.lean").write_text(PROJECT)
    output = tmp_path / "table"
    argv = ["compare-sources", file, "--output", output, "--time-limit", 4, "--workers", 1, "--plots", output, "--json"]
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, argv)))
    assert stop.value.code == 0
    table = json.loads(capsys.readouterr().out)
    assert list(table["sources"]) == ["fixed-list", "try", "lookup", "automation", "lookup+automation"]
    assert (output / "proofs_by_time.png").read_bytes().startswith(b"\x89PNG")

    runs = {name: results_of(output / name) for name in table["sources"]}
    proved = {name: {theorem for theorem, row in run.items() if row["proved"]} for name, run in runs.items()}
    assert all(run.keys() == {"easy", "unfolds", "hard"} for run in runs.values())
    assert proved["fixed-list"] == {"easy"}
    assert proved["automation"] >= {"easy", "unfolds"}
    assert proved["lookup"] == set()  # `omega` is in the proofs of the sample, which no source may see.
    assert (runs["try"]["easy"]["proof"], table["without_baseline"]) == (["try?"], [])
    for name, source in table["sources"].items():
        assert (set(source["won"]), set(source["lost"])) == (proved[name] - proved["try"], proved["try"] - proved[name])
        assert source["interval"] == pytest.approx(binomtest(len(proved[name]), 3).proportion_ci(method="wilson"))
        work = sum(row["lean_seconds"] + row["model_seconds"] for row in runs[name].values())
        assert source["seconds"] >= sum(source["proof_seconds"]) - 0.01
        assert source["seconds"] == pytest.approx(work, rel=0.5, abs=1)  # Loading the file is in neither.
    ends = {line.get_label(): line.get_ydata()[-1] for line in proofs_by_time(table).axes[0].lines}
    assert ends == {source["title"]: source["pass_rate"] for source in table["sources"].values()}

    before = {path: path.read_bytes() for path in output.glob("*/results.jsonl")}
    again = hier_peft.compare_sources(file, output, time_limit=4, workers=1)
    assert before == {path: path.read_bytes() for path in before}
    assert "| Fixed list | 1 | 33.3 (6.1–79.2) |" in sources_as_markdown(again)
    proof = output / "automation" / runs["automation"]["unfolds"]["proof_file"]
    assert subprocess.run([find_toolchain(None).lean, proof], capture_output=True, check=False).returncode == 0


def test_a_model_is_measured_only_on_theorems_that_it_has_not_seen(tmp_path, run_recipe):
    (file := tmp_path / "Mine.lean").write_text(
        "".join(f"theorem mine{n} (a : Nat) : a < a + {n} := by omega\n" for n in range(1, 13))
    )
    extraction = hier_peft.extract(file, tmp_path / "steps.jsonl", held_out=0.4, workers=1)
    held_out = {json.loads(row)["name"] for row in (tmp_path / "steps.theorems.jsonl").read_text().splitlines()}
    flags = ("--train_data", Path(extraction), "--max_steps", 1, "--eval_fraction", 0, "--save_strategy", "no")
    run_recipe("lora", tmp_path / "model", *flags)
    options = {"model": tmp_path / "model", "time_limit": 5, "max_new_tokens": 3, "workers": 1}

    table = hier_peft.compare_sources(file, tmp_path / "table", limit=2, **options)
    assert (table["offered"], table["seen"], table["theorems"]) == (12, 12 - len(held_out), 2)
    assert results_of(tmp_path / "table/model").keys() < held_out
    assert [table["sources"][name]["proved"] for name in ("model", "lookup", "all")] == [0, 2, 2]
    assert f"A random 2 of the {len(held_out)} theorems" in sources_as_markdown(table)

    file.write_text("".join(line for line in file.read_text().splitlines(True) if line.split()[1] not in held_out))
    with pytest.raises(hier_peft.HierPeftError, match="trained on every theorem"):
        hier_peft.compare_sources(file, tmp_path / "other", **options)


def test_a_file_that_lacks_the_baseline_is_pointed_out(tmp_path):
    (file := tmp_path / "Bare.lean").write_text("prelude\nimport Init.Core\ntheorem t : True := by trivial\n")
    table = hier_peft.compare_sources(file, tmp_path / "table", time_limit=2, workers=1)
    assert "For 1, try? is no fair baseline" in sources_as_markdown(table)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("Open.lean", "theorem t : True := by sorry\n", "no finished theorem"),
        ("Broken.lean", "theorem t : True := by\n  exact 1\n", "Check that it compiles"),
        ("rows.jsonl", '{"a": 1}\n', "no Lean file"),
    ],
)
def test_input_without_finished_theorems_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(hier_peft.HierPeftError, match=message):
        hier_peft.compare_sources(tmp_path / name, tmp_path / "table", workers=1)
    assert not (tmp_path / "table").exists()


def test_no_output_of_ours_is_taken_for_the_project(tmp_path):
    """Each proof file repeats the theorems above its own, and so the finished `easy`."""
    (project := tmp_path / "project").mkdir()
    (project / "Mine.lean").write_text("theorem easy : 1 < 2 := by decide\ntheorem todo : 2 < 3 := by sorry\n")
    (project / "proofs").mkdir()
    (project / "proofs" / "Own.lean").write_text("theorem own : 3 < 4 := by decide\n")
    first = hier_peft.compare_sources(project, project / "a" / "table", time_limit=3, workers=1)
    assert results_of(project / "a/table/fixed-list").keys() == {"easy", "own"}
    assert hier_peft.compare_sources(project, project / "a" / "table", time_limit=3, workers=1) == first

    options = {"tactics": ["decide"], "workers": 1}
    hier_peft.fill(project, output=project / "filled", **options)
    assert hier_peft.prove_all(project, project, **options).results[0].keys() == {"todo"}
    assert hier_peft.compare_sources(project, project / "a" / "table", time_limit=3, workers=1) == first
    steps = hier_peft.extract(project, tmp_path / "steps.jsonl", context=False, workers=1)
    assert [json.loads(row)["theorem"] for row in Path(steps).read_text().splitlines()] == ["easy", "own"]

    found = next((project / "a/table/fixed-list/proofs").iterdir())
    row = {"format_version": 1, "name": "easy", "path": str(found), "line": 1, "tactics": ["decide"]}
    (held_out := tmp_path / "old.theorems.jsonl").write_text(json.dumps(row))
    for theorems in (project / "a", found, held_out):
        with pytest.raises(hier_peft.HierPeftError, match="files that a search wrote"):
            hier_peft.compare_sources(theorems, tmp_path / "never", workers=1)


def test_a_proof_that_draws_a_warning_counts_for_every_source(tmp_path):
    """Only the deprecated lemma proves the last theorem, and lookup finds it in the one above."""
    (file := tmp_path / "Mine.lean").write_text(
        "opaque secret : (p : Nat → Prop) ×' (Nat → ∀ n, p n) := ⟨fun _ => True, fun _ _ => trivial⟩\n"
        "def Good (n : Nat) : Prop := secret.1 n\n"
        '@[deprecated Nat.le_refl (since := "")] theorem old {n : Nat} : Good n := secret.2 0 n\n'
        "theorem first : Good 0 := by exact old\n"
        "theorem second : Good 1 := by exact old\n"
    )
    row = {"format_version": 1, "name": "second", "path": str(file), "line": 5, "tactics": ["exact old"]}
    (held_out := tmp_path / "Mine.theorems.jsonl").write_text(json.dumps(row))
    hier_peft.compare_sources(held_out, tmp_path / "table", time_limit=5, workers=1)
    for name in ("lookup", "lookup+automation"):
        assert results_of(tmp_path / "table" / name)["second"]["proved"], name
