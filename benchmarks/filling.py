"""Wall time of `hier-peft fill` on a file of many holes, against stock `lean` on the file that it writes.

    python -m benchmarks.filling --holes 200 2000

The list's first tactic closes every hole. Both are timed as whole commands, start-up included, and in turn. With
`--shape one` all holes are in one theorem, and with `--shape guarded` every twentieth must stay, for a `#guard_msgs`.

    python -m benchmarks.filling --edited batteries/Batteries/Data/List/Lemmas.lean

cuts three proofs out of a copy of that file, fills it with no options, changes one line, and times the first proof of a
second run.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.holes import cuts_in, written
from hier_peft.lean import find_toolchain
from hier_peft.lean.build import build_program
from hier_peft.lean.toolchain.projects import project_around

THEOREMS = (
    "theorem whole_{n} (a b : Nat) (h : a + {n} < b) : a < b := by\n  sorry\n",
    "theorem term_{n} (a : Nat) : 2 * a + {n} = a + {n} + a := sorry\n",
    "theorem sketch_{n} (a b : Nat) (h : a + {n} ≤ b) : ∃ k, b = a + k + {n} := by\n"
    "  have key : b = a + (b - a - {n}) + {n} := by\n    sorry\n  exact ⟨_, key⟩\n",
    "def half_{n} (a : Nat) : Fin (a + {n} + 1) := ⟨a / 2, by sorry⟩\n",
)


def timed(command, folder):
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, done


def text_of(shape, holes):
    if shape == "one":
        parts = (f"  have h{n} : a < a + {n + 1} := by\n    sorry\n  clear h{n}\n" for n in range(holes))
        return f"set_option maxRecDepth 9999\ntheorem t (a : Nat) : True := by\n{''.join(parts)}  trivial\n"
    guard = "/-- info: 'whole_{0}' depends on axioms: [sorryAx] -/\n#guard_msgs in #print axioms whole_{0}\n"
    guards = map(guard.format, range(0, holes, 20)) if shape == "guarded" else ()
    return "\n".join([*(THEOREMS[n % len(THEOREMS)].format(n=n) for n in range(holes)), *guards])


def measure(shape, holes, lean):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "A.lean").write_text(text := text_of(shape, holes))
        Path(folder, "tactics.txt").write_text("omega\nsimp\nrfl\n")
        fill = ["fill", "A.lean", "--tactics", "tactics.txt", "--write", "--output", "run"]
        ours, filled = timed([sys.executable, "-m", "hier_peft", *fill], folder)
        stock, checked = timed([lean, "A.lean"], folder)
    left = text.count("#guard_msgs")
    if f"Proved {holes - left:,} of {holes:,}" not in filled.stderr or checked.stdout.count("`sorry`") != left:
        raise SystemExit(f"Not every hole was filled:\n{filled.stderr}")
    return ours, stock


def after_an_edit(file):
    text, chance = file.read_text(), random.Random(0)
    cuts = [whole for whole, _ in cuts_in(text, chance)]
    for start, stop in sorted(chance.sample(cuts, 3), reverse=True):
        text = f"{text[:start]}sorry{text[stop:]}"
    copy, toolchain = file.with_name(f"{file.stem}_edited.lean"), find_toolchain(project_around(file))
    with written({copy: text}), tempfile.TemporaryDirectory() as folder:
        fill = [sys.executable, "-m", "hier_peft", "fill", copy, "--output", folder]
        subprocess.run([*fill, "--time-limit", "10"], capture_output=True, check=True)
        copy.write_text(text.replace("\n\n", "\n-- An edit.\n", 1))
        start = time.perf_counter()
        subprocess.run([toolchain.lean, copy], env=toolchain.environment, capture_output=True, check=True)
        stock = time.perf_counter() - start
        with subprocess.Popen(fill, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as second:
            first = next(line for line in second.stderr if line.startswith(f"{copy}:"))
            ours = time.perf_counter() - start - stock
            second.terminate()
    print(f"{first}The first proof after {ours:.1f} s, lean {stock:.1f} s, {ours / stock:.2f}×")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--holes", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--shape", choices=["many", "one", "guarded"], default="many")
    parser.add_argument("--edited", type=Path)
    args = parser.parse_args()
    if args.edited:
        after_an_edit(args.edited.resolve())
        return
    toolchain = find_toolchain()
    build_program(toolchain)
    first = None
    for holes in args.holes:
        runs = [measure(args.shape, holes, toolchain.lean) for _ in range(args.repeats)]
        ours, stock = map(statistics.median, zip(*runs, strict=True))
        first = first or ours
        print(
            f"{holes:5} holes: fill {ours:.1f} s, lean {stock:.1f} s, {ours / stock:.2f}×; growth {ours / first:.1f}×"
        )


if __name__ == "__main__":
    main()
