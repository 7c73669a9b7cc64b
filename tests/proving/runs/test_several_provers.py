"""Provers that share Lean's work get the results that each would get alone."""

import threading
from functools import partial

import pytest
import torch

import hier_peft
from hier_peft import HierPeftError
from hier_peft.lean import Lean, Statement
from hier_peft.proving.search.scheduler import prove_theorem
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.search.state import Search, SharedWork
from hier_peft.proving.tactics.fixed_list import FixedTactics
from tests.proving.search.test_search import THEOREM, TREE, World

FILE = """
theorem a (p q : Prop) : p ∧ q → q ∧ p := sorry
theorem between : 1 = 1 := rfl
theorem b (n : Nat) : n ≤ n + 1 := sorry
theorem c : nonsense := sorry
theorem d (p : Prop) : p → p ∧ p := sorry
"""
LISTS = {"logic": ["intro h", "constructor", "exact h", "exact h.1", "exact h.2"], "numbers": ["intro h", "omega"]}


def facts(results):
    return {name: (one.proof, one.failure, one.expansions, one.rejected) for name, one in results.items()}


@pytest.mark.parametrize("time_limit", [600, 35])
def test_a_prover_pays_for_what_it_takes_over(time_limit):
    settings, shared = SearchSettings(time_limit=time_limit, tactic_timeout=10), SharedWork()
    world = World(TREE, lean_seconds=10)
    first = prove_theorem(Search(THEOREM, world, settings, clock=lambda: world.now, shared=shared), world)
    tried = len(world.tried)
    second = prove_theorem(Search(THEOREM, world, settings, clock=lambda: world.now, shared=shared), world)
    assert (facts({"t": second}), second.lean_seconds) == (facts({"t": first}), first.lean_seconds)
    assert (first.proved, len(world.tried) - tried) == ((True, 0) if time_limit == 600 else (False, 1))


@pytest.mark.lean
def test_each_has_the_folder_that_it_would_have_alone(tmp_path, monkeypatch):
    (tmp_path / "A.lean").write_text(FILE)
    (tmp_path / "numbers.txt").write_text("\n".join(LISTS["numbers"]))
    options = {"theorems": tmp_path / "A.lean", "workers": 1, "tactic_timeout": 300}
    alone = [hier_peft.prove_all(output=tmp_path / name, tactics=own, **options) for name, own in LISTS.items()]
    assert [run.summaries[0]["proved"] for run in alone] == [3, 1]

    posed, pose = [], Lean.pose
    monkeypatch.setattr(Lean, "pose", lambda lean, theorem: posed.append(theorem.name) or pose(lean, theorem))
    both = hier_peft.prove_all(output=tmp_path / "both", prover=LISTS, **options)
    assert list(map(facts, both.results)) == [facts(run.results[0]) for run in alone]
    assert posed.count("b") == posed.count("d") == 1

    rows = tmp_path / "both" / "numbers" / "results.jsonl"
    rows.write_text(rows.read_text().splitlines(keepends=True)[0])
    resumed = hier_peft.prove_all(output=tmp_path / "both", prover=[tmp_path / "numbers.txt"], **options)
    assert facts(resumed.results[0]) == facts(alone[1].results[0])
    assert hier_peft.compare(alone[0], tmp_path / "both" / "logic")["budgets"][0]["won"] == []


@pytest.mark.lean
def test_lean_loads_the_next_theorem_while_the_model_works(tmp_path, monkeypatch):
    (tmp_path / "A.lean").write_text(FILE)
    has_loaded, reached, load_towards = threading.Event(), [], Lean.load_towards

    def watched(lean, theorem, should_stop):
        has_more = load_towards(lean, theorem, should_stop)
        reached.append(lean._sources.get(theorem.path).commands[-1].line)
        has_loaded.set()
        return has_more

    class Model:
        describe = FixedTactics(["omega"]).describe

        def generate(self, request):
            assert has_loaded.wait(300)
            return FixedTactics(["omega"]).generate(request)

    monkeypatch.setattr(Lean, "load_towards", watched)
    theorems = [hier_peft.lean.FileTheorem(name, str(tmp_path / "A.lean"), line) for name, line in (("a", 2), ("b", 4))]
    run = hier_peft.prove_all(theorems, tmp_path / "run", model=Model(), workers=1)
    assert (reached, run.results[0]["b"].proof) == ([4], ["omega"])


@pytest.mark.lean
@pytest.mark.parametrize(("models", "threads_each"), [(1, 4), (3, 2)])
def test_models_that_run_at_once_share_the_cores(tmp_path, request, models, threads_each):
    (tmp_path / "A.lean").write_text("theorem b (n : Nat) : n ≤ n + 1 := sorry")
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(4)
    seen = set()

    class Model:
        def describe(self):
            return {"kind": "model"}

        def generate(self, request):
            seen.add(torch.get_num_threads())
            return FixedTactics(["omega"]).generate(request)

    provers = {f"model-{number}": Model() for number in range(models)} | {"list": ["omega"]}
    hier_peft.prove_all(tmp_path / "A.lean", tmp_path / "run", prover=provers, workers=2)
    assert (seen, torch.get_num_threads()) == ({threads_each}, 4)


def test_provers_need_names_of_their_own(tmp_path):
    for options, message in (
        ({"prover": ["one/seed-1", "two/seed-1"]}, "--prover NAME=two/seed-1"),
        ({"prover": {"../up": ["rfl"]}}, "a folder name"),
        ({"prover": ["one"], "tactics": ["rfl"]}, "takes the place of"),
    ):
        with pytest.raises(HierPeftError, match=message):
            hier_peft.prove_all("minif2f", tmp_path, **options)


@pytest.mark.lean
@pytest.mark.parametrize(("tag_states", "met"), [(False, [None, None]), (True, [False, True])])
def test_states_are_tagged_only_on_request(tmp_path, tag_states, met):
    theorems = [Statement("one", "theorem one : True"), Statement("two", "theorem two (h : 1 = 2) : 1 = 2 ∧ 1 = 2")]
    options = {"tactics": ["constructor", "exact h"], "tag_states": tag_states, "workers": 1}
    (results,) = hier_peft.prove_all(theorems, tmp_path, **options).results
    assert [result.met_limited_pair for result in results.values()] == met
