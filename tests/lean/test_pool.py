import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import hier_peft
from hier_peft.lean import Failure, Statement
from hier_peft.lean.memory import private_megabytes
from hier_peft.lean.pool import LeanPool, PoolOptions, default_workers
from hier_peft.lean.toolchain.finding import find_lake
from hier_peft.lean.toolchain.processes import ProcessGroup, run_to_end

pytestmark = pytest.mark.lean
THEOREM = Statement("t", "theorem t : True")


def test_workers_keep_their_process_and_report_in_the_calling_thread(toolchain):
    reports = []

    def check(number, lean):
        return number, lean.check(THEOREM, "trivial").tactics, lean.pid

    with LeanPool(toolchain, PoolOptions(workers=2)) as pool:
        for jobs in (range(4), range(4, 8)):
            pool.each(jobs, check, lambda outcome: reports.append((*outcome, threading.current_thread())))
    numbers, proofs, pids, threads = map(set, zip(*reports, strict=True))
    assert (numbers, proofs, threads) == (set(range(8)), {("trivial",)}, {threading.current_thread()})
    assert len(pids) <= 2
    assert not any(map(psutil.pid_exists, pids))


@pytest.mark.parametrize("where", ["job", "caller"])
def test_an_error_ends_a_request_that_hangs_and_its_work_is_not_reported(toolchain, where):
    is_posed, answers, reported = threading.Event(), [], []

    def do(job, lean):
        if job == "hang":
            state = lean.pose(THEOREM)
            is_posed.set()
            answers.append(lean.run(state, "sleep 1000000", timeout=1000))
            answers.append((lean.run(state, "trivial"), lean.starts))
        elif is_posed.wait() and where == "job":
            raise KeyboardInterrupt
        return job

    def on_outcome(job):
        reported.append(job)
        raise KeyboardInterrupt

    with LeanPool(toolchain, PoolOptions(workers=2)) as pool, pytest.raises(KeyboardInterrupt):
        pool.each(["hang", "fail"], do, on_outcome)
    hung, (later, starts) = answers
    assert (type(hung), type(later), starts) == (Failure, Failure, 1)
    assert "hang" not in reported


@pytest.fixture
def starts(tmp_path, monkeypatch):
    """For each Lean that is started, ours or the stock one: how many are then alive."""
    monkeypatch.chdir(tmp_path)
    processes, alive, start = [], [], ProcessGroup.start

    def counted(group, command, **options):
        process = start(group, command, **options)
        if Path(command[0]).name.startswith("hier-peft-lean") or (
            "--json" in command and Path(command[0]).name == "lean"
        ):
            processes.append(process)
            alive.append(sum(one.poll() is None for one in processes))
        return process

    monkeypatch.setattr(ProcessGroup, "start", counted)
    return alive


def write_project(toolchain, files):
    Path("P").mkdir()
    Path("lakefile.toml").write_text('name = "p"\ndefaultTargets = ["P"]\n[[lean_lib]]\nname = "P"\nglobs = ["P.+"]\n')
    for name, text in files.items():
        Path("P", name).write_text(text)
    assert run_to_end([find_lake(), "build"], toolchain.environment, Path()).returncode == 0


@pytest.mark.parametrize(("is_project", "count"), [(False, 1), (True, 3)])
def test_fill_starts_one_process_for_files_with_the_same_imports(toolchain, starts, capsys, is_project, count):
    """It indexes, searches and checks both. In a project, each changed file is compiled too."""
    line = "theorem {0} (n : Nat) : n ≤ n + 1 := Nat.le_succ n\ntheorem {0}' (k : Nat) : k ≤ k + 1 := by sorry\n"
    files = {f"{name}.lean": line.format(name) for name in "AB"}
    if is_project:
        write_project(toolchain, files)
    else:
        Path("P").mkdir()
        for name, text in files.items():
            Path("P", name).write_text(text)
    assert hier_peft.fill("P", automation=False, workers=1, output="run").count("proved") == 2
    assert (starts, "Indexing" in capsys.readouterr().err) == ([1] * count, True)


@pytest.mark.parametrize("workers", [1, 2])
def test_no_job_has_more_processes_alive_than_workers(toolchain, starts, workers):
    lemma = "theorem {0} (n : Nat) : n ≤ n + 1 := by exact Nat.le_succ n\n"
    files = {"A.lean": lemma.format("a"), "B.lean": "import P.A\n" + lemma.format("b")}
    files["C.lean"] = "import P.B\ntheorem c (k : Nat) : k ≤ k + 1 := by sorry\n"
    write_project(toolchain, files)
    rows = [
        {"header": f"import P.{name}", "formal_statement": "theorem t : True", "answer": "trivial"} for name in "AB"
    ]
    assert hier_peft.check(rows, "checked", project=".", workers=workers).summary["proved"] == 2
    assert hier_peft.fill("P/C.lean", automation=False, workers=workers, output="run").count("proved") == 1
    assert hier_peft.extract("P/B.lean", "steps.jsonl", workers=workers).steps == 1
    assert max(starts) == workers


@pytest.mark.parametrize(("gigabytes", "ranks", "workers"), [(64, 1, 8), (5, 1, 3), (10, 2, 3), (0.5, 1, 1)])
def test_the_default_number_of_workers_fits_the_memory(monkeypatch, gigabytes, ranks, workers):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(32), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=int(gigabytes * 2**30)))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    assert default_workers() == workers


def test_on_macos_a_process_counts_its_footprint_and_not_its_mapped_files(monkeypatch):
    def proc_pid_rusage(pid, flavor, usage):
        times_and_counts, wired, resident, footprint = [1] * 5, 0, 6000 * 2**20, 900 * 2**20
        usage[2:10] = [*times_and_counts, wired, resident, footprint]  # after the 16 bytes of its UUID

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr("ctypes.CDLL", lambda _: SimpleNamespace(proc_pid_rusage=proc_pid_rusage))
    assert private_megabytes(1) == 900
