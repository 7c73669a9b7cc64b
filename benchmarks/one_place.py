"""How long one declaration takes, as a ratio to stock `lean` on its file.

    python -m benchmarks.one_place warm    # calls of `hier-peft mcp` after edits, and its memory over 500 of them
    python -m benchmarks.one_place cold    # `fill FILE:LINE` with no index, in a project of 220 modules

The files are made up. The cold hole has no proof that `fill` can find, so it takes its whole time limit.
"""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from mcp import Client, StdioServerParameters

from hier_peft.lean import find_toolchain
from hier_peft.lean.build import build_program
from hier_peft.lean.memory import private_megabytes
from hier_peft.lean.toolchain.finding import cache_folder, find_lake

TEN_LINES = """def sum{n} : List Nat → Nat
  | [] => {n}
  | x :: xs => x + sum{n} xs

theorem sum{n}_append (a b : List Nat) : sum{n} (a ++ b) + {n} = sum{n} a + sum{n} b := by
  induction a <;> grind [sum{n}]

theorem le_sum{n} (a : List Nat) : {n} ≤ sum{n} a := by
  induction a <;> simp [sum{n}] <;> omega

"""
EASY = "theorem last (a b : Nat) (h : a + {n} < b) : a < b + {n} := by\n  sorry\n"
HARD = "theorem last (a b : Nat) (l : List Nat) (h : 0 < b) : a * a + sum1 l ≠ 2 * (b * b) + sum1 l := by\n  sorry\n"


def seconds_of(command, **options):
    start = time.monotonic()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)
    return time.monotonic() - start


def lines(first, count):
    return "".join(TEN_LINES.format(n=number) for number in range(first, first + count // 10))


def megabytes():
    """Of the server, and of its Lean."""
    server, *others = psutil.Process().children(recursive=True)
    return private_megabytes(server.pid), sum(private_megabytes(one.pid) for one in others)


async def warm(folder, calls):
    file, above = folder / "Long.lean", lines(0, 1000)
    file.write_text(above + EASY.format(n=0))
    stock = statistics.median(seconds_of([find_toolchain().lean, file]) for _ in range(3))
    arguments = ["-m", "hier_peft", "mcp", "--project", str(folder)]
    async with Client(StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))) as client:
        seconds = []
        for number in range(calls + 1):
            file.write_text(above + EASY.format(n=number))
            start = time.monotonic()
            result = await client.call_tool("fill", {"path": file.name, "line": 1002, "time_limit": 300})
            seconds.append(time.monotonic() - start)
            if not result.content[0].text.startswith("Proved 1 of 1"):
                raise SystemExit(result.content[0].text)
            if number in (calls // 10, calls // 2, calls):
                print(f"After {number} calls: Python {megabytes()[0]:.0f} MB, Lean {megabytes()[1]:.0f} MB")
    usual, slowest = statistics.median(seconds[1:]), max(seconds[1:])
    print(f"Stock lean takes {stock:.2f} s, and the first call {seconds[0]:.2f} s.")
    print(f"A warm call takes {usual:.3f} s ({usual / stock:.3f}×), and the slowest {slowest / stock:.3f}×.")


def cold(folder, modules, limit):
    project, names = folder / "project", [f"P.M{number}" for number in range(modules)]
    (project / "P").mkdir(parents=True)
    (project / "lakefile.toml").write_text('name = "p"\ndefaultTargets = ["P"]\n[[lean_lib]]\nname = "P"\n')
    for number in range(modules):
        (project / f"P/M{number}.lean").write_text(lines(1000 + number, 10))
    text = "".join(f"import {name}\n" for name in names) + lines(0, 1000) + HARD
    (project / "P.lean").write_text(text)
    seconds_of([find_lake(), "build"], cwd=project)
    toolchain = find_toolchain(project)
    stock = seconds_of([toolchain.lean, "P.lean"], cwd=project, env=toolchain.environment)
    (folder / "cache").mkdir()
    for kept in (build_program(toolchain).parent, cache_folder() / "lean"):
        (folder / "cache" / kept.name).symlink_to(kept)
    command = [sys.executable, "-m", "hier_peft", "fill", f"P.lean:{text.count(chr(10))}", "--time-limit", str(limit)]
    ours = seconds_of(command, cwd=project, env=os.environ | {"HIER_PEFT_CACHE": str(folder / "cache")})
    print(f"Stock lean takes {stock:.1f} s, and fill {ours:.1f} s: {limit:g} s + {(ours - limit) / stock:.2f}×.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["warm", "cold"])
    parser.add_argument("--calls", type=int, default=500)
    parser.add_argument("--modules", type=int, default=220)
    parser.add_argument("--seconds", type=float, default=30)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.what == "warm":
            asyncio.run(warm(Path(folder), arguments.calls))
        else:
            cold(Path(folder), arguments.modules, arguments.seconds)


if __name__ == "__main__":
    main()
