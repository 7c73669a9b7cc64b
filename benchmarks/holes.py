"""`fill` with no options beside stock `try?`, on holes that are cut out of a built Lake project's finished proofs.

    python benchmarks/holes.py batteries/ --output holes --whole 110 --inner 50

A hash of its path puts each file into the half for tuning or the half for testing. From that half, a seeded sample of
the theorems that are proved by tactics lose either their whole proof or an inner part: a bullet, an arm or the proof
of a `have`. The holes are cut in copies that stand beside their files while this runs, so the project needs no new
build. A hole counts as closed also if its proof cites another theorem with a hole, since all of them are true.

`try?` runs in the same Lean, with the index of `exact?` built beforehand at no cost to it. The same command resumes.
With `--checkout`, the same holes go to the `fill` of another version.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from hier_peft.common.files import digest
from hier_peft.common.journal import Journal
from hier_peft.common.lean_text.proofs import outside_brackets
from hier_peft.common.lean_text.syntax import COMMENT, mask
from hier_peft.lean import ProofState, find_toolchain
from hier_peft.lean.extraction.lean_files import lean_files_below
from hier_peft.lean.pool import LeanPool, PoolOptions
from hier_peft.lean.toolchain.modules import module_of
from hier_peft.proving.filling.folder import SEARCHES_NAME
from hier_peft.proving.filling.goal_searches import NO_COUNTEREXAMPLE
from hier_peft.proving.filling.holes import HoleLean

KINDS = ("whole", "inner")
THEOREM = re.compile(
    r"^( *)(?:@\[.*?\] +)?(?:(?:private|protected|public|nonrec) +)*(?:theorem|lemma) .*"
    # It goes on in lines that are indented further, or that start as no command does.
    r"(?:\n+(?:\1 | *(?:[:|({\[·]|by\b)).*)*",
    re.MULTILINE,
)
INNER = re.compile(r"^( +)(?:· |\| [^\n]*? =>\s+|have [^\n]*? := by\s+)(\S.*(?:\n\1 .*)*)", re.MULTILINE)


def value_in(theorem):
    """Where its `:=` is. Each `let` or `have` of the statement has one of its own."""
    bindings = list(outside_brackets(theorem, r"\b(?:let|have|letI|haveI)\b"))
    values = enumerate(outside_brackets(theorem, ":="))
    return next((at for number, at in values if sum(start < at for start in bindings) <= number), None)


def cuts_in(text, chance):
    """For each theorem: the range of its tactics, and that of one of their inner parts or None."""
    for theorem in THEOREM.finditer(code := mask(text).replace(COMMENT, " ")):
        value = value_in(theorem[0])
        opening = value and re.match(r":=\s+by\s+", theorem[0][value:])
        if opening and not re.search(r"\bsorry\b", theorem[0]):
            start, stop = theorem.start() + value + opening.end(), theorem.start() + len(theorem[0].rstrip())
            inner = [
                (part.start(2), part.start(2) + len(part[2].rstrip())) for part in INNER.finditer(code, start, stop)
            ]
            yield (start, stop), chance.choice(inner) if inner else None


def sample(project, arguments):
    """The text of each copy, by its path."""
    chance, copies = random.Random(arguments.seed), {}
    built = {
        file.with_suffix("").as_posix().partition("/lib/lean/")[2]
        for file in project.glob(".lake/build/lib/**/*.olean")
    }
    names = sorted(file.relative_to(project).with_suffix("").as_posix() for file in lean_files_below(project))
    half = [name for name in names if name in built and int(digest(name), 16) % 2 == (arguments.half == "test")]
    texts = {
        name: (project / f"{name}.lean").read_text()
        for name in half
        if not re.search(r"\bsorry\b", mask((project / f"{name}.lean").read_text()))
    }
    cuts = [(name, pair) for name, text in texts.items() for pair in cuts_in(text, chance)]
    if arguments.files:
        kept = chance.sample(sorted({name for name, _ in cuts}), arguments.files)
        cuts = [(name, pair) for name, pair in cuts if name in kept]
    for place, kind in enumerate(KINDS):
        possible = [(name, pair[place]) for name, pair in cuts if pair[place]]
        for name, (start, stop) in sorted(
            chance.sample(possible, min(vars(arguments)[kind], len(possible))), reverse=True
        ):
            text = copies.get(path := project / f"{name}_{kind}_holes.lean", texts[name])
            copies[path] = f"{text[:start]}sorry{text[stop:]}"
    return copies


@contextmanager
def written(copies):
    if strangers := [path for path, text in copies.items() if path.exists() and path.read_text() != text]:
        raise SystemExit(f"{strangers[0]} is in the way.")
    try:
        for path, text in copies.items():
            path.write_text(text)
        yield
    finally:
        for path in copies:
            path.unlink(missing_ok=True)


def stock_try(copies, toolchain, arguments):
    """By file and line, whether `try?` closes the hole and its seconds. A cut that broke its theorem is left out."""
    journal = Journal(arguments.output / "try.jsonl")
    journal.resume()

    def attempt(path, _):
        key, holes = digest(copies[path], arguments.seconds), {}
        if journal.get(key) is None:
            with HoleLean(toolchain, path, copies[path], module_of(toolchain, path)) as lean:
                for hole in (
                    hole for command in lean.walk() if command.has_holes and not lean.errors for hole in lean.holes()
                ):
                    if hole.goals and not hole.is_data:
                        lean.prepare(lean.pose(hole.goals[0]), "try?")
                        start = time.monotonic()
                        states = (lean.step(lean.pose(goal), "try?", arguments.seconds) for goal in hole.goals)
                        is_closed = all(isinstance(state, ProofState) and not state.goals for state in states)
                        holes[hole.line] = is_closed, time.monotonic() - start
            journal.add({"key": key, "holes": holes})
        return {(str(path), int(line)): outcome for line, outcome in journal.get(key)["holes"].items()}

    outcomes = {}
    with LeanPool(toolchain, PoolOptions(workers=arguments.workers)) as pool:
        pool.each(copies, attempt, outcomes.update)
    return outcomes


def complaints(path, toolchain):
    """What stock Lean says with the project's options, but for `sorry`."""
    done = module_of(toolchain, path).run_lean(toolchain, path, "--json")
    messages = (json.loads(line) for line in done.stdout.splitlines() if line.startswith("{"))
    said = Counter(
        f"{one['severity']}: {one['data'].splitlines()[0]}" for one in messages if "`sorry`" not in one["data"]
    )
    return said + Counter("a line over 100 characters" for line in path.read_text().split("\n") if len(line) > 100)


def new_complaints(copies, report, toolchain):
    before = sum((complaints(path, toolchain) for path in copies), Counter())
    subprocess.run(["git", "apply"], input=report["diff"].encode(), cwd=report["root"], check=True)
    return sum((complaints(path, toolchain) for path in copies), Counter()) - before


def filled(copies, arguments):
    """The report of `fill`, and the seconds that it took. Nothing imports a copy."""
    options = ["--output", arguments.output.resolve() / "fill", "--time-limit", str(arguments.seconds)]
    options += ["--workers", str(arguments.workers)] if arguments.workers else []
    command = [sys.executable, "-m", "hier_peft", "fill", *copies, *options, "--no-check-importers", "--json"]
    start = time.monotonic()
    done = subprocess.run(command, cwd=arguments.checkout, stdout=subprocess.PIPE, text=True, check=False)
    (arguments.output / "fill.json").write_text(done.stdout)
    return json.loads(done.stdout), time.monotonic() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("project", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--half", choices=["tune", "test"], default="test")
    parser.add_argument("--whole", type=int, default=110)
    parser.add_argument("--inner", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--files", type=int, help="Cut in so many files only, which saves loading.")
    parser.add_argument("--checkout", type=Path, help="A checkout of the version whose `fill` runs.")
    parser.add_argument("--only-fill", action="store_true", help="Run neither `try?` nor stock Lean.")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    toolchain = find_toolchain(arguments.project)
    with written(copies := sample(toolchain.project, arguments)):
        stock = {} if arguments.only_fill else stock_try(copies, toolchain, arguments)
        report, seconds = filled(copies, arguments)
        for kind in KINDS:
            own = {str(path): text for path, text in copies.items() if path.name.endswith(f"_{kind}_holes.lean")}
            cut = sum(mask(text).count("sorry") for text in own.values())
            ours = {(hole["file"], hole["line"]) for hole in report["holes"] if hole["text"] and hole["file"] in own}
            theirs = {hole for hole, (is_closed, _) in stock.items() if is_closed and hole[0] in own}
            beside = f" and try? {len(theirs)}, {len(theirs - ours)} of them alone" if stock else ""
            print(f"{kind}: of {cut} holes in {len(own)} files, fill closes {len(ours)}{beside}")
        rows = map(json.loads, (arguments.output / "fill" / SEARCHES_NAME).read_text().splitlines())
        looking = sum(row["seconds"] for row in rows if row["message"] == NO_COUNTEREXAMPLE)
        print(f"fill took {seconds:.0f} s in all, {looking:.0f} s of them in vain for counterexamples.")
        print(f"It calls {report.get('false', 0)} of these true goals false.", *report["errors"], sep="\n")
        if not arguments.only_fill:
            print(f"try? took {sum(one for _, one in stock.values()):.0f} s plus loading.")
            print(f"New messages from stock Lean: {dict(new_complaints(copies, report, toolchain))}")


if __name__ == "__main__":
    main()
