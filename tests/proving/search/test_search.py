"""Worked cases on a made-up Lean, whose states are letters. The command's tests use the real one."""

import math
from contextlib import nullcontext

import pytest

from hier_peft import HierPeftError
from hier_peft.lean import Failure, ProofState, Proved, Statement, TheoremError
from hier_peft.lean.results import Closed, FailureKind
from hier_peft.proving import Candidate
from hier_peft.proving.search.plan import SearchPlan
from hier_peft.proving.search.scheduler import prove_theorem, rounds_of, run
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.search.state import Search
from hier_peft.proving.tactics.request import PromptTooLongError, Stage

THEOREM = Statement("t", "theorem t : True", "import Long\n")
STEP_BY_STEP = (Stage.QUICK, Stage.LEMMAS, Stage.STEPS, Stage.DEEP)


class World:
    """Lean, a model and a clock. The tactic `>b` leads to the state `b`, `qed` proves, and any other fails."""

    check_timeout, machine_faults = 120, ()

    def __init__(self, suggestions, model_seconds=0, lean_seconds=0):
        self.suggestions, self.model_seconds, self.lean_seconds = suggestions, model_seconds, lean_seconds
        self.requests, self.tried, self.timeouts, self.now = [], [], [], 0

    searching = nullcontext

    def is_late(self):
        return False

    def pose(self, theorem):
        self.now += 1000
        return ProofState(theorem, (), ("a",))

    def step(self, state, tactic, timeout):
        self.now += self.lean_seconds
        self.tried.append(tactic)
        self.timeouts.append(timeout)
        tactics = (*state.tactics, tactic)
        if tactic.endswith("qed"):
            return ProofState(THEOREM, tactics, ())
        return ProofState(THEOREM, tactics, (tactic[-1],)) if ">" in tactic else Failure(FailureKind.ERROR, "")

    def check_answer(self, theorem, pieces, timeout):
        *earlier, last = pieces[0].split("\n")
        after = self.step(ProofState(theorem, tuple(earlier), ()), last, timeout)
        return after and self.check(theorem, after.tactics)

    def check(self, theorem, tactics):
        return Proved(tactics, "", "source", {"gate": "passed"})

    def statement(self, theorem, short_header=False):
        return theorem

    def prepare(self, state, tactic):
        pass

    def release(self, theorem):
        pass

    def generate(self, request):
        self.now += self.model_seconds
        self.requests.append(request)
        found = self.suggestions(request) if callable(self.suggestions) else self.suggestions.get(request.text, [])
        return [Candidate(text, math.log(p), *tokens) for text, p, *tokens in found[: request.count]]

    def search(self, name="t", informal="", **settings):
        chosen = SearchSettings.create(**settings)
        return prove_theorem(Search(THEOREM, self, chosen, name=name, informal=informal, clock=lambda: self.now), self)

    @property
    def expanded(self):
        return "".join(request.text for request in self.requests)


# Path probabilities: b 0.5, d 0.45, c 0.4, f 0.2, e 0.05.
TREE = {"a": [(">c", 0.4), (">b", 0.5)], "b": [(">d", 0.9), (">e", 0.1)], "c": [(">f", 0.5)], "e": [("qed", 1)]}


def test_states_are_expanded_by_the_probability_of_their_whole_path():
    world = World(TREE)
    result = world.search()
    assert world.expanded == "abdcfe"
    assert world.tried[:2] == [">b", ">c"]
    assert (result.proved, result.proof, result.expansions, result.attempt) == (True, [">b", ">e", "qed"], 6, 1)


@pytest.mark.parametrize(("expansions", "failure"), [(6, None), (5, "budget")])
def test_the_last_expansion_counts_and_no_further_one_is_made(expansions, failure):
    world = World(TREE)
    result = world.search(expansions=expansions)
    assert (result.failure, result.expansions, len(world.requests)) == (failure, expansions, expansions)


def test_s_limits_the_candidates():
    world = World(TREE)
    assert world.search(k=1).failure == "exhausted"
    assert world.expanded == "acf"


@pytest.mark.parametrize(("normalize", "order"), [(False, "abc"), (True, "acb")])
def test_length_normalisation_favours_the_long_tactic(normalize, order):
    world = World({"a": [(">b", 0.5, 1), (">c", 0.25, 4)]})
    world.search(normalize_length=normalize)
    assert world.expanded == order


def test_a_repeated_state_is_expanded_once_along_its_likeliest_path():
    # c is reached at 0.1, then at 0.72, which puts it before d.
    world = World(
        {
            "a": [(">b", 0.8), (">d", 0.3), (">c", 0.1), ("x>c", 0.05), (">a", 0.01), (">b", 0.8)],
            "b": [(">c", 0.9), (">a", 0.1)],
            "c": [(">e", 0.01)],
            "e": [("qed", 1)],
        }
    )
    result = world.search()
    assert world.expanded == "abcde"
    assert (result.proof, result.rejected) == ([">b", ">c", ">e", "qed"], {"repeated": 3})


def test_each_attempt_has_its_own_expansions_and_lean_is_not_asked_twice():
    world = World(TREE)
    result = world.search(k=6, attempts=3, expansions=2)
    assert (world.expanded, result.expansions) == ("ababab", 6)
    assert {request.count for request in world.requests} == {2}
    assert world.tried == [">b", ">c", ">d", ">e"]


@pytest.mark.parametrize(("expansions", "proof"), [(6, [">b", "qed"]), (5, [])])
def test_in_sampling_each_try_spends_an_expansion(expansions, proof):
    world = World({"a": [("no", 0.1), ("", 0.1), (">b", 0.1), ("qed", 0.9)], "b": [(">a", 1), ("no", 1), ("qed", 1)]})
    result = world.search(strategy="sampling", k=1, expansions=expansions)
    assert (result.proof, result.expansions) == (proof, expansions)
    assert result.rejected == {"error": 2, "empty": 1, "repeated": 1}


def test_sampling_never_goes_back_but_starts_afresh_k_times():
    world = World({"a": [(">b", 0.5), ("qed", 0.5)], "b": [("no", 1)] * 8})
    result = world.search(strategy="sampling", k=3, expansions=4)
    assert (world.expanded, result.expansions, result.failure) == ("ababab", 12, "budget")


def test_seeds_differ_by_run_theorem_attempt_and_step_and_by_nothing_else():
    def seeds(name, seed, attempts):
        world = World(TREE)
        world.search(name, seed=seed, attempts=attempts, expansions=2, decoding="sample")
        return [request.seed for request in world.requests]

    assert len({*seeds("t", 0, 2), *seeds("u", 0, 2), *seeds("t", 1, 2)}) == 12
    assert seeds("t", 0, 3)[:4] == seeds("t", 0, 2)


def test_the_time_limit_spans_attempts_shortens_tactics_and_leaves_out_loading():
    world = World({"a": [("no", 0.5), ("nor", 0.4), ("qed", 0.1)]}, model_seconds=5, lean_seconds=8)
    result = world.search(time_limit=20, attempts=5)
    assert (result.failure, world.timeouts) == ("time", [10, 7])
    assert (result.model_seconds, result.lean_seconds, result.load_seconds) == (5, 16, 1000)


def test_a_result_tells_the_time_that_counted_and_the_states_that_were_expanded():
    world = World({"a": [(">b", 1)], "b": [("qed", 1)]}, model_seconds=3, lean_seconds=2)
    result = world.search()
    assert (result.counted_seconds, result.most_goals) == (10, 1)

    world.pose = lambda theorem: ProofState(theorem, (), ("⊢ p", "h : p\n⊢ q"))
    result = world.search()
    assert (result.counted_seconds, result.most_goals) == (3, 2)


def test_rounds_share_one_budget_which_leaves_out_waiting_and_the_time_between_them():
    def suggest(request):
        request.on_wait(7)
        return [(f"no {request.situation.stage.name}", 1)]

    world, plan = World(suggest, model_seconds=8, lean_seconds=2), SearchPlan(STEP_BY_STEP)
    search = Search(THEOREM, world, SearchSettings(time_limit=100), plan, clock=lambda: world.now)
    used = []
    for stages in rounds_of(plan.stages):
        used.append(run(search, world, Closed, stages).counted_seconds)
        world.now += 500
    assert used == [3, 6, 12]
    assert world.tried == ["no QUICK", "no LEMMAS", "no STEPS", "no DEEP"]


def test_a_search_is_judged_by_the_function_that_it_is_handed():
    def check(tactics):
        return Closed(tactics) if tactics[1:] else Failure(FailureKind.ERROR, "too short")

    world = World({"a": [("qed", 0.9), (">b", 0.1)], "b": [("qed", 1)]})
    result = run(Search(THEOREM, world, SearchSettings()), world, check)
    assert (result.proof, result.proved) == ([">b", "qed"], False)


def test_a_statement_that_does_not_elaborate_is_a_result():
    class Broken(World):
        def pose(self, theorem):
            raise TheoremError("unknown identifier")

    result = Broken({}).search()
    assert (result.proved, result.failure, result.message) == (False, "statement", "unknown identifier")


def test_a_whole_proof_prompt_that_is_too_long_loses_its_header():
    def suggest(request):
        if "import" in request.text:
            raise PromptTooLongError
        return [("no", 0.9), ("intro h\nqed", 0.1)]

    world = World(suggest)
    result = world.search(strategy="whole-proof", informal="/-- Easy. -/\n")
    statement = "/-- Easy. -/\ntheorem t : True"
    assert [request.text for request in world.requests] == ["import Long\n" + statement, statement]
    assert (result.proof, result.rejected) == (["intro h", "qed"], {"prompt_too_long": 1, "error": 1})


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"k": 32}, (1, 32, "beam")),
        ({"k": 32, "samples": 8}, (4, 8, "sample")),
        ({"k": 32, "attempts": 2}, (2, 16, "sample")),
        ({"samples": 4}, (1, 4, "beam")),
        ({"k": 4, "temperature": 0.7}, (1, 4, "sample")),
        ({"k": 4, "beam": False}, (1, 4, "sample")),
        ({"k": 32, "strategy": "sampling"}, (32, 1, "sample")),
        ({"k": 32, "strategy": "whole-proof"}, (1, 32, "sample")),
    ],
)
def test_k_becomes_n_and_s(given, expected):
    settings = SearchSettings.create(**given)
    assert (settings.attempts, settings.samples, settings.decoding) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"k": 10, "samples": 4}, "10 is not 2 × 4"),
        ({"attempts": 2, "decoding": "beam"}, "repeat the first"),
        ({"temperature": 0.5, "decoding": "beam"}, "do not act"),
        ({"strategy": "sampling", "samples": 2}, "one tactic at a time"),
        ({"strategy": "depth-first"}, "strategy cannot be .depth-first.*best-first"),
        ({"time_limit": math.nan}, "finite"),
        ({"samples": 0}, "samples cannot be 0"),
        ({"k": 10**6}, "1024 at most"),
    ],
)
def test_settings_that_cannot_be_meant_are_refused(given, message):
    with pytest.raises(HierPeftError, match=message):
        SearchSettings.create(**given)
