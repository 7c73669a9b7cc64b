"""Wall time of several provers in one search, against a search for each.

    python benchmarks/several_provers.py steps.theorems.jsonl runs/1 runs/2 runs/3 tactics.txt

It also checks that both find the same proofs. Flags after `--` go to `hier-peft prove`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent.parent


def hier_peft(*arguments):
    start = time.perf_counter()
    command = [sys.executable, "-m", "hier_peft", *map(str, arguments)]  # `-m` takes the package from the folder.
    done = subprocess.run(command, cwd=HERE, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - start


def rows_in(folder):
    return [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("theorems", type=lambda name: Path(name).resolve())
    parser.add_argument("provers", type=lambda name: Path(name).resolve(), nargs="+")
    own = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args, flags = parser.parse_args(sys.argv[1:own]), sys.argv[own + 1 :]
    hier_peft("install-lean")
    with tempfile.TemporaryDirectory() as scratch:
        apart, together = Path(scratch, "apart"), Path(scratch, "together")
        prove, theirs = ["prove", "--theorems", args.theorems, *flags], 0.0
        for number, prover in enumerate(args.provers):
            source = "--tactics" if prover.is_file() else "--model"
            theirs += hier_peft(*prove, source, prover, "--output", apart / str(number))
        named = [f"--prover={number}={prover}" for number, prover in enumerate(args.provers)]
        ours = hier_peft(*prove, *named, "--output", together)
        for number, prover in enumerate(args.provers):
            before, now = (rows_in(folder / str(number)) for folder in (apart, together))
            same = sum(old["proof"] == new["proof"] for old, new in zip(before, now, strict=True))
            print(f"{prover}: {sum(row['proved'] for row in now)} proved; the same on {same} of {len(now)}")
            for key in ("load_seconds", "lean_seconds", "model_seconds"):
                print(f"  {key}: {sum(row[key] for row in before):.0f} → {sum(row[key] for row in now):.0f}")
    print(f"One search each: {theirs:.0f} s. Together: {ours:.0f} s, {ours / theirs:.2f}×.")


if __name__ == "__main__":
    main()
