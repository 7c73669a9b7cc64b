"""Ranking, renaming and merging, which need no Lean."""

import random
import subprocess
import sys
from collections import Counter

import pytest

from hier_peft import HierPeftError
from hier_peft.common.lean_text.goals import Goal
from hier_peft.common.lean_text.renaming import by_analogy, carried_over
from hier_peft.lean.index.outline import Lemma, Outline, PastStep
from hier_peft.lean.index.scope import Scope, Searchable
from hier_peft.proving.search.settings import SearchOptions, SearchSettings
from hier_peft.proving.tactics.choice import SourceChoice
from hier_peft.proving.tactics.fixed_list import FixedTactics
from hier_peft.proving.tactics.lookup import Lookup
from hier_peft.proving.tactics.merged import Merged
from hier_peft.proving.tactics.request import Candidate, PromptTooLongError, Request, Situation
from hier_peft.proving.tactics.source import as_source

NOTHING = Searchable.of(Outline())


def request(state="⊢ True", count=8, seed=0, offer=None, prefix="", **settings):
    return Request(
        state, count, seed, SearchSettings.create(**settings), prefix=prefix, situation=Situation(offer=offer)
    )


@pytest.mark.parametrize(
    ("tactic", "old", "new", "expected"),
    [
        (
            "induction l",
            "l m : List α\n⊢ (l ++ m).length = 0",
            "ys xs : List α\n⊢ (xs ++ ys).length = 0",
            "induction xs",
        ),
        (
            "exact Nat.add_comm a b",
            "a b : Nat\n⊢ a + b = b + a",
            "a b : Nat\n⊢ b + a = a + b",
            "exact Nat.add_comm b a",
        ),
        (
            "simp [h.1, x.h]",
            "n : Nat\nh : 0 < n ∧ p\n⊢ f n",
            "k : Nat\ng : q\nhk : 0 < k ∧ p\n⊢ f k",
            "simp [hk.1, x.h]",
        ),
        ('exact f (h := h) "h" -- h', "h : p\n⊢ q", "hp : p\n⊢ q", 'exact f (h := hp) "h" -- h'),
        ("cases h", "h : p ∨ q\n⊢ r", "n : Nat\n⊢ r", None),
        ("exact h", "h : p\n⊢ p", "h✝ : p\n⊢ p", None),
        ("omega", "n : Nat\n⊢ n = n", "⊢ 1 = 1", "omega"),
    ],
)
def test_local_names_follow_the_goal(tactic, old, new, expected):
    assert carried_over(tactic, Goal.read(old), Goal.read(new)) == expected


def test_a_lemmas_name_follows_the_function_that_differs():
    old, new = (Goal.read(f"a b : Nat\n⊢ {name} a b = {name} b a") for name in ("min", "max"))
    assert by_analogy("rw [Nat.min_comm, minimal a]", old, new) == "rw [Nat.max_comm, minimal a]"
    assert by_analogy("rw [Nat.min_comm]", old, Goal.read("a b : Nat\n⊢ max a b = min b a")) == "rw [Nat.min_comm]"


def test_what_stands_below_changes_nothing():
    chance = random.Random(0)

    def goal():
        return f"n : Nat\nh : {chance.choice('fgk')} n\n⊢ " + " ".join(f"w{chance.randrange(40)}" for _ in range(8))

    steps = [PastStep(line, f"t{line}", goal(), f"tactic{line}") for line in range(1, 900)]
    lemmas = [Lemma(line, f"t{line}", f": {goal().partition('⊢ ')[2]}", False) for line in range(1, 900)]
    whole = Searchable.of(Outline([], lemmas, steps))
    for line in (1, 2, 30, 700):
        cut, state = Searchable.of(Outline([], lemmas[: line - 1], steps[: line - 1])), goal()
        assert Scope(NOTHING, whole, line).offer(state, []) == Scope(NOTHING, cut).offer(state, [])
    for step in steps[::50]:  # However many later ones share its words.
        assert Scope(NOTHING, whole).offer(step.goal, []).steps[0] == (step, 1.0)


def test_lookup_offers_the_nearest_steps_first_each_once():
    steps = [
        PastStep(1, "far", "s : String\n⊢ s.length ≥ 0", "omega"),
        PastStep(2, "near", "l : List α\n⊢ l.reverse.length = l.length", "induction l <;> simp"),
        PastStep(3, "again", "m : List α\n⊢ m.reverse.reverse = m", "induction m <;> simp"),
        PastStep(4, "unfit", "l : List α\nh : 3 ∣ 7\n⊢ l.reverse.length = l.length", "cases h"),
    ]
    state = "xs : List β\n⊢ xs.reverse.length = xs.length"
    offer = Scope(NOTHING, Searchable.of(Outline(steps=steps))).offer(state, [])
    first, second = Lookup().generate(request(state, offer=offer))
    assert (first.text, second.text) == ("induction xs <;> simp", "omega")
    assert 0 > first.log_probability > second.log_probability
    assert [one.text for one in Lookup().generate(request(state, offer=offer, prefix="o"))] == ["omega"]
    assert len(Lookup().generate(request(state, 5, offer=offer, decoding="sample"))) == 5
    assert Lookup().generate(request(state)) == []


class Sure:
    """Its probabilities would put all of its candidates before any other source's."""

    def generate(self, request):
        return [Candidate(f"m{rank}", -1e-9 * rank) for rank in reversed(range(request.count))]

    def describe(self):
        return {"kind": "model", "prompt_format": "llmstep"}


def test_sources_take_turns_within_one_budget():
    merged = Merged([as_source(Sure()), FixedTactics(["m0", "a", "m1", "b"])])
    candidates = merged.generate(request(count=7))
    assert [(one.text, one.source) for one in candidates] == [
        *[("m0", "model"), ("a", "tactics"), ("m1", "model"), ("b", "tactics")],
        *[("m2", "model"), ("m3", "model"), ("m4", "model")],
    ]
    assert candidates[0].log_probability == candidates[1].log_probability > candidates[2].log_probability
    assert merged.describe() == {"kind": "model+tactics", "prompt_format": "llmstep"}
    firsts = Counter(merged.generate(request(count=1, seed=seed))[0].source for seed in range(10))
    assert firsts == {"model": 5, "tactics": 5}


def test_a_prompt_that_is_too_long_leaves_the_others_their_turn(monkeypatch):
    monkeypatch.setattr(Sure, "generate", lambda *_: (_ for _ in ()).throw(PromptTooLongError("long")))
    assert [one.text for one in Merged([as_source(Sure()), FixedTactics(["a"])]).generate(request())] == ["a"]


def test_which_sources_go_together():
    model = Sure()
    assert SourceChoice(model=model).source.describe() == model.describe()
    assert SourceChoice(model=model, lookup=True).source.describe()["kind"] == "model+lookup"
    with pytest.raises(HierPeftError, match="--tactics alone"):
        SourceChoice(tactics=["simp"], lookup=True)
    with pytest.raises(HierPeftError, match="single steps"):
        SearchOptions(strategy="whole-proof").for_source(SourceChoice(lookup=True), None)


@pytest.mark.lean
def test_lookup_proves_without_torch():
    code = """import sys, hier_peft
header = "theorem old (a b : Nat) (h : a < b) : a ≤ b := Nat.le_of_lt h"
print(hier_peft.prove("theorem new (x y : Nat) (less : x < y) : x ≤ y", header=header, lookup=True).proof)
print({"torch", "transformers"} & sys.modules.keys())"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["['exact Nat.le_of_lt less']", "set()"]
