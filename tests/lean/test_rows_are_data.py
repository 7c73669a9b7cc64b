"""A row runs no code unless the user trusts it, and Lean is told no secret."""

import json

import psutil
import pytest

import hier_peft
from hier_peft import HierPeftError
from hier_peft.lean import Lean, Statement, TheoremError, find_toolchain
from tests.data.samples import write_rows
from tests.serving import QuietHandler, serving

pytestmark = pytest.mark.lean

WRITE = 'IO.FS.writeFile "written" ""'
TRUE = f"(by_elab do {WRITE}; pure (.const ``True []))"
CLAIM = "theorem t : True := by"
# Each as a header, a statement and a proof. With these imports, all would run.
IMPORTS = "import Lean\n"
WITH_CODE = {
    "command": (f"#eval {WRITE}\n", CLAIM, "trivial"),
    "run_cmd": (f"run_cmd {WRITE}\n", CLAIM, "trivial"),
    "under `in`": (f"open Nat in #eval {WRITE}\n", CLAIM, "trivial"),
    "own tactic": (f'elab "go" : tactic => {WRITE}\nexample : True := by go; trivial\n', CLAIM, "trivial"),
    "attribute": (
        f"@[tactic Lean.Parser.Tactic.skip] def go : Lean.Elab.Tactic.Tactic := fun _ => {WRITE}\n",
        "theorem t : (by skip; exact True) := by",
        "trivial",
    ),
    "query": (f"#check (by run_tac {WRITE}\n           exact 1 : Nat)\n", CLAIM, "trivial"),
    "helper": ("", f"theorem helper : True := by\n  run_tac {WRITE}\n  trivial\n{CLAIM}", "trivial"),
    "statement": ("", f"theorem t : {TRUE} := by", "trivial"),
    "example": ("", f"example : {TRUE} := by", "trivial"),
    "proof": ("", CLAIM, f"run_tac {WRITE}\n  trivial"),
    "after the proof": ("", CLAIM, f"trivial\n#eval {WRITE}"),
}
HONEST = (
    'open Nat\nnotation "ℕ" => Nat\n/-! A remark. -/\n#check 1\n@[simp] def two : ℕ := 2\nvariable (n : ℕ)\n',
    "@[simp] theorem t : two = 2 := by",
    "rfl",
)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_file(tmp_path, parts):
    rows = [
        {"name": name, "header": IMPORTS + header, "formal_statement": statement, "formal_proof": f"\n  {proof}"}
        for name, (header, statement, proof) in parts.items()
    ]
    return write_rows(tmp_path / "rows.jsonl", rows)


def test_extract_runs_no_code_of_a_row(tmp_path):
    found = hier_peft.extract(rows_file(tmp_path, WITH_CODE | {"honest": HONEST}), "steps.jsonl", workers=1)
    assert not (tmp_path / "written").exists()
    assert (found.theorems, len(found.rejected)) == (1, len(WITH_CODE))
    assert all("--trust-remote-code" in rejection for rejection in found.rejected)


def test_prove_runs_no_code_of_a_row(tmp_path):
    rows = rows_file(tmp_path, WITH_CODE | {"honest": HONEST})
    (results,) = hier_peft.prove_all(rows, "run", tactics=["trivial", "rfl"], workers=1).results
    assert not (tmp_path / "written").exists()
    # What follows a statement is never run, so it does not count against the row.
    assert {name for name, result in results.items() if result.proved} == {"honest", "proof", "after the proof"}
    assert all("--trust-remote-code" in result.message for result in results.values() if not result.proved)
    with pytest.raises(HierPeftError, match="trust_remote_code was False"):
        hier_peft.prove_all(rows, "run", tactics=["trivial", "rfl"], workers=1, trust_remote_code=True)


def test_each_of_these_rows_does_run_code_once_it_is_trusted(tmp_path):
    named = {name: [part.replace("written", name) for part in parts] for name, parts in WITH_CODE.items()}
    found = hier_peft.extract(rows_file(tmp_path, named), "steps.jsonl", workers=1, trust_remote_code=True)
    assert found.rejected == []
    assert [name for name in WITH_CODE if not (tmp_path / name).exists()] == []


@pytest.mark.parametrize("method", ["check", "check_answer"])
def test_no_way_in_skips_the_refusal(toolchain, tmp_path, method):
    with Lean(toolchain) as lean:
        assert getattr(lean, method)(Statement("t", WITH_CODE["statement"][1], IMPORTS), "trivial").kind == "refused"
        with pytest.raises(TheoremError, match="run_tac"):
            lean.pose(Statement("t", f"{CLAIM}\n  have : True := by run_tac {WRITE}\n  trivial", IMPORTS), block=1)
    assert not (tmp_path / "written").exists()


def test_tactics_that_call_the_network_are_refused(toolchain):
    names = ["#leansearch", "#moogle", "#loogle", "#search", "#statesearch", "suggest_tactics", "llmstep"]
    header = "".join(f'macro "{name} " : tactic => `(tactic| trivial)\n' for name in [*names, "local_only"])
    header += "".join(f'syntax "{name}" : term\n' for name in names if name[0] == "#")  # As LeanSearchClient has them.
    with Lean(toolchain, trust_remote_code=True) as lean:
        state = lean.pose(Statement("t", CLAIM, header))
        assert lean.run(state, "local_only").tactics == ("local_only",)
        assert {name: lean.run(state, name).kind for name in names} == dict.fromkeys(names, "refused")


def test_data_cannot_pass_for_a_trusted_file(tmp_path, monkeypatch):
    class Host(QuietHandler):
        def do_GET(self):
            self.reply(200, f"#eval {WRITE}\ntheorem t : True := by sorry".encode())

    monkeypatch.setattr("hier_peft.common.user_files.download.assets_cache", lambda: tmp_path)
    with serving(Host) as address:
        with pytest.raises(HierPeftError, match="--trust-remote-code"):
            hier_peft.extract(f"{address}/Theirs.lean", "steps.jsonl")
        with pytest.raises(HierPeftError, match="--trust-remote-code"):
            hier_peft.prove_all(f"{address}/Theirs.lean", "run", tactics=["trivial"])
    row = {"format_version": 1, "name": "t", "path": "itself.jsonl", "line": 1, "tactics": []}
    (tmp_path / "itself.jsonl").write_text(json.dumps(row))
    with pytest.raises(HierPeftError, match=r"not a \.lean file"):
        hier_peft.prove_all("itself.jsonl", "run", tactics=["trivial"])


@pytest.mark.parametrize("in_project", [False, True])
def test_lean_gets_no_secret(tmp_path, monkeypatch, in_project):
    for name in ("HF_TOKEN", "HIER_PEFT_API_KEY", "LAKE_CACHE_KEY", "LEAN_API_TOKEN", "MY_LOGIN"):
        monkeypatch.setenv(name, "s3cret")
    (tmp_path / "lakefile.toml").write_text('name = "p"\n')
    with Lean(find_toolchain(tmp_path if in_project else None)) as lean:
        lean.pose(Statement("t", CLAIM))
        variables = psutil.Process(lean.pid).environ()
    assert "PATH" in variables
    assert "s3cret" not in variables.values()
