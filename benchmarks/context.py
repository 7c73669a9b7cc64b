"""What the project's context costs: a query beside a tactic, growth with the project, and extraction.

    python benchmarks/context.py steps.jsonl --extract Init/Data/Option Init/Data/Nat

`steps.jsonl` is from `hier-peft extract --held-out`. A project of a given size is made of its steps, repeated as often
as need be, in modules of 200 that each import all earlier ones.
"""

import argparse
import itertools
import json
import random
import statistics
import tempfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import hier_peft
from hier_peft.common.lean_text.goals import Goal, first_goal
from hier_peft.lean import Lean
from hier_peft.lean.index.outline import Lemma, Outline, PastStep
from hier_peft.lean.index.scope import Scope, Searchable

MODULE_STEPS = 200


def modules(rows, size):
    steps = [
        PastStep(number % MODULE_STEPS, row["theorem"], first_goal(row["state"]), row["tactic"])
        for number, row in zip(range(size), itertools.cycle(rows))
    ]
    for start in range(0, size, MODULE_STEPS):
        own = steps[start : start + MODULE_STEPS]
        lemmas = [Lemma(one.line, one.theorem, f": {Goal.read(one.goal).conclusion}", False) for one in own[::3]]
        yield Outline([], lemmas, own)


def contexts_for_all(rows, size, every=1):
    """As extraction gives them. Returns the last module's scope."""
    earlier = []
    for outline in modules(rows, size):
        scope = Scope(Searchable.imported(earlier), Searchable.of(outline))
        for step in outline.steps[::every]:
            _ = replace(scope, line=step.line).offer(step.goal, []).text
        earlier.append(scope.own)
    return scope


def growth(rows):
    figures = []
    for size in (5_000, 50_000):
        start = time.process_time()
        scope = contexts_for_all(rows, size)
        seconds = time.process_time() - start
        tracemalloc.start()
        contexts_for_all(rows, size, every=MODULE_STEPS)
        figures.append((seconds, tracemalloc.get_traced_memory()[1] / 2**20))
        tracemalloc.stop()
        print(f"A context for each of {size:,} steps: {figures[-1][0]:.1f} s, {figures[-1][1]:.0f} MiB at the peak")
    (time_before, memory_before), (time_after, memory_after) = figures
    print(
        f"Ten times the steps: {time_after / time_before:.1f}× the time, {memory_after / memory_before:.1f}× the memory"
    )
    return scope


def seconds_of(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def query_and_tactic(scope, rows, theorems, count):
    run, tactics = Lean.run, []

    def timed(*arguments):
        start, outcome = time.perf_counter(), run(*arguments)
        tactics.append(time.perf_counter() - start)
        return outcome

    with patch.object(Lean, "run", timed), tempfile.TemporaryDirectory() as folder:
        hier_peft.prove_all(theorems, folder, lookup=True, k=8, expansions=3, limit=count, workers=1)
    states = [row["state"] for row in random.Random(0).sample(rows, 1000)]
    query, tactic = (
        statistics.median(seconds_of(scope.offer, state, []) for state in states),
        statistics.median(tactics),
    )
    print(
        f"A query over 50,000 steps: {1000 * query:.2f} ms, {query / tactic:.2f}× the median of a search's "
        f"{len(tactics):,} tactics ({1000 * tactic:.2f} ms)"
    )


def extraction(paths, workers):
    def extract(context):
        with (
            tempfile.TemporaryDirectory() as folder,
            patch("hier_peft.lean.index.cache.cache_folder", lambda: Path(folder)),
        ):
            hier_peft.extract(paths, Path(folder, "steps.jsonl"), context=context, workers=workers)

    plain, with_context = seconds_of(extract, False), seconds_of(extract, True)
    print(f"Extraction: {plain:.0f} s plain, {with_context:.0f} s with context, {with_context / plain:.2f}×")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steps", type=Path)
    parser.add_argument("--theorems", type=int, default=100, help="How many held-out theorems the search takes.")
    parser.add_argument("--extract", nargs="*", help="What to extract with and without context, from an empty index.")
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    rows = [json.loads(line) for line in args.steps.read_bytes().splitlines()]
    query_and_tactic(growth(rows), rows, args.steps.with_suffix(".theorems.jsonl"), args.theorems)
    if args.extract:
        extraction(args.extract, args.workers)


if __name__ == "__main__":
    main()
