"""Whole runs against real Lean."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from filelock import FileLock

import hier_peft
from hier_peft.cli import main
from hier_peft.lean import TheoremError, find_toolchain
from tests.launching import ENVIRONMENT, on_two_ranks, run_python
from tests.proving.tactics.serving import HANG, completions, serving

pytestmark = pytest.mark.lean

# Few imports keep Lean's start short.
HEADER = "prelude\nimport Init.Core\n"
STATEMENTS = {
    "swap": "theorem swap (p q : Prop) (a : p) (b : q) : q ∧ p := by",
    "../odd\x1b[2J": "theorem odd (p : Prop) : p → p := sorry",
    "false": "theorem no : False",
    "broken": "theorem broken : Unknown 1",
}
TACTICS = ["sorry", "assumption", "intro h", "constructor"]
NO_LIMITS = ["--time-limit", "3000", "--tactic-timeout", "300"]


def write_theorems(statements, header=HEADER):
    lines = (json.dumps({"name": name, "statement": text, "header": header}) for name, text in statements.items())
    Path("theorems.jsonl").write_text("\n".join(lines))


def rows(folder="run"):
    """Without what depends on the machine's load."""
    found = map(json.loads, Path(folder, "results.jsonl").read_bytes().splitlines())
    return [{key: value for key, value in row.items() if not key.endswith("_seconds")} for row in found]


def require_that_stock_lean_accepts(folder="run"):
    files = [Path(folder, row["proof_file"]) for row in rows(folder) if row["proved"]]
    assert sorted(files) == sorted(Path(folder, "proofs").iterdir())
    for file in files:
        done = subprocess.run([find_toolchain().lean, file], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout
        assert "sorry" not in file.read_text(encoding="utf-8").rpartition("theorem")[2]


def arguments(*options, theorems="theorems.jsonl", output="run"):
    source = [] if "--model" in options else ["--tactics", "tactics.txt"]
    return ["prove", "--theorems", theorems, "--output", output, "--workers", "1", *NO_LIMITS, *source, *options]


@pytest.fixture
def prove(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_theorems(STATEMENTS)
    Path("tactics.txt").write_bytes(("\ufeff-- mine\r\n\r\n" + "\r\n".join(TACTICS)).encode())

    def run(*options, status=0, **places):
        with pytest.raises(SystemExit) as ending:
            main(arguments(*options, **places))
        output, errors = capsys.readouterr()
        assert ending.value.code == status, errors
        return output + errors if status else output

    return run


def test_a_run_records_every_theorem_and_its_proofs_stand_alone(prove):
    output = prove("--workers", "2")
    assert "Proved 2 of 4 at K = 4: 50.00%" in output
    assert "broken did not elaborate" in output
    assert [(row["name"], row["proof"], row["failure"], row["expansions"]) for row in rows()] == [
        ("swap", ["constructor", "assumption", "assumption"], None, 3),
        ("../odd\x1b[2J", ["intro h", "assumption"], None, 2),
        ("false", [], "exhausted", 1),
        ("broken", [], "statement", 0),
    ]
    assert rows()[2]["rejected"] == {"unsound": 1, "error": 3}
    require_that_stock_lean_accepts()
    manifest = json.loads(Path("run/manifest.json").read_text())
    assert (manifest["generator"]["tactics"], manifest["search"]["expansions"]) == (TACTICS, 100)
    assert "version 4." in manifest["versions"]["lean"]


def test_a_run_is_not_mixed_with_another(prove):
    prove("--limit", "1")
    before = Path("run/results.jsonl").read_bytes()
    assert json.loads(prove("--limit", "1", "--json"))["proved"] == 1
    assert "search.seed was 0 and is now 1" in prove("--limit", "1", "--seed", "1", status=2)
    assert "theorems.count was 1 and is now 4" in prove(status=2)
    with FileLock("run/.locks/rank-0"):
        assert "Another" in prove("--limit", "1", status=2)
    Path("tactics.txt").write_text("a\nb\nc\nd")
    assert "generator.tactics was" in prove("--limit", "1", status=2)
    write_theorems({"swap": "theorem swap : True"})
    assert "theorems.digest" in prove(status=2)
    assert Path("run/results.jsonl").read_bytes() == before


def test_nothing_elaborates_or_mathlib_is_missing(prove):
    write_theorems({"a\x1b[2J": STATEMENTS["broken"]})
    output = prove(status=1)
    assert "no theorem elaborates" in output
    assert r"a\x1b[2J did not elaborate" in output
    write_theorems(STATEMENTS, "import Mathlib.NotThere")
    assert "lake exe cache get" in prove("--model", "never-loaded", output="other", status=2)
    assert not Path("other").exists()


def test_sorries_of_a_file_and_held_out_theorems_at_several_k(prove):
    first, second = "theorem first (p : Prop) : p → p := by sorry\n", "theorem second : 1 = 2 → 1 = 2 := sorry\n"
    Path("Todo.lean").write_text(HEADER + first + second, encoding="utf-8")
    Path("tactics.txt").write_text("exact first _\nexact second\nexact id")
    prove("--k", "2,3", theorems="Todo.lean")
    # Neither a theorem with `sorry`, nor a later one, nor the theorem itself may be cited.
    assert [row["proved"] for row in rows("run/k2")] == [False, False]
    assert [row["proof"] for row in rows("run/k3")] == [["exact id"]] * 2
    require_that_stock_lean_accepts("run/k3")
    held_out = {"format_version": 1, "name": "second", "path": "Todo.lean", "line": 4, "tactics": []}
    Path("held.jsonl").write_text(json.dumps(held_out))
    assert "Proved 1 of 1" in prove(theorems="held.jsonl", output="held")


def test_whole_proofs_from_a_server(prove, monkeypatch):
    monkeypatch.setenv("HIER_PEFT_API_KEY", "a-secret")
    proofs = ["  sorry\n```", "  -- both\n  constructor\n  exact b\n  exact a\n```\nThat is all."]
    options = ["--model", "m", "--prompt-format", "deepseek-prover", "--strategy", "whole-proof", "--k", "2"]
    with serving(lambda _: (503, b"")) as (url, _):
        assert "503" in prove(
            "--server", url, "--server-retries", "0", "--seed", "1", "--limit", "1", *options, status=2
        )
    assert rows() == []
    with serving(lambda _: completions(*proofs)) as (url, requests):
        prove("--server", url, "--limit", "1", *options)
    assert requests[0]["prompt"].endswith(f"```lean4\n{HEADER}{STATEMENTS['swap']}\n")
    assert requests[0]["key"] == "Bearer a-secret"
    assert rows()[0]["proof"] == ["constructor", "exact b", "exact a"]
    assert "a-secret" not in Path("run/manifest.json").read_text()
    require_that_stock_lean_accepts()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_run_killed_half_way_resumes_to_the_same_results(prove, how):
    write_theorems({f"t{n}": f"theorem t (p{n} : Prop) : p{n} → p{n} ∧ p{n}" for n in range(6)})
    is_half_way = threading.Event()

    def answer(body):
        if "p3" in body["prompt"] and not is_half_way.is_set():
            is_half_way.set()
            return HANG
        return completions(*(TACTICS[hash((body["seed"], index)) % 4] for index in range(body["n"])))

    with serving(answer) as (url, requests):
        options = ["--server", url, "--model", "m", "--prompt-format", "llmstep", "--strategy", "sampling", "--k", "2"]
        command = [sys.executable, "-m", "hier_peft", *arguments(*options)]
        # A shell that starts tests in the background has them ignore Ctrl-C.
        listen = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
        with subprocess.Popen(command, env=os.environ | ENVIRONMENT, preexec_fn=listen) as process:
            while process.poll() is None and not (is_half_way.wait(0.1) and len(rows()) == 3):
                pass
            process.send_signal(how)
        assert len(rows()) == 3
        with Path("run/results.jsonl").open("ab") as file:
            file.write('{"format_version": 1, "name": "t3", "proof": ["⟨'.encode()[:-1])
        requests.clear()
        prove(*options)
        assert not any("p2" in request["prompt"] for request in requests)
        prove(*options, output="unbroken")
    assert rows() == rows("unbroken")
    assert len({row["expansions"] for row in rows()}) > 1


def test_two_ranks_with_a_model_give_the_results_of_one(prove):
    import torch

    from tests.tiny import make_model, make_tokenizer

    # A model that picks among whole tactics at random, with odds that depend on the state.
    tokenizer = make_tokenizer()
    tokenizer.add_tokens(TACTICS)
    model = make_model("phi", vocab_size=len(tokenizer))
    with torch.no_grad():
        model.lm_head.bias[-len(TACTICS) :] = 20
    model.save_pretrained("model")
    tokenizer.save_pretrained("model")
    hier_peft.HierarchyConfig(prompt_format="llmstep").save_pretrained("model")
    write_theorems({f"t{n}": f"theorem t (p{n} : Prop) : p{n} → p{n} ∧ p{n}" for n in range(6)})
    options = ["--model", "model", "--max-new-tokens", "1", "--attempts", "4", "--samples", "6"]
    prove(*options, "--workers", "3")
    output = run_python(*on_two_ranks(), "-m", "hier_peft", *arguments(*options, output="ranks"), cwd=Path.cwd())
    assert "Proved" in output
    assert rows("ranks") == rows()
    assert len({row["expansions"] for row in rows() if row["proved"]}) > 1

    statement = "theorem t (p : Prop) : p → p"
    result = hier_peft.prove(statement, "model", header=HEADER, k=4, max_new_tokens=1, tactic_timeout=300)
    assert result.proof == ["intro h", "assumption"]


def test_one_call_from_python():
    result = hier_peft.prove(STATEMENTS["swap"], tactics=TACTICS, header=HEADER, tactic_timeout=300)
    assert result.source.endswith(":= by\n  constructor\n  assumption\n  assumption\n")
    with pytest.raises(TheoremError, match="Unknown"):
        hier_peft.prove(STATEMENTS["broken"], tactics=TACTICS, header=HEADER)


def test_the_fixed_list_proves_what_the_benchmark_says_it_does(prove, shared_data):
    path = shared_data / "benchmarks" / "minif2f_core.jsonl"
    Path("tactics.txt").write_text("omega\ndecide\nsimp\nsimp_all\ngrind\n")
    prove("--limit", "12", "--expansions", "1", theorems=str(path))
    listed = [bool(json.loads(line)["closed_by"]) for line in path.read_bytes().splitlines()[:12]]
    assert [row["proved"] for row in rows()] == listed
    assert any(listed)
