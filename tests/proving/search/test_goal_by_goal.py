"""The search with automation, on a made-up Lean. A tactic `a>bc` turns the goal `a` into `b` and `c`."""

from hier_peft.common.lean_text.goals import Goal
from hier_peft.lean import Failure, ProofState
from hier_peft.lean.results import Closed, FailureKind
from hier_peft.proving import Candidate
from hier_peft.proving.search.plan import SearchPlan
from hier_peft.proving.search.scheduler import run
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.search.state import Search
from hier_peft.proving.tactics.merged import Merged
from hier_peft.proving.tactics.request import Stage
from hier_peft.proving.tactics.source import TacticSource
from tests.proving.search.test_search import THEOREM, World


class Goals(World):
    def pose(self, theorem):
        return ProofState(theorem, (), ("⊢ a",))

    def step(self, state, tactic, timeout):
        self.now += min(self.lean_seconds, timeout)
        self.tried.append(tactic)
        goal, _, parts = tactic.partition(">")
        if tactic == "slow" or timeout < self.lean_seconds:
            return Failure(FailureKind.TIMEOUT, "")
        if state.goals[0] != f"⊢ {goal}":
            return Failure(FailureKind.ERROR, "")
        return ProofState(THEOREM, (*state.tactics, tactic), (*(f"⊢ {part}" for part in parts), *state.goals[1:]))


class Costs(TacticSource):
    is_instant = ignores_count = True
    stages = (Stage.QUICK, Stage.LEMMAS, Stage.STEPS)

    def __init__(self, costs):
        self.costs = costs

    def generate(self, request):
        fitting = [tactic for tactic in self.costs if tactic[0] == request.text[2] or ">" not in tactic]
        return [Candidate(tactic, -self.costs[tactic]) for tactic in fitting]

    def describe(self):
        return {}


class Model(Costs):
    is_instant = ignores_count = False
    stages = (Stage.DEEP,)


def search(source, seconds_without_model=None, **settings):
    lean, plan = Goals({}, lean_seconds=1), SearchPlan(source.stages, seconds_without_model=seconds_without_model)
    result = run(Search(THEOREM, source, SearchSettings(**settings), plan, clock=lambda: lean.now), lean, Closed)
    return result, lean.tried


def test_each_arm_starts_at_its_steps_cost_and_a_closed_goal_is_left_alone():
    costs = {"a>bcd": 0, "a>z": 2.5, "b>": 1.5, "b>y": 1.6, "c>": 1.5, "d>": 1.5}
    result, tried = search(Costs(costs))
    assert result.proof == tried == ["a>bcd", "b>", "c>", "d>"]


def test_a_goal_that_comes_up_twice_is_searched_once_unless_that_closes_it():
    result, tried = search(Costs({"a>bz": 0, "a>b": 0.1, "no": 0.2}))
    assert (result.proof, tried.count("no")) == ([], 2)
    assert search(Costs({"a>bz": 0, "a>b": 0.1, "b>": 1}))[0].proof == ["a>b", "b>"]


def test_a_tactic_that_ran_out_of_time_waits_at_the_next_goal():
    result, tried = search(Costs({"slow": 0.1, "a>b": 0.2, "b>": 0.5}))
    assert (result.proof, tried.count("slow")) == (["a>b", "b>"], 1)


def test_goals_are_alike_whatever_their_locals_are_called():
    def shape(text):
        return Goal.read(text).shape

    first = shape("case one\na b : Nat\nh : a < b\nk : 0 < b\n⊢ a ≤ b")
    assert first == shape("n✝¹ n✝ : Nat\nh✝ : 0 < n✝\nh : n✝¹ < n✝\n⊢ n✝¹ ≤ n✝")
    assert first != shape("a b : Nat\nh : a < b\nk : 0 < b\n⊢ b ≤ a")


def test_a_model_takes_no_time_from_the_other_sources():
    own = Costs({**{f"no {number}": 0.1 for number in range(8)}, "a>": 5})
    chatter = Model({f"other {number}": 0 for number in range(8)})
    proved = set()
    for limit in range(4, 14):
        alone, tried_alone = search(own, time_limit=limit)
        joined, tried = search(Merged([chatter, own]), time_limit=limit)
        assert (joined.proof, tried) == (alone.proof, tried_alone)
        proved.add(bool(alone.proof))
        assert alone.proof or "model's turn" in joined.message
    assert proved == {True, False}


def test_a_model_gets_what_they_leave_and_what_it_adds_to_the_limit():
    model = Model({"a>": 0})
    assert search(Merged([model, Costs({"no": 0})]), time_limit=10)[0].proof == ["a>"]
    endless = Costs({f"no {number}": 5 for number in range(100)})
    result, tried = search(Merged([model, endless]), seconds_without_model=30, time_limit=600)
    assert (result.proof, len(tried)) == (["a>"], 31)
