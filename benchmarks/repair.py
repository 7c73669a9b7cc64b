"""`repair` beside making each broken proof a `sorry` for `fill`, with the same time, on a project that is upgraded.

    git -C project checkout COMMIT-FOR-AN-OLDER-LEAN    # then put your Lean into lean-toolchain
    python -m benchmarks.repair project --output upgrade [PATHS-IN-THE-PROJECT]

The project stays as it is. The baseline gets a copy in which each theorem with an error has `sorry` for its proof,
and every other error is silenced. A theorem counts as a broken proof if that copy of it compiles, unless its error
comes from a declaration that has another error. A proof of `fill`'s counts also if it rests on another hole.
The same command resumes.
"""

import argparse
import difflib
import json
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.holes import value_in
from hier_peft.common.lean_text.proofs import outside_brackets
from hier_peft.common.lean_text.syntax import mask
from hier_peft.lean import find_toolchain
from hier_peft.lean.toolchain.finding import find_lake
from hier_peft.proving.repairing.compiling import SILENCED

IS_THEOREM = re.compile(r"^(?:@\[.*?\] *)?(?:\w+ +)*?(?:theorem|lemma|example)\b", re.MULTILINE)
LAKES_ERROR = re.compile(r"^error: (\S+\.lean):(\d+):", re.MULTILINE)


def job(name, folder, paths, arguments):
    """Its report, which is kept."""
    report = arguments.output / f"{name}.json"
    if not report.exists():
        options = ["--output", arguments.output / name, "--time-limit", str(arguments.seconds), "--no-check-importers"]
        options += ["--workers", str(arguments.workers)] if arguments.workers else []
        options += ["--memory-limit", str(arguments.memory_limit)] if arguments.memory_limit else []
        command, start = [sys.executable, "-m", "hier_peft", name, *paths, *options, "--json"], time.monotonic()
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=False)
        report.write_text(json.dumps(json.loads(done.stdout) | {"seconds": time.monotonic() - start}))
    return json.loads(report.read_text())


def with_sorry(text):
    """None unless it is one theorem."""
    code = mask(text).replace("\x01", " ")
    if len(IS_THEOREM.findall(re.sub(r"(?m)^ +", "", code))) != 1 or code.startswith("mutual"):
        return None
    starts = [value_in(code), next(outside_brackets(code, r"\n +\| .*=>| where\b"), None)]
    start = min((one for one in starts if one is not None), default=None)
    return start and f"{text[:start].rstrip()} := by sorry"


def write_baseline(project, copy, broken):
    """Each of `broken` gets the lines that it has in the copy."""
    by_file = defaultdict(list)
    for one in broken:
        by_file[Path(project, one["file"]).resolve().relative_to(project)].append(one)
    for file, own in by_file.items():
        text, pieces, done = (project / file).read_text(), "", 0
        lines = text.splitlines(keepends=True)
        for one in own:
            start = text.index(one["old"], sum(map(len, lines[: one["line"] - 1])))
            pieces += text[done:start]
            first = pieces.count("\n") + 1
            pieces += one["sorry"] or (SILENCED + one["old"] if one["is_readable"] else "")
            one["place"], done = (str(file), range(first, pieces.count("\n") + 2)), start + len(one["old"])
        (copy / file).write_text(pieces + text[done:])


def at(place, file, line):
    return place[0] == str(file) and int(line) in place[1]


def build_baseline(project, copy, broken):
    environment = find_toolchain(project).environment
    while True:
        write_baseline(project, copy, broken)
        files = sorted({one["place"][0] for one in broken})
        command = [find_lake(environment["PATH"]), "build", *files]
        own = {name: value for name, value in environment.items() if name in ("PATH", "HOME")}
        done = subprocess.run(command, cwd=copy, env=own, capture_output=True, text=True, check=False)
        errors = LAKES_ERROR.findall(done.stdout)
        failing = [one for one in broken if one["is_readable"] and any(at(one["place"], *error) for error in errors)]
        if not failing:
            return print(*(f"The baseline's copy has an error at {file}:{line}" for file, line in errors), sep="\n")
        for one in failing:
            one["is_readable"], one["sorry"] = bool(one["sorry"]), None


def changed_lines(mend):
    hunks = difflib.SequenceMatcher(None, mend["old"].split("\n"), mend["new"].split("\n"), False).get_opcodes()
    return sum(
        max(stop - start, new_stop - new_start) for tag, start, stop, new_start, new_stop in hunks if tag != "equal"
    )


def kind_of(mend):
    """By its dearest change."""
    words = " ".join(mend["changes"])
    for kind in ("search for the whole proof", "search", "earlier behaviour"):
        if kind in words:
            return kind
    return "changes alone"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("project", type=lambda path: Path(path).resolve())
    parser.add_argument("paths", nargs="*", default=["."])
    parser.add_argument("--output", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--memory-limit", type=int)
    arguments = parser.parse_args()
    project, copy = arguments.project, arguments.output / "project"
    arguments.output.mkdir(parents=True, exist_ok=True)
    repaired = job("repair", project, arguments.paths, arguments)
    broken = [one | {"sorry": with_sorry(one["old"]), "is_readable": True} for one in repaired["broken"]]
    if not copy.exists():
        shutil.copytree(project, copy, symlinks=True)
    build_baseline(project, copy, broken)
    theorems = [one for one in broken if one["sorry"]]
    proofs = [one for one in theorems if not re.match("it needs|it is not among", one["reason"] or "")]
    filled = job("fill", copy, sorted({one["place"][0] for one in proofs}), arguments)
    closed = [(hole["file"], hole["line"]) for hole in filled["holes"] if hole["text"]]
    by_fill = [one for one in proofs if any(at(one["place"], *hole) for hole in closed)]
    mends = [one for one in proofs if one["status"] == "mended"]
    sizes = sorted(map(changed_lines, mends))
    print(f"Of {len(proofs)} broken proofs, repair mends {len(mends)}, in {repaired['seconds']:.0f} s in all.")
    print(f"sorry and fill close {len(by_fill)}, {sum(one not in mends for one in by_fill)} of them alone.")
    print(f"The slowest mend took {max((one['seconds'] for one in mends), default=0):.1f} s, with its shortening.")
    print(f"The mends, by their dearest change: {dict(Counter(map(kind_of, mends)))}")
    print(f"Lines changed: median {statistics.median(sizes or [0]):g}, of {sizes}")
    others = Counter(one["status"] for one in broken if not one["sorry"])
    print(f"Not counted: {len(theorems) - len(proofs)} that wait for another error, and other commands {dict(others)}")
    print(*repaired["errors"], *filled["errors"], *(f"not reached: {file}" for file in repaired["hidden"]), sep="\n")


if __name__ == "__main__":
    main()
