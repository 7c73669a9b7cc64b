"""Whatever a tactic does, it costs that tactic and nothing more."""

import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from hier_peft.lean import Lean, Proved, Statement

pytestmark = pytest.mark.lean

HEADER = """\
set_option maxHeartbeats 0
macro "shout" : tactic => `(tactic| iterate 60 dbg_trace "%s")
syntax "descend" : tactic
macro_rules | `(tactic| descend) => `(tactic| (descend; skip))
""" % ('{\\"goals\\": []}\\n' * 5000)
THEOREM = Statement("t", "theorem t (p : Prop) (h : p) : p ∧ p", HEADER)


@pytest.fixture
def state(lean):
    return lean.run(lean.pose(THEOREM), "constructor")


def finishes(lean, state):
    return isinstance(lean.run(lean.run(state, "exact h"), "exact h"), Proved)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    "tactic",
    [
        "sleep 1000000",
        "repeat skip",
        "set_option maxRecDepth 1000000 in have : ∀ a b c d : Fin 200, a.1 + b + c + d < 800 := by decide",
        "have : ∀ a b c d : Fin 200, a.1 + b + c + d < 800 := by decide +kernel",
    ],
)
def test_a_tactic_that_never_ends(lean, state, tactic):
    assert lean.run(state, tactic, timeout=0.5).kind == "timeout"
    assert finishes(lean, state)


def test_a_loop_is_cancelled_without_a_restart(lean, state, monkeypatch):
    monkeypatch.setattr("hier_peft.lean.worker.GRACE_SECONDS", 120)
    starts = lean.starts
    assert lean.run(state, "repeat skip", timeout=0.2).kind == "timeout"
    assert finishes(lean, state)
    assert lean.starts == starts


def test_a_whole_proof_has_a_time_limit_too(lean, state):
    assert lean.check(THEOREM, "sleep 1000000", timeout=0.2).kind == "timeout"
    assert finishes(lean, state)


def test_deep_recursion(lean, state):
    assert "recursion depth" in lean.run(state, "descend").message
    assert lean.run(state, "exact " + "(" * 20_000 + "h" + ")" * 20_000).kind in ("error", "crash")
    assert finishes(lean, state)


def test_unbounded_recursion_meets_the_memory_limit(toolchain, state):
    with Lean(toolchain, tactic_timeout=300, memory_limit_mb=300, trust_remote_code=True) as lean:
        assert lean.run(state, "set_option maxRecDepth 100000000 in descend").kind == "memory"
        assert finishes(lean, state)


def test_megabytes_of_output_that_look_like_replies(lean, state):
    assert lean.run(state, "shout").goals == state.goals
    assert len(lean.run(state, f'fail "{"x" * 90_000}"').message) < 2100
    assert lean.run(state, f'have : "{"x" * 60_000}" ≠ "" ∨ True := .inr trivial; by_cases p').kind == "too_large"
    assert finishes(lean, state)


@pytest.mark.parametrize("text", ["", "  \n", "-- only a comment", "\0", "\ud800", "⟨" * 50, "x" * 200_000])
def test_text_that_is_no_tactic(lean, state, text):
    starts = lean.starts
    assert lean.run(state, text).kind in ("syntax", "too_large")
    assert lean.starts == starts


def test_lean_killed_in_a_tactic(lean, state):
    killer = threading.Timer(0.3, os.kill, [lean.pid, signal.SIGKILL])
    killer.start()
    result = lean.run(state, "sleep 1000000")
    killer.join()
    assert result.kind == "crash"
    assert finishes(lean, state)


def test_lean_killed_between_tactics_costs_nothing(lean, state):
    lean.interrupt()
    wait_until(lambda: lean.pid is None)
    assert finishes(lean, state)


OWNER = """
from hier_peft.lean import Lean, Statement
lean = Lean()
state = lean.pose(Statement("t", "theorem t : True"))
print(flush=True)
lean.run(state, "sleep 1000000", timeout=1000)
"""


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_no_lean_outlives_a_killed_owner_and_no_other_is_touched(lean, state):
    bystander = lean.pid
    with subprocess.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        children = psutil.Process(owner.pid).children(recursive=True)
        # Stopped, Lean cannot notice anything by itself.
        (worker,) = [child for child in children if "lean" in child.name()]
        worker.suspend()
        owner.kill()
    wait_until(lambda: all(map(has_ended, children)))
    assert finishes(lean, state)
    assert lean.pid == bystander


def test_closing_leaves_no_process_and_no_open_file(toolchain):
    me = psutil.Process()
    before = (set(me.children()), me.num_fds())
    with Lean(toolchain, trust_remote_code=True) as lean:
        lean.run(lean.pose(THEOREM), "sleep 1000000", timeout=0.1)
        lean.pose(THEOREM)
    assert (set(me.children()), me.num_fds()) == before
