"""How fast a warm `LeanReward` judges beside starting `lean` for each answer, and what a second worker adds.

    python -m benchmarks.reward steps.jsonl

`steps.jsonl` is what `extract` has written for some of Lean's library. The theorems are a seeded sample of those that
stand alone. Each gets eight answers, as in GRPO: its own proof, that without its last line, and the proofs of the
theorems that follow it, most of which fail. It needs two idle cores.
"""

import argparse
import random
import subprocess
import time
import warnings
from collections import Counter
from functools import partial
from statistics import median

import psutil

from benchmarks.whole_proofs import whole_proofs
from hier_peft import HierarchyWarning, LeanReward
from hier_peft.lean import find_toolchain

GROUP, PASSES = 8, 3
EVERY = 3
"""Stock `lean` gets one answer of so many, which goes through all places in a group."""


def judged(reward, answers, mark=""):
    """With a new `mark`, no verdict is remembered."""
    headers, statements, proofs = zip(*answers, strict=True)
    completions = [f"{proof}\n  -- {mark}" for proof in proofs]
    return reward.verdicts(completions=completions, formal_statement=statements, header=headers)


def draw_answers(steps, count):
    rows = [(row["header"], row["formal_statement"], row["formal_proof"]) for row in whole_proofs(steps)]
    drawn = random.Random(0).sample(range(len(rows)), min(2 * count, len(rows)))
    with LeanReward() as reward:
        verdicts = judged(reward, [rows[place] for place in drawn])
    answers = []
    for place in [place for place, verdict in zip(drawn, verdicts, strict=True) if verdict.proved][:count]:
        header, statement, own = rows[place]
        others = (rows[(place + step) % len(rows)][2] for step in range(1, 100))
        proofs = dict.fromkeys([own, own.rpartition("\n")[0] or "  skip", *others])
        answers += [(header, statement, proof) for proof in list(proofs)[:GROUP]]
    return answers


def stock_lean_accepts(lean, answer):
    done = subprocess.run([lean, "--stdin", "-j1"], input="".join(answer).encode(), capture_output=True, check=False)
    return done.returncode == 0


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def megabytes():
    """Private memory, of this process and of its children."""
    own = psutil.Process()
    return [round(sum(one.memory_full_info().uss for one in side) / 2**20) for side in ([own], own.children())]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steps")
    parser.add_argument("--theorems", type=int, default=120)
    args = parser.parse_args()
    warnings.simplefilter("ignore", HierarchyWarning)  # Some theorems need their file's variables.
    answers, lean = draw_answers(args.steps, args.theorems), find_toolchain().lean
    accepted, seconds = timed(lambda: [stock_lean_accepts(lean, answer) for answer in answers[::EVERY]])
    cold = len(accepted) / seconds
    rates = {1: [], 2: []}
    with LeanReward(workers=1) as one, LeanReward(workers=2) as two:
        verdicts = judged(one, answers)
        assert [verdict.proved for verdict in verdicts[::EVERY]] == accepted
        assert [verdict.failure for verdict in judged(two, answers)] == [verdict.failure for verdict in verdicts]
        memory = megabytes()
        for mark in range(PASSES):
            for workers, reward in ((1, one), (2, two)):
                rates[workers].append(len(answers) / timed(partial(judged, reward, answers, mark))[1])
        print(f"Megabytes of Python and of three Leans: {memory} after one pass, {megabytes()} at the end")
    kinds = Counter(verdict.failure or "proved" for verdict in verdicts)
    print(f"{len(answers)} answers to {len(answers) // GROUP} theorems: {dict(kinds)}")
    print(f"With a `lean` for each: {cold:.2f} answers a second, and the same verdicts on all {len(accepted)}")
    single, double = (median(rates[workers]) for workers in rates)
    passes = {workers: ", ".join(f"{rate:.1f}" for rate in own) for workers, own in rates.items()}
    print(f"One worker: {single:.1f} ({passes[1]}), which is {single / cold:.1f}×")
    print(f"Two workers: {double:.1f} ({passes[2]}), which is {double / single:.2f}× one")


if __name__ == "__main__":
    main()
