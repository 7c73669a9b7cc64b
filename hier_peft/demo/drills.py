"""Writes the demo's theorems: small drills in logic, with proofs that keep several goals open.

One fixed strategy proves them all, so the next tactic follows from the first goal and a model can be right every time.
To renew the demo's data, run this in `hier_peft/demo_data`:

    python -m hier_peft.demo.drills > Drills.lean
    hier-peft extract Drills.lean --output drills.jsonl && gzip --force --no-name drills.jsonl && rm Drills.lean
"""

import itertools
import random
import sys
from typing import NamedTuple

THEOREMS = 900
STEPS_A_PROOF = range(4, 11)
_LETTERS = "pqrs"
_ARITHMETIC = ("n < n + {k}", "{k} ≤ n + {k}", "n + {k} ≠ 0", "n - {k} ≤ n")
_GOALS_ADDED = {"constructor": 1, "rintro": 1, "exact": -1, "trivial": -1, "omega": -1}
# How tightly each connective binds in Lean. All of them but ↔ group to the right.
_BINDING = {"∧": 3, "∨": 2, "→": 1, "↔": 0}


class Compound(NamedTuple):
    connective: str
    left: "Formula"
    right: "Formula"


Formula = str | Compound
"""A text is a letter, `True`, or a fact about the number n."""


class _Unprovable(Exception):
    pass


def write_drills(seed: int = 0, count: int = THEOREMS) -> str:
    """A Lean file with `count` theorems, no two of which have the same statement."""
    generator = random.Random(seed)
    proofs: dict[str, list[str]] = {}
    while len(proofs) < count:
        letters = sorted(generator.sample(_LETTERS, generator.randint(2, 3)))
        known = sorted(generator.sample(letters, generator.randint(0, 2)))
        goal = _draw_goal(generator, letters, depth=3)
        try:
            proof = _prove(goal, frozenset(known))
        except _Unprovable:
            continue
        if len(proof) in STEPS_A_PROOF and 2 * _steps_with_several_goals(proof) >= len(proof):
            conclusion = _printed(goal)
            binders = [f"({' '.join(letters)} : Prop)"]
            if "n" in conclusion:
                binders.append("(n : Nat)")
            binders += [f"(h{letter} : {letter})" for letter in known]
            proofs.setdefault(f"{' '.join(binders)} : {conclusion}", proof)
    return "".join(
        f"theorem drill{number} {statement} := by\n" + "".join(f"  {tactic}\n" for tactic in proof) + "\n"
        for number, (statement, proof) in enumerate(proofs.items(), 1)
    )


def _draw_goal(generator: random.Random, letters: list[str], depth: int) -> Formula:
    first, second = generator.sample(letters, 2)
    weights: dict[str, float] = {}
    if depth < 3:
        weights |= {"letter": 4, "∨": 0.5, "True": 0.2, "arithmetic": 0.6}
    if depth > 0:
        weights |= {"∧": 4, "→": 2, "∧ →": 1.5, "∨ →": 2.5, "↔": 0.3}
    (kind,) = generator.choices(list(weights), list(weights.values()))
    match kind:
        case "letter":
            return first
        case "True":
            return "True"
        case "arithmetic":
            return generator.choice(_ARITHMETIC).format(k=generator.randint(1, 9))
        case "∨":
            # A choice between two letters would mean looking them up among the locals, which takes too long to learn.
            return Compound("∨", *generator.sample([first, "True"], 2))
        case "↔":
            return Compound("↔", Compound("∧", first, second), Compound("∧", second, first))
        case "∧":
            return Compound("∧", _draw_goal(generator, letters, depth - 1), _draw_goal(generator, letters, depth - 1))
    premise = first if kind == "→" else Compound(kind[0], first, second)
    return Compound("→", premise, _draw_goal(generator, letters, depth - 1))


def _prove(goal: Formula, known: frozenset[Formula]) -> list[str]:
    match goal:
        case Compound("∧", left, right):
            return ["constructor", *_prove(left, known), *_prove(right, known)]
        case Compound("∨", left, _):
            return ["left" if left == "True" else "right", "trivial"]
        case Compound("↔", left, right):
            return _prove(Compound("∧", Compound("→", left, right), Compound("→", right, left)), known)
        case Compound("→", Compound("∧", first, second), rest) if not known & {first, second}:
            return [f"intro ⟨h{first}, h{second}⟩", *_prove(rest, known | {first, second})]
        case Compound("→", Compound("∨", first, second), rest) if not known & {first, second}:
            return [f"rintro (h{first} | h{second})", *_prove(rest, known | {first}), *_prove(rest, known | {second})]
        case Compound("→", str(letter), rest) if letter not in known:
            return [f"intro h{letter}", *_prove(rest, known | {letter})]
        case "True":
            return ["trivial"]
        case str() if goal in known:
            return [f"exact h{goal}"]
        case str() if "n" in goal:
            return ["omega"]
    raise _Unprovable


def _steps_with_several_goals(proof: list[str]) -> int:
    changes = (_GOALS_ADDED.get(tactic.split()[0], 0) for tactic in proof[:-1])
    return sum(goals > 1 for goals in itertools.accumulate(changes, initial=1))


def _printed(formula: Formula, binding: int = 0) -> str:
    if isinstance(formula, str):
        return formula
    own = _BINDING[formula.connective]
    text = f"{_printed(formula.left, own + 1)} {formula.connective} {_printed(formula.right, max(own, 1))}"
    return text if own >= binding else f"({text})"


if __name__ == "__main__":
    sys.stdout.buffer.write(write_drills().encode())
