import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import hier_peft
from hier_peft.cli import main
from hier_peft.lean import read_held_out

pytestmark = pytest.mark.lean


def proofs(*names):
    # Few imports keep Lean's start short.
    header = "prelude\nimport Init.Core\n"
    return header + "".join(f"theorem {name} (p : Prop) : p → p := by\n  intro h\n  exact h\n" for name in names)


def rows(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


@pytest.fixture
def extract(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(["extract", "--output", "steps.jsonl", *arguments])
        return ending.value.code, *capsys.readouterr()

    return run


def test_files_come_out_in_order_however_they_were_saved_or_scheduled(extract):
    Path("src/.lake").mkdir(parents=True)
    Path("src/.lake/Dependency.lean").write_text(proofs("theirs"), encoding="utf-8")
    Path("src/A.lean").write_text(proofs("a2", "a1").replace("exact h", "(sleep 300; exact h)"), encoding="utf-8")
    Path("src/B.LEAN").write_text(proofs("b"), encoding="utf-8-sig", newline="\r\n")
    status, output, _ = extract("src", "src/B.LEAN", "--workers", "2")
    assert (status, output) == (0, "6 steps of 3 theorems are in steps.jsonl\n")
    assert [row["theorem"] for row in rows("steps.jsonl")] == ["a2", "a2", "a1", "a1", "b", "b"]
    assert rows("steps.jsonl")[-1] == {
        "format_version": 2,
        "theorem": "b",
        "file": "src/B.LEAN",
        "line": 3,
        "block": 0,
        "position": 1,
        "state": "p : Prop\nh : p\n⊢ p",
        "tactic": "exact h",
        "context": "",
    }
    assert sorted(path.name for path in Path().iterdir()) == ["src", "steps.jsonl"]


def test_a_file_that_fails_is_reported_and_only_it_is_tried_again(extract):
    Path("Good.lean").write_text(proofs("good"), encoding="utf-8")
    Path("Bad.lean").write_text("import Nowhere\n")
    status, output, messages = extract("Bad.lean", "Good.lean")
    assert (status, len(rows("steps.jsonl"))) == (1, 2)
    assert "Bad.lean imports Nowhere" in messages
    assert "1 of 2 files had errors" in output

    Path("Bad.lean").write_text(proofs("mended"), encoding="utf-8")
    status, output, _ = extract("Bad.lean", "Good.lean", "--json")
    assert (status, json.loads(output)["resumed_files"], len(rows("steps.jsonl"))) == (0, 1, 4)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_lean_and_resumes(extract, stop):
    Path("A.lean").write_text(proofs("a"), encoding="utf-8")
    Path("B.lean").write_text(proofs("b").replace("intro h", "sleep 1000000"), encoding="utf-8")
    # A test run started in the background would pass on its deafness to Ctrl-C.
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import hier_peft.__main__"
    environment = os.environ | {"PYTHONPATH": str(Path(hier_peft.__file__).parents[1])}
    arguments = ["extract", "A.lean", "B.lean", "--output", "steps.jsonl", "--workers", "2"]
    with subprocess.Popen([sys.executable, "-c", code, *arguments], env=environment) as first:
        try:
            while not any(b"\n" in journal.read_bytes() for journal in Path().glob("*.parts/journal.jsonl")):
                assert first.poll() is None
                time.sleep(0.02)
            assert "Another extraction is writing" in extract("A.lean")[2]
            children = psutil.Process(first.pid).children()
        finally:
            first.send_signal(stop)
    assert children
    assert not [child for child in psutil.wait_procs(children, timeout=10)[1] if child.status() != "zombie"]
    assert not Path("steps.jsonl").exists()

    Path("B.lean").write_text(proofs("b"), encoding="utf-8")
    assert "1 of 2 files came from an earlier run" in extract("A.lean", "B.lean")[1]
    assert [row["theorem"] for row in rows("steps.jsonl")] == ["a", "a", "b", "b"]


def test_the_split_is_by_theorem_and_follows_the_seed(extract):
    names = {f"t{index}" for index in range(40)}
    Path("A.lean").write_text(proofs(*sorted(names)), encoding="utf-8")

    def held_out(seed):
        assert extract("A.lean", "--held-out", "0.25", "--seed", seed)[0] == 0
        held = {theorem.name for theorem in read_held_out("steps.theorems.jsonl")}
        assert {row["theorem"] for row in rows("steps.held_out.jsonl")} == held
        assert {row["theorem"] for row in rows("steps.jsonl")} == names - held
        assert 4 <= len(held) <= 16
        return held

    assert held_out("1") == held_out("1") != held_out("2")


def test_lean_s_own_library_by_name(extract):
    assert extract("Init/ByCases.lean")[0] == 0
    assert {row["file"] for row in rows("steps.jsonl")} == {"Init/ByCases.lean"}


def test_a_file_s_text_cannot_drive_the_terminal(extract):
    Path("A.lean").write_text(proofs() + 'example : True := by fail "[bold]\\x1b[2J:smile:"\n')
    assert "[bold]\\x1b[2J:smile:" in extract("A.lean")[2]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"-- fine\n-- caf\xe9\n", "line 2: not UTF-8"),
        ("-- text".encode("utf-16-le"), "UTF-16"),
        (b" " * (17 * 2**20), "larger than 16 MB"),
        (b"prelude\n\n/- never closed", "unterminated comment"),
    ],
    ids=["latin-1", "utf-16", "huge", "cut-off"],
)
def test_a_file_that_cannot_be_read(extract, content, cause):
    Path("A.lean").write_bytes(content)
    status, _, messages = extract("A.lean")
    assert (status, "A.lean" in messages, cause in messages) == (1, True, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["Gone.lean"], "no such file"),
        (["empty"], "no .lean files"),
        (["notes.txt"], "not a .lean file"),
        (["A.lean", "--held-out", "5"], "held_out cannot be 5"),
        (["A.lean", "--output", "A.lean"], "must be a file for JSON Lines"),
        (["A.lean", "--output", "notes.txt/steps.jsonl"], "Cannot write"),
    ],
)
def test_bad_arguments_stop_before_any_work(extract, arguments, cause):
    Path("empty").mkdir()
    Path("notes.txt").touch()
    Path("A.lean").touch()
    status, _, messages = extract(*arguments)
    assert (status, cause in messages) == (2, True)
