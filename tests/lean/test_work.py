"""A limit counts Lean's own work, so a machine that gives Lean little of its time gets the same answers."""

import threading
from contextlib import contextmanager

import psutil
import pytest

from hier_peft.lean import Lean, ProofState, Statement

pytestmark = pytest.mark.lean
THEOREM = Statement("t", "theorem t : True")
SLOW = "have : (List.range 40).all (fun a => (List.range 60).all fun b => a + b < 9999) := by decide +kernel"


@contextmanager
def starved(pid):
    """It runs for a tenth of the time."""
    process, is_over = psutil.Process(pid), threading.Event()

    def hold_up():
        while not is_over.wait(0.012):
            process.suspend()
            is_over.wait(0.11)
            process.resume()

    thread = threading.Thread(target=hold_up)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def test_a_tactic_that_has_to_wait_for_a_core_is_not_charged_for_that():
    with Lean() as lean:
        root, start = lean.pose(THEOREM), lean.clock()
        assert isinstance(lean.step(root, SLOW, 60), ProofState)
        limit, start = 3 * (lean.clock() - start), lean.clock()
        with starved(lean.pid):
            assert isinstance(lean.step(root, SLOW, limit), ProofState)
        assert lean.clock() - start < limit
        assert lean.step(root, SLOW, limit / 30).kind == "timeout"


def test_a_tactic_that_only_sleeps_still_runs_out_of_time():
    with Lean() as lean:
        assert lean.step(lean.pose(THEOREM), "sleep 100000", 0.5).kind == "timeout"


def test_the_index_of_suggestions_is_built_before_a_limit_could_cancel_that(tmp_path):
    """In Lean after pull request 15159, the selector builds it when first used. This one stands in for that."""
    header = """import Lean
open Lean
set_library_suggestions fun _ _ => do
  let built : System.FilePath := "{built}"
  unless ← built.pathExists do
    for _ in [:40] do IO.sleep 50; Core.checkInterrupted
    IO.FS.writeFile built ""
  return #[]
"""
    with Lean(trust_remote_code=True) as lean:
        root = lean.pose(Statement("t", "theorem t (a : Nat) : a + 0 = a", header.format(built=tmp_path / "built")))
        assert lean.step(root, "grind +suggestions", 0.5).kind == "timeout"
        lean.prepare(root, "grind +suggestions")
        assert lean.step(root, "grind +suggestions", 0.5).goals == ()
