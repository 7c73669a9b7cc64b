"""What the machine, a server or another worker does to a search is not the prover's result."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import hier_peft
from hier_peft import HierPeftError
from hier_peft.data import get_prompt_format
from hier_peft.lean import Lean, Statement
from hier_peft.proving import Candidate, Request
from hier_peft.proving.runs.results import read_results
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.tactics.local import LocalGenerator
from hier_peft.proving.tactics.remote import ServerGenerator
from tests.data.samples import write_rows
from tests.proving.tactics.serving import completions, serving
from tests.tiny import make_model, make_tokenizer

THEOREMS = [Statement(f"t{n}", f"theorem t{n} (a : Nat) : a ≤ a + {n}") for n in range(6)]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def killing(monkeypatch, times):
    """Lean is killed as it runs a tactic on the goal `… + 1`, so many times."""
    kills, step = [True] * times, Lean._step

    def killed_step(lean, state, *arguments):
        if state.text.endswith("+ 1") and kills and kills.pop():
            psutil.Process(lean.pid).kill()
        return step(lean, state, *arguments)

    monkeypatch.setattr(Lean, "_step", killed_step)


@pytest.mark.lean
def test_a_killed_search_has_no_row_and_the_same_command_tries_again(monkeypatch):
    killing(monkeypatch, times=3)
    with pytest.raises(HierPeftError, match=r"1 of 3 theorems \(t1\): Lean was killed"):
        hier_peft.prove_all(THEOREMS[:3], "run", tactics=["omega"], workers=1)
    assert list(read_results(Path("run/results.jsonl"))) == ["t0", "t2"]
    # One more kill is left, which a single run gets over.
    assert hier_peft.prove_all(THEOREMS[:3], "run", tactics=["omega"], workers=1).summaries[0]["proved"] == 3


@pytest.mark.lean
def test_fill_does_not_remember_a_killed_search(monkeypatch):
    Path("A.lean").write_text("theorem t (a : Nat) : a ≤ a + 1 := by sorry\n")
    killing(monkeypatch, times=2)
    first, second = (hier_peft.fill("A.lean", tactics=["omega"], output="run") for _ in range(2))
    assert (first.count("proved"), second.count("proved"), second.errors) == (0, 1, [])
    assert "line 1: Lean was killed" in first.errors[0]


@pytest.mark.lean
def test_too_little_memory_is_no_verdict_on_a_theorem_or_a_row(tmp_path):
    with pytest.raises(HierPeftError, match="memory limit of 1 MB"):
        hier_peft.prove_all(THEOREMS[:1], "run", tactics=["omega"], workers=1, memory_limit=1)
    assert read_results(Path("run/results.jsonl")) == {}
    assert hier_peft.prove_all(THEOREMS[:1], "run", tactics=["omega"], workers=1).summaries[0]["proved"] == 1

    rows = write_rows(tmp_path / "rows.jsonl", [{"full_proof": "theorem t : 1 = 1 := by\n  rfl"}])
    starved = hier_peft.extract(rows, "steps.jsonl", memory_limit=1)
    assert (starved.rejected, len(starved.errors)) == ([], 1)
    assert hier_peft.extract(rows, "steps.jsonl").steps == 1


@pytest.mark.lean
def test_a_tactic_that_takes_all_the_memory_by_itself_is_the_provers_fault(monkeypatch):
    monkeypatch.setattr("hier_peft.lean.worker.RUNAWAY_MB", 50)
    header = 'import Lean\nelab "hoard" : tactic => do\n  let mut all : Array (Array Nat) := #[]\n  repeat\n'
    header += "    all := all.push (Array.replicate 1000000 all.size)\n    IO.sleep 5\n"
    theorem = Statement("t", "theorem t : False", header)
    with Lean(trust_remote_code=True, tactic_timeout=300) as lean:
        state = lean.pose(theorem)
        lean.memory_limit_mb = lean._worker._memory_limit_mb = lean.memory_mb() + 400
        assert (lean.run(state, "hoard").kind, lean.machine_faults) == ("memory", [])


class OneAtATime:
    """A model whose every answer moves a pretended clock on by 100 s. It starts once all workers are waiting."""

    def __init__(self, workers):
        self.seconds, self.turn, self.all_there = 0, threading.Lock(), threading.Barrier(workers)

    def generate(self, request):
        self.all_there.wait(120)
        with self.turn:
            time.sleep(0.2)  # The worker before this one reads the clock.
            self.seconds += 100
            return [Candidate("omega", 0.0)]

    def describe(self):
        return {"kind": "one at a time"}


@pytest.mark.lean
def test_waiting_for_another_workers_turn_costs_no_time(monkeypatch):
    model = OneAtATime(workers=3)
    monkeypatch.setattr("hier_peft.lean.Lean.clock", lambda _: model.seconds)
    monkeypatch.setattr("hier_peft.proving.tactics.source.time", SimpleNamespace(monotonic=lambda: model.seconds))

    def proved(time_limit):
        outcome = hier_peft.prove_all(THEOREMS[:3], f"{time_limit}", model=model, k=1, workers=3, time_limit=time_limit)
        return outcome.summaries[0]["proved"]

    # A theorem's own turn does count.
    assert (proved(150), proved(50)) == (3, 0)


def test_a_local_model_charges_each_request_only_its_share():
    generator, busy = LocalGenerator(make_model(), make_tokenizer(), "llmstep"), []
    generate_batch = generator.generate_batch

    def slow_batch(requests):
        start = time.monotonic()
        time.sleep(0.3)
        answers = generate_batch(requests)
        busy.append((time.monotonic() - start) / len(requests))
        return answers

    def charged(_):
        waits, start = [], time.monotonic()
        generator.generate(Request("⊢ True", 1, 0, SearchSettings(max_new_tokens=1), on_wait=waits.append))
        return sum(waits), time.monotonic() - start

    generator.generate_batch = slow_batch
    with ThreadPoolExecutor(3) as pool:
        waits, walls = zip(*pool.map(charged, range(3)), strict=True)
    assert max(waits) >= 0.2
    assert all(wait + min(busy) <= wall + 1e-3 for wait, wall in zip(waits, walls, strict=True))


def test_a_completion_that_the_server_broke_off_is_asked_for_again_at_no_cost():
    replies, waits = [completions("omega"), (200, {"choices": [{"text": "om", "finish_reason": "abort"}]})], []
    with serving(lambda _: replies.pop()) as (url, _):
        generator = ServerGenerator(url, "m", get_prompt_format("llmstep"), first_pause=0.05)
        found = generator.generate(Request("⊢ True", 1, 0, SearchSettings(decoding="sample"), on_wait=waits.append))
    assert [candidate.text for candidate in found] == ["omega"]
    assert sum(waits) >= 0.05
