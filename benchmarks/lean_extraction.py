"""How good extracted steps are: the share with limited pairs, and the share that run on their recorded state.

    python benchmarks/lean_extraction.py steps.jsonl

A sampled step is replayed as a search would reach it: its block is posed afresh, and the recorded text of the tactics
before it is run. It counts if Lean then prints the recorded state, and the step's own tactic runs there.
"""

import argparse
import itertools
import json
import random
from collections import defaultdict
from pathlib import Path
from typing import Any

from hier_peft import get_tagger
from hier_peft.lean import Failure, FileTheorem, Lean, TheoremError, find_toolchain

Step = dict[str, Any]


def has_limited_pair(state: str) -> bool:
    return any(first.level > second.level for first, second in itertools.pairwise(get_tagger("lean").tag(state)))


def replay(lean: Lean, step: Step, earlier: list[str]) -> str | None:
    """What went wrong, if anything."""
    try:
        state = lean.pose(FileTheorem(step["theorem"], step["file"], step["line"]), step["block"])
    except TheoremError as error:
        return str(error)
    for tactic in earlier:
        if isinstance(state := lean.step(state, tactic), Failure):
            return f"an earlier step failed: {state.message}"
    if state.text != step["state"]:
        return "the state differs"
    result = lean.step(state, step["tactic"])
    return result.message if isinstance(result, Failure) else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", type=Path, nargs="+")
    parser.add_argument("--project")
    parser.add_argument("--draws", type=int, default=12, help="Files, drawn in proportion to their steps.")
    parser.add_argument("--steps-a-draw", type=int, default=50)
    arguments = parser.parse_args()
    steps = [json.loads(line) for path in arguments.steps for line in path.read_bytes().splitlines()]
    print(f"{len(steps):,} steps, {sum(has_limited_pair(step['state']) for step in steps) / len(steps):.1%} limited")

    by_file, blocks = defaultdict(list), defaultdict(list)
    for step in steps:
        earlier = blocks[step["file"], step["line"], step["block"]]
        if step["position"] == len(earlier):  # No search gets past a step that cites its own theorem.
            by_file[step["file"]].append((step, list(earlier)))
        earlier.append(step["tactic"])
    # Reaching a theorem takes as long as checking its file, so the sample is drawn a file at a time.
    chance = random.Random(0)
    draws = sorted(step["file"] for step in chance.choices(steps, k=arguments.draws))
    sample = [
        pair
        for file, repeats in itertools.groupby(draws)
        for pair in chance.sample(by_file[file], min(len(by_file[file]), arguments.steps_a_draw * len(list(repeats))))
    ]
    ran = 0
    with Lean(find_toolchain(arguments.project), tactic_timeout=120) as lean:
        for step, earlier in sample:
            if problem := replay(lean, step, earlier):
                print(f"{step['theorem']}, block {step['block']}: {problem[:200]!r}", flush=True)
            else:
                ran += 1
    print(f"{ran} of {len(sample)} sampled steps, from {len(set(draws))} files, run on their recorded state")


if __name__ == "__main__":
    main()
