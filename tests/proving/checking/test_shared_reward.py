"""One reward in the hands of several threads and processes."""

import asyncio
import copy
import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from hier_peft import HierPeftError, LeanReward
from hier_peft.lean import Lean, MissingImportError
from tests.launching import run_python
from tests.proving.checking.test_reward import RIGHT, STEPS, SWAP, WRONG, killing_lean, lean_processes

pytestmark = pytest.mark.lean
HEADERS = ("prelude\nimport Init.Core", "prelude\nimport Init.Core\nimport Init.PropLemmas", "prelude\nimport Init.WF")
ROWS = [
    {"completions": answer, "formal_statement": SWAP.replace("swap", f"swap{number}"), "header": HEADERS[number % 3]}
    for number in range(8)
    for answer in (RIGHT, WRONG, STEPS, "  constructor", "  sorry", "  exact (")
]
ROW = ROWS[0]


@pytest.fixture
def reward():
    before = lean_processes()
    with LeanReward(workers=2) as reward:
        yield reward
    assert lean_processes() == before


@pytest.fixture
def hang(reward, monkeypatch):
    """Starts a call that keeps one process busy, and gives its future."""
    has_begun, check_answer = threading.Event(), Lean.check_answer
    monkeypatch.setattr(Lean, "check_answer", lambda *args: has_begun.set() or check_answer(*args))
    with ThreadPoolExecutor(1) as threads:
        future = threads.submit(reward, completions="  sleep 100000\n" + RIGHT, formal_statement=SWAP)
        has_begun.wait()
        yield future
        reward.close()


def test_sixteen_threads_and_asyncio_get_the_verdicts_of_one_caller(reward):
    with LeanReward(workers=1) as alone:
        expected = alone.verdicts(**{name: [row[name] for row in ROWS] for name in ROW})
    assert [verdict.proved for verdict in expected] == [True, False, True, False, False, False] * 8
    before = lean_processes()

    def judge(row):
        [verdict] = reward.verdicts(**row)
        assert len(lean_processes() - before) <= 2
        return verdict

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(judge, ROWS)) == expected

    async def judge_all(other):
        return await asyncio.gather(*(asyncio.to_thread(other.verdicts, **row) for row in ROWS[:12]))

    with copy.deepcopy(reward) as other:
        assert asyncio.run(judge_all(other)) == [[verdict] for verdict in expected[:12]]


def test_a_slow_answer_and_a_fault_of_one_caller_hold_up_no_other(reward, hang):
    with pytest.raises(MissingImportError):
        reward(**ROW | {"header": "import Nowhere"})
    assert reward(**ROW) == [1]
    with pickle.loads(pickle.dumps(reward)) as other:
        assert other(**ROW) == [1]
    assert not hang.done()


def test_closing_fails_a_call_in_progress_and_never_gives_it_0(reward, hang):
    reward.close()
    with pytest.raises(HierPeftError, match="closed"):
        hang.result()
    assert reward(**ROW) == [1]


def test_threads_whose_processes_are_killed_get_their_verdicts(reward, monkeypatch):
    killing_lean(monkeypatch, times=2)
    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(lambda row: reward(**row)[0], ROWS[:6])) == [1, 0, 1, 0, 0, 0]


def test_a_pickle_works_in_another_process(reward, tmp_path):
    assert reward(**ROW) == [1]
    (tmp_path / "reward").write_bytes(pickle.dumps(reward))
    run_python("-c", f"import pickle; assert pickle.load(open('reward', 'rb'))(**{ROW!r}) == [1]", cwd=tmp_path)


def test_a_pickle_finds_its_project_from_another_folder(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/lakefile.toml").write_text('name = "mine"\n')
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(LeanReward(project="project"))
    monkeypatch.chdir("project")
    assert pickle.loads(pickled)._judge.toolchain.project == (tmp_path / "project").resolve()


def test_a_forked_child_has_processes_of_its_own_and_leaves_its_parents_alone(reward):
    assert reward(**ROW) == [1]
    running = lean_processes()

    def judge():
        with reward:
            assert reward(**ROWS[1]) == [0]

    child = multiprocessing.get_context("fork").Process(target=judge)
    child.start()
    child.join()
    assert (child.exitcode, reward(**ROWS[2]), lean_processes()) == (0, [1], running)
