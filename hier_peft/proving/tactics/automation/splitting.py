"""Tactics that take a goal apart by its variables, its hypotheses or its functions."""

from collections.abc import Iterator

from hier_peft.lean.facts import Splittable
from hier_peft.proving.tactics.automation.goal import LONGER, KnownGoal, Move, given

_LOGICAL = ("And", "Or", "Exists")
_MVCGEN = "set_option mvcgen.warning false in mvcgen"


def inductions(goal: KnownGoal) -> Iterator[Move]:
    """One a proof, and near its start."""
    if goal.count_earlier(r"induction\b") or goal.depth > 2:
        return
    recursive = [one for one in goal.facts.splittable if one.is_recursive and _matters(one)]
    recursive.sort(key=lambda one: (not one.is_proof, one.patterns, *_unlikeliness(one)))
    for rank, one in enumerate(recursive[:4]):
        cost, opening = 1.0 + 0.5 * rank, _with_variable_indices(one)
        if one.others:
            yield Move(cost, f"{opening} generalizing {' '.join(one.others)}")
        yield Move(cost + 0.8 * bool(one.others), opening)
    functions = [one for one in goal.facts.definitions if one.is_recursive and one.is_direct and one.is_own]
    calls = [call for one in functions for call in (one.calls if len(one.calls) > 1 else [one.name])]
    for rank, call in enumerate(calls[:4]):
        yield Move(1.2 + 0.5 * rank, f"fun_induction {call}")


def _matters(one: Splittable) -> bool:
    return one.is_proof or one.is_in_conclusion or one.is_in_hypothesis


def _unlikeliness(one: Splittable) -> tuple[bool, ...]:
    return not one.is_awaited, one.constructors == 1, one.type in ("Nat", "Int"), not one.is_in_conclusion


def _with_variable_indices(one: Splittable) -> str:
    lines = [
        f"generalize is_index{number} : {index} = index{number} at {one.name}"
        for number, index in enumerate(one.fixed_indices, 1)
    ]
    return "\n".join([*lines, f"induction {one.name}"])


def case_splits(goal: KnownGoal) -> Iterator[Move]:
    facts, repeats = goal.facts, 0.4 * goal.count_earlier(r"cases\b")
    proofs = [one for one in reversed(facts.splittable) if one.is_proof]
    # An inversion is likeliest to help where a hypothesis is about a constructor.
    proofs.sort(key=lambda one: (one.type not in _LOGICAL and one.constructors > 1, -one.patterns))
    for rank, one in enumerate(proofs[:5]):
        if one.type in ("And", "Exists"):
            yield Move(1.0 + 0.3 * rank, f"obtain ⟨_, _⟩ := {one.name}")
        else:
            is_blind = one.is_recursive and not one.patterns
            yield Move((2.4 if is_blind else 1.0) + 0.3 * rank + repeats, f"cases {one.name}")
    data = [one for one in facts.splittable if not one.is_proof and _matters(one)]
    for rank, one in enumerate(sorted(data, key=_unlikeliness)[:4]):
        yield Move((1.1 if one.is_awaited and goal.depth else 2.0) + 0.3 * rank + repeats, f"cases {one.name}")
        if facts.siblings and not goal.depth:
            yield Move(0.9, f"cases {one.name} <;> {given('simp', goal.own, facts.siblings)}")
    yield Move(0.9, "split")
    for rank, term in enumerate(facts.scrutinized):
        yield Move(1.2 + 0.3 * rank, f"cases outcome{goal.count_earlier('cases outcome') or ''} : {term}")
    for rank, name in enumerate(facts.branching[-2:]):
        yield Move(1.2 + 0.3 * rank, f"split at {name}")
    plain = [one for one in facts.definitions if one.is_own and one.is_direct and not one.is_recursive]
    for rank, name in enumerate([one.name for one in plain if one.has_cases][:2]):
        yield Move(1.8 + 0.4 * rank + repeats, f"fun_cases {name}")


def loop_conditions(goal: KnownGoal) -> Iterator[Move]:
    """`mvcgen`. A loop's invariant is guessed: the conclusion, for the part of the list that it has been through."""
    facts = goal.facts
    if "mvcgen" not in facts.tactics or goal.count_earlier("mvcgen"):
        return
    if facts.head.endswith("Triple"):
        yield Move(0.6, given(_MVCGEN, goal.direct), LONGER)
    loops = [call for one in facts.definitions if one.has_loop and one.is_direct for call in one.calls]
    lists = [one.name for one in facts.splittable if one.type in ("List", "Array")]
    for call in loops[:1]:
        opening = f"generalize is_result : {call} = result\napply Std.Do.Id.of_wp_run_eq is_result\n{_MVCGEN}"
        for name in lists[:2]:
            words = facts.conclusion.replace(f"({call})", "state").replace(call, "state").split(" ")
            invariant = " ".join(_on_prefix(word, name) for word in words)
            yield Move(1.0, f"{opening}\ncase inv1 => open Std.Do in exact ⇓⟨cursor, state⟩ => ⌜{invariant}⌝", LONGER)


def _on_prefix(word: str, name: str) -> str:
    bare = word.lstrip("(")
    rest = bare.removeprefix(name)
    if rest == bare or rest[:1] not in ("", ".", ",", ")"):
        return word
    rest = rest.removeprefix(".toList").replace(".size", ".length")
    return f"{word.removesuffix(bare)}cursor.prefix{rest}"
