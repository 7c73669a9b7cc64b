"""How fast the taggers are, and how their time grows with a text's length.

python benchmarks/tagging.py ../shared/data/mathlib/leandojo.json
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hier_peft.data import load_tokenizer
from hier_peft.taggers.registry import get_tagger
from hier_peft.taggers.tokens import TokenTagger

REPEATS = 7
AWKWARD_UNITS = ["(", '"', "/-", "a ", "a : ", "\n ", "⊢ ", "[GOAL]", "theorem t (", "goal 2 is:\n", "this:\n"]


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(work: Callable[[Any], object], inputs: Sequence[Any], repeats: int = REPEATS) -> tuple[float, float]:
    """The median CPU time and wall time of a pass over the inputs."""
    passes = []
    for _ in range(repeats):
        cpu, wall = cpu_seconds(), time.perf_counter()
        for item in inputs:
            work(item)
        passes.append((cpu_seconds() - cpu, time.perf_counter() - wall))
    return statistics.median(cpu for cpu, _ in passes), statistics.median(wall for _, wall in passes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("leandojo_json", type=Path)
    parser.add_argument("--tokenizer", default="EleutherAI/pythia-70m")
    arguments = parser.parse_args()
    steps = [step for row in json.loads(arguments.leandojo_json.read_bytes()) for step in row["traced_tactics"]]
    states = [step["state_before"] for step in steps]
    texts = [f"[GOAL]{step['state_before']}[PROOFSTEP]{step['tactic']}<|endoftext|>" for step in steps]
    tokenizer = load_tokenizer(arguments.tokenizer)
    ids = tokenizer(texts)["input_ids"]
    token_tagger = TokenTagger(tokenizer)

    for name, work, inputs, repeats in [
        ("lean, states", get_tagger("lean").tag, states, REPEATS),
        ("lean, prompts with their tactic", get_tagger("lean").tag, texts, REPEATS),
        ("lean-paper, states", get_tagger("lean-paper").tag, states, REPEATS),
        ("token levels, first pass", token_tagger, ids, 1),
        ("token levels, later passes", token_tagger, ids, REPEATS),
    ]:
        cpu, wall = seconds(work, inputs, repeats)
        print(f"{name:<34}{len(inputs) / cpu:>9,.0f} a CPU second{len(inputs) / wall:>9,.0f} a second")

    command = [sys.executable, "-m", "hier_peft", "tag", states[0]]
    cpu, wall = seconds(lambda _: subprocess.run(command, check=True, capture_output=True), [None])
    print(f"hier-peft tag answers in {wall:.2f} s, {cpu:.2f} s of CPU")

    for name in ("lean", "lean-paper", "coq", "isabelle"):
        growth = []
        for unit in AWKWARD_UNITS:
            short, long = (seconds(get_tagger(name).tag, [unit * (n // len(unit))], 3)[0] for n in (20_000, 200_000))
            growth.append(long / short)
        print(f"{name}: ten times the text takes at most {max(growth):.0f} times as long")


if __name__ == "__main__":
    main()
