"""`repair` on a built Lake project with no error, beside a `lake build` that has nothing to do.

python -m benchmarks.repair_built MyProject/
"""

import statistics
import subprocess
import sys
import timeit

import hier_peft
from hier_peft.lean.toolchain.finding import find_lake


def main():
    (project,) = sys.argv[1:]

    def run(*command):
        return lambda: subprocess.run(command, cwd=project, check=True, capture_output=True)

    if (outcome := hier_peft.repair(project)).diff or not outcome.is_complete:
        raise SystemExit(f"{project} has errors.")
    ways = {
        "lake build": run(find_lake(), "build"),
        "hier_peft.repair": lambda: hier_peft.repair(project),
        "hier-peft repair": run(sys.executable, "-m", "hier_peft", "repair", "."),
        "hier-peft --version": run(sys.executable, "-m", "hier_peft", "--version"),
    }
    seconds = {name: statistics.median(timeit.repeat(way, number=1, repeat=5)) for name, way in ways.items()}
    for name, own in seconds.items():
        print(f"{name}: {own:.2f} s, {own / seconds['lake build']:.2f}×")


if __name__ == "__main__":
    main()
