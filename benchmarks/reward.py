"""How fast a warm `LeanReward` judges beside starting `lean` for each answer, and whether its memory stays flat.

    python -m benchmarks.reward

The answers are the drills' proofs, half of them broken, each made unlike all others. Both sides have one core.
"""

import argparse
import itertools
import subprocess
import time

import psutil

from hier_peft import LeanReward
from hier_peft.data import read_examples
from hier_peft.demo.settings import DRILLS
from hier_peft.lean import find_toolchain

GROUP, BATCH = 8, 200


def answers():
    """Without end: a statement, a completion, and the reward that it deserves."""
    proofs = [step.context for step in read_examples(DRILLS) if step.context.proof_so_far == ()]
    groups = ((proof, place % 2) for proof in itertools.cycle(proofs) for place in range(GROUP))
    for number, (proof, is_right) in enumerate(groups):
        steps = proof.rest_of_proof if is_right else proof.rest_of_proof[:-1]
        yield proof.declaration, "".join(f"  {step}\n" for step in (*steps, f"-- {number}")), float(is_right)


def megabytes():
    """Private memory, of this process and of its children."""
    own = psutil.Process()
    return [sum(one.memory_full_info().uss for one in side) / 2**20 for side in ([own], own.children())]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--answers", type=int, default=5000)
    parser.add_argument("--started", type=int, default=40, help="How many get a `lean` of their own.")
    args = parser.parse_args()
    toolchain, start = find_toolchain(), time.perf_counter()
    for statement, completion, deserved in itertools.islice(answers(), args.started):
        text = f"{statement}\n{completion}".encode()
        done = subprocess.run([toolchain.lean, "--stdin", "-j1"], input=text, capture_output=True, check=False)
        assert (done.returncode == 0) == deserved
    cold = args.started / (time.perf_counter() - start)

    stream, seconds, memory = answers(), [], []
    with LeanReward(workers=1) as reward:
        for _ in range(args.answers // BATCH + 1):
            statements, completions, deserved = zip(*itertools.islice(stream, BATCH), strict=True)
            start = time.perf_counter()
            assert reward(completions=completions, formal_statement=statements) == list(deserved)
            seconds.append(time.perf_counter() - start)
            memory.append(megabytes())
    warm = BATCH * len(seconds[1:]) / sum(seconds[1:])
    print(f"Answers a second: {cold:.1f} with a `lean` for each, {warm:.0f} warm, which is {warm / cold:.0f}×")
    for batches in range(0, len(memory), max((len(memory) - 1) // 5, 1)):
        python, lean = memory[batches]
        print(f"After {BATCH * batches:,} warm answers: Python {python:.0f} MB, Lean {lean:.0f} MB")


if __name__ == "__main__":
    main()
