"""`fill` with no options beside stock `try?`, on holes that are cut out of a built Lake project's finished proofs.

    python benchmarks/holes.py batteries/ --output holes --whole 110 --inner 50

A hash of its path puts each file into the half for tuning or the half for testing. From that half, a seeded sample of
the theorems that are proved by tactics lose either their whole proof or an inner part: a bullet, an arm or the proof
of a `have`. The holes are cut in copies that stand beside their files while this runs, so the project needs no new
build. A hole counts as closed also if its proof cites another theorem with a hole, since all of them are true.

`try?` runs in the same Lean, with the index of `exact?` built beforehand at no cost to it. The same command resumes.
"""

import argparse
import json
import random
import re
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import hier_peft
from hier_peft.common.files import digest
from hier_peft.common.journal import Journal
from hier_peft.common.lean_text.proofs import outside_brackets
from hier_peft.common.lean_text.syntax import COMMENT, mask
from hier_peft.lean import ProofState, find_toolchain
from hier_peft.lean.extraction.lean_files import lean_files_below
from hier_peft.lean.pool import LeanPool, PoolOptions
from hier_peft.lean.toolchain.modules import module_of
from hier_peft.proving.filling.holes import HoleLean
from hier_peft.proving.filling.patch import LeanText

KINDS = ("whole", "inner")
THEOREM = re.compile(
    r"^(?:@\[.*?\] )?(?:(?:private|protected|public) )*(?:theorem|lemma) .*(?:\n+[ ].*)*", re.MULTILINE
)
INNER = re.compile(r"^( +)(?:· |\| [^\n]*? =>\s+|have [^\n]*? := by\s+)(\S.*(?:\n\1 .*)*)", re.MULTILINE)


def cuts_in(text, chance):
    """For each theorem: the range of its tactics, and that of one of their inner parts or None."""
    for theorem in THEOREM.finditer(code := mask(text).replace(COMMENT, " ")):
        value = next(outside_brackets(theorem[0], ":="), None)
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


def new_complaints(holes, toolchain, arguments):
    def compare(path, _):
        before, edits = (
            complaints(path, toolchain),
            [hole.edit for hole in holes if hole.edit and hole.file == str(path)],
        )
        path.write_bytes(LeanText(path).edited(edits))
        return complaints(path, toolchain) - before

    found = Counter()
    with LeanPool(toolchain, PoolOptions(workers=arguments.workers)) as pool:
        pool.each({Path(hole.file) for hole in holes if hole.edit}, compare, found.update)
    return found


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
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    toolchain = find_toolchain(arguments.project)
    with written(copies := sample(toolchain.project, arguments)):
        stock, start = stock_try(copies, toolchain, arguments), time.monotonic()
        outcome = hier_peft.fill(
            list(copies), output=arguments.output / "fill", time_limit=arguments.seconds, workers=arguments.workers
        )
        seconds = time.monotonic() - start
        (arguments.output / "fill.json").write_text(json.dumps(outcome.to_dict(), indent=1, ensure_ascii=False))
        ours = {(hole.file, hole.line) for hole in outcome.holes if hole.edit}
        for kind in KINDS:
            holes = {hole for hole in stock if hole[0].endswith(f"_{kind}_holes.lean")}
            cut = sum(
                mask(text).count("sorry") for path, text in copies.items() if path.name.endswith(f"_{kind}_holes.lean")
            )
            theirs, mine = {hole for hole in holes if stock[hole][0]}, holes & ours
            print(
                f"{kind}: of {len(holes)} holes ({cut} cut), fill closes {len(mine)} and try? {len(theirs)}, which is "
                f"{len(mine) / max(len(theirs), 1):.2f}×; {len(theirs - mine)} are closed by try? alone"
            )
        print(f"fill took {seconds:.0f} s in all, and try? {sum(one for _, one in stock.values()):.0f} s plus loading.")
        print(
            *outcome.errors,
            f"New messages from stock Lean: {dict(new_complaints(outcome.holes, toolchain, arguments))}",
            sep="\n",
        )


if __name__ == "__main__":
    main()
