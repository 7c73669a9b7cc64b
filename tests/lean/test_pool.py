import threading

import psutil
import pytest

from hier_peft.lean import Failure, Statement
from hier_peft.lean.pool import LeanPool, PoolOptions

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
