"""Time and peak memory of preparing a data set, the first time and from the cache. Imports are included.

    python benchmarks/data_loading.py ../shared/data/mathlib/leandojo.json --steps 170000 1700000

The file's theorems are repeated under new names until there are enough steps.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PREPARE = """
import sys, time
from hier_peft.data import load_tokenizer, prepare_dataset, split_by_theorem
tokenizer = load_tokenizer(sys.argv[2])
start = time.perf_counter()
dataset = prepare_dataset(sys.argv[1], tokenizer).dataset
prepared = time.perf_counter()
split_by_theorem(dataset, 0.02, 0)
end = time.perf_counter()
print(f"{len(dataset):,} examples; preparing {prepared - start:.1f} s, splitting {end - prepared:.1f} s")
"""


def write_repeated(sample: Path, steps: int, path: Path) -> None:
    with path.open("w") as file:
        for number, theorem in enumerate(itertools.cycle(json.loads(sample.read_bytes()))):
            file.write(("," if number else "[") + json.dumps(theorem | {"full_name": f"theorem_{number}"}))
            steps -= len(theorem["traced_tactics"])
            if steps <= 0:
                break
        file.write("]")


def measure(path: Path, tokenizer: str, cache: Path) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-c", PREPARE, str(path), tokenizer]
    environment = os.environ | {"HF_DATASETS_CACHE": str(cache), "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit("preparing failed")
        parts = process.communicate()[0].strip()
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{wall:.0f} s, {cpu:.0f} s of CPU, {usage.ru_maxrss / 2**20:.2f} GiB ({parts})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("leandojo_json", type=Path)
    parser.add_argument("--steps", type=int, nargs="+", default=[170_000])
    parser.add_argument("--tokenizer", default="EleutherAI/pythia-70m")
    arguments = parser.parse_args()
    for steps in arguments.steps:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "train.json"
            write_repeated(arguments.leandojo_json, steps, path)
            print(f"{steps:,} steps, {path.stat().st_size / 1e6:,.0f} MB", flush=True)
            for run in ("first", "second"):
                print(f"  {run} time: {measure(path, arguments.tokenizer, Path(folder) / 'cache')}", flush=True)


if __name__ == "__main__":
    main()
