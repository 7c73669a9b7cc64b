"""The folder that `fill`, `prove`, `check` and `extract` share."""

import json
import signal
import threading
from pathlib import Path

import pytest

import hier_peft
from hier_peft import HierPeftError
from hier_peft.common.files import draft_of, locked, write_whole
from hier_peft.common.job_folder import JobFolder
from hier_peft.proving.runs.folder import RunFolder
from hier_peft.proving.search.result import Result, TrainingRows
from tests.launching import run_python
from tests.proving.runs.test_folder import manifest

HEADER = "prelude\nimport Init.Core\n"
TACTIC = "exact True.intro"
KILLED_BEFORE_A_RENAME = """
import json, os, pathlib, signal, sys
import hier_peft

job, options, name = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3]
rename = pathlib.Path.replace

def replace(draft, target):
    if target.name == name:
        os.kill(os.getpid(), signal.SIGKILL)
    return rename(draft, target)

pathlib.Path.replace = replace
getattr(hier_peft, job)(**options)
"""


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("Hole.lean").write_text(f"{HEADER}theorem a : True := by\n  sorry\n")
    Path("Proof.lean").write_text(f"{HEADER}theorem a : True := by\n  {TACTIC}\n")
    rows = [{"name": name, "statement": f"theorem {name} : True", "header": HEADER, "answer": TACTIC} for name in "ab"]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def drafts():
    return set(Path().rglob("*.draft"))


def killed_and_resumed(job, options, before, journal, lock, mark):
    """Kill `job` once it has drafted the file `before`, and return what the same call then gives.

    `mark` is put into the journal's last row, so that the caller can tell that its work was not done again.
    """
    options = options | {"workers": 1}
    run_python("-c", KILLED_BEFORE_A_RENAME, job, json.dumps(options), before, cwd=Path.cwd(), status=-signal.SIGKILL)
    assert len(drafts()) == 1
    *others, last = Path(journal).read_text().splitlines(keepends=True)
    Path(journal).write_text("".join([*others, json.dumps(json.loads(last) | mark), "\n", last[:30]]))

    # As a command of any release holds it, whose draft that may then be.
    with locked(Path(lock)), pytest.raises(HierPeftError, match="is writing"):
        getattr(hier_peft, job)(**options)
    assert len(drafts()) == 1

    outcome = getattr(hier_peft, job)(**options)
    assert drafts() == set()
    return outcome


@pytest.mark.lean
def test_fill_resumes_after_a_kill():
    options = {"paths": "Hole.lean", "output": "out", "tactics": [TACTIC], "lookup": False, "automation": False}
    mark = {"sources": ["marked"]}
    outcome = killed_and_resumed("fill", options, "found_steps.jsonl", "out/searches.jsonl", "out/.locks/fill", mark)
    assert [(hole.status, hole.sources) for hole in outcome.holes] == [("proved", ["marked"])]
    assert outcome.steps == 1


@pytest.mark.lean
def test_prove_resumes_after_a_kill():
    options, mark = {"theorems": "rows.jsonl", "output": "out", "tactics": [TACTIC]}, {"sources": ["marked"]}
    outcome = killed_and_resumed("prove_all", options, "0002_b.lean", "out/results.jsonl", "out/.locks/rank-0", mark)
    assert {name: result.sources for name, result in outcome.results[0].items()} == {"a": ["marked"], "b": ["tactics"]}
    assert sorted(file.name for file in Path("out/proofs").iterdir()) == ["0001_a.lean", "0002_b.lean"]


@pytest.mark.lean
def test_check_resumes_after_a_kill():
    options, mark = {"rows": "rows.jsonl", "output": "out"}, {"message": "marked"}
    outcome = killed_and_resumed("check", options, "results.jsonl", "out/results.jsonl", "out/.locks/rank-0", mark)
    assert [(result.proved, result.message) for result in outcome.results] == [(True, None), (True, "marked")]


@pytest.mark.lean
def test_extract_resumes_after_a_kill():
    options, mark = {"paths": "Proof.lean", "output": "steps.jsonl"}, {"skipped": {"marked": 1}}
    parts = Path("steps.jsonl.parts")
    outcome = killed_and_resumed("extract", options, "steps.jsonl", parts / "journal.jsonl", parts / "lock", mark)
    assert (outcome.steps, outcome.skipped, parts.exists()) == (1, {"marked": 1}, False)


def test_only_the_drafts_of_the_jobs_own_files_are_deleted():
    Path("elsewhere").mkdir()
    Path("link").symlink_to("elsewhere/result")
    with draft_of(Path("link")) as abandoned:
        pass
    abandoned.touch()
    Path(".notes.draft").touch()
    # Other commands are writing these: another name in the same folder, and the same name in another.
    with draft_of(Path("elsewhere/other")), draft_of(Path("result")):
        before = drafts()
        JobFolder(Path(), "journal.jsonl").resume([Path("link")])
        assert before - drafts() == {abandoned.relative_to(Path.cwd())}


def test_a_rank_that_starts_leaves_the_draft_of_a_live_one_alone(monkeypatch):
    starting = threading.Thread(target=lambda: RunFolder(Path("out")).start(manifest()))

    def write_while_another_starts(path, content):
        if path.suffix != ".lean":
            write_whole(path, content)
            return
        with draft_of(path) as draft:
            draft.write_text(content)
            starting.start()
            starting.join(0.5)

    folder = RunFolder(Path("out"))
    folder.start(manifest())
    monkeypatch.setattr("hier_peft.proving.runs.folder.write_whole", write_while_another_starts)
    folder.add(Result("a", True, [TACTIC], source="the proof"), TrainingRows(), 1, manifest())
    starting.join()
    assert Path("out/proofs/0001_a.lean").read_text() == "the proof"


def test_a_file_is_refused_as_the_folder():
    with pytest.raises(HierPeftError, match=r"rows\.jsonl is a file"):
        JobFolder(Path("rows.jsonl"), "journal.jsonl").claimed("lock", "busy").__enter__()
