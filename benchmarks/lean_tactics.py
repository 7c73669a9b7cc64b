"""Tactics a second through `Lean`, beside stock `lean` on the same proofs, and memory over a long search.

    python benchmarks/lean_tactics.py

Stock `lean` checks each file twice, once with every tactic block skipped. The difference is its time for the
tactics alone, without imports, statements and definitions. Our times leave those out too.
"""

import argparse
import itertools
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import psutil

import hier_peft
from hier_peft.lean import Failure, FileTheorem, Lean, Toolchain, find_toolchain
from hier_peft.lean.extraction.lean_files import LeanFile, extract_file, find_files

DEMO = Path(hier_peft.__file__).parent / "demo_data" / "Demo.lean"
Proofs = dict[tuple[FileTheorem, int], list[str]]


def cpu_seconds() -> float:
    me = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in [me, *me.children()])


def timed(work: Callable[[], object]) -> tuple[float, float]:
    cpu, wall = cpu_seconds(), time.perf_counter()
    work()
    return cpu_seconds() - cpu, time.perf_counter() - wall


def proofs_of(file: LeanFile, toolchain: Toolchain) -> Proofs:
    proofs: Proofs = {}
    for step in extract_file(file.path, file.label, Lean(toolchain)).steps:
        theorem = FileTheorem(step["theorem"], file.locator, step["line"])
        proofs.setdefault((theorem, step["block"]), []).append(step["tactic"])
    # A block inside a tactic runs with that tactic.
    return {key: tactics for key, tactics in proofs.items() if key[1] == 0 or (key[0], 0) not in proofs}


def replaying(proofs: Proofs, toolchain: Toolchain) -> Proofs:
    """A step that cites its own theorem is not extracted, and the rest of such a proof does not work without it."""
    with Lean(toolchain) as lean:
        kept = {key: tactics for key, tactics in proofs.items() if lean.step(lean.pose(*key), "\n".join(tactics))}
    if len(kept) < len(proofs):
        print(f"{len(proofs) - len(kept)} of {len(proofs)} proofs are left out, and stock `lean` is timed with them.")
    return kept


def compare(file: LeanFile, toolchain: Toolchain, repeats: int) -> None:
    proofs = replaying(proofs_of(file, toolchain), toolchain)
    count = sum(map(len, proofs.values()))

    def stock(*options: str) -> tuple[float, float]:
        command = [toolchain.lean, "-j1", *options, file.path]
        return timed(lambda: subprocess.run(command, env=toolchain.environment, capture_output=True, check=not options))

    def ours(final_check: bool) -> tuple[float, float]:
        with Lean(toolchain) as lean:
            states = {key: lean.pose(*key) for key in proofs}

            def prove_all() -> None:
                for key, tactics in proofs.items():
                    state = states[key]
                    for tactic in tactics:
                        state = (lean.run if final_check else lean.step)(state, tactic)
                        assert not isinstance(state, Failure), (key, state)

            return timed(prove_all)

    rounds = [(stock(), stock("-Ddebug.byAsSorry=true"), ours(False), ours(True)) for _ in range(repeats)]
    for index, clock in enumerate(["CPU", "wall"]):
        whole, rest, steps, checked = (min(times[index] for times in column) for column in zip(*rounds, strict=True))
        seconds = {"lean": whole, "lean, tactics alone": whole - rest, "step": steps, "run with final checks": checked}
        rates = "; ".join(f"{name} {count / spent:.0f}/s" for name, spent in seconds.items())
        print(f"{file.path.name}, {count} tactics, {clock} time: {rates}")


def watch_memory(file: LeanFile, toolchain: Toolchain, total: int) -> None:
    """Every state is new and none is released, so only `max_states` keeps memory down."""
    done, readings = 0, []
    with Lean(toolchain) as lean:
        for key, tactics in itertools.cycle(proofs_of(file, toolchain).items()):
            state = lean.pose(*key)
            for tactic in tactics:
                done += 1
                state = lean.run(state, f"{tactic} -- {done}")
                assert not isinstance(state, Failure), (key, state)
                if done % (total // 5) == 0:
                    readings.append(f"{lean.memory_mb():.0f} MB after {done:,}")
            if done >= total:
                break
        print(f"Private memory, in {lean.starts} process: {', '.join(readings)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", default=[DEMO, "Init/Data/Nat/Gcd.lean", "Init/Data/List/Count.lean"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory-tactics", type=int, default=20_000)
    arguments = parser.parse_args()
    toolchain = find_toolchain()
    files = find_files(arguments.files, toolchain)
    for file in files:
        compare(file, toolchain, arguments.repeats)
    if arguments.memory_tactics:
        watch_memory(files[0], toolchain, arguments.memory_tactics)


if __name__ == "__main__":
    main()
