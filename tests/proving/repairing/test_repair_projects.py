"""`repair` on Lake projects that do not build. `lake build` is the judge."""

import json
import random
import re
import subprocess
from pathlib import Path

import pytest

import hier_peft
from hier_peft.lean.toolchain.finding import find_lake, find_toolchain
from hier_peft.lean.toolchain.scratch import ScratchBuild
from hier_peft.proving.search.drafts.mender import Mender
from tests.lean.stock import stock_lean
from tests.lean.toolchain.test_as_lake_builds import in_own_folder, lake, write  # noqa: F401
from tests.proving.filling.test_fill_projects import LAKEFILE
from tests.proving.repairing.test_repair import statuses

pytestmark = pytest.mark.lean
EASY = "theorem {} : 1 = 1 := by\n  rfl\n  rfl\n"


def repair(paths=".", **options):
    return hier_peft.repair(paths, **{"write": True, "output": ".run", "time_limit": 4, "workers": 1} | options)


def errors_of_lake():
    said = subprocess.run([find_lake(), "build"], capture_output=True, text=True, check=False).stdout
    return [(file, int(line)) for file, line in re.findall(r"^error: (\S+\.lean):(\d+):", said, re.MULTILINE)]


@pytest.mark.parametrize("opening", ["", "module\n"])
def test_what_cannot_be_mended_hides_no_later_file(opening):
    def file(imported, text):
        imports = f"{'public ' * bool(opening)}import {imported}\n" if imported else ""
        return f"{opening}{imports}{'@[expose] public section' * bool(opening)}\n{text}"

    left = "opaque P : Prop\n/-- Hard. -/\ntheorem hard : P := by simp\ndef wrong : Nat := gone\ndef unread := (1 +\n"
    files = {
        "P/A.lean": file(None, left + EASY.format("a")),
        "P/B.lean": file("P.A", "theorem b : P := by exact hard; rfl\ntheorem waits : wrong = 1 := by decide\n"),
        "P.lean": file("P.B", EASY.format("c")),
        "P/Unused.lean": EASY.format("unused"),
    }
    write({"lakefile.toml": LAKEFILE} | files)
    outcome = repair(workers=2)
    assert statuses(outcome) == {
        **dict.fromkeys("abc", "mended"),
        **dict.fromkeys(["hard", "waits"], "open"),
        **dict.fromkeys(["wrong", "unread"], "not_a_proof"),
    }
    assert (outcome.errors, outcome.hidden, outcome.is_complete) == ([], [], False)
    assert [one.rests_on for one in outcome.broken if one.declaration == "b"] == [["hard"]]
    text = Path("P/A.lean").read_text().replace("opaque P : Prop", "def P := True").replace("by simp", "trivial")
    Path("P/A.lean").write_text(text.replace("gone", "1").replace("(1 +", "1"))
    assert errors_of_lake() == []


def test_a_proof_that_takes_all_memory_hides_no_later_file():
    greedy = "theorem greedy : (List.range 100000000).length = 100000000 := by decide +kernel\n"
    files = {"P/A.lean": f"set_option maxHeartbeats 0\nset_option maxRecDepth 1000000000\n{greedy}{EASY.format('a')}"}
    write({"lakefile.toml": LAKEFILE, "P.lean": "import P.A\n" + EASY.format("b")} | files)
    outcome = repair(memory_limit=600)
    assert (statuses(outcome), outcome.errors) == ({"greedy": "open", "a": "mended", "b": "mended"}, [])


def test_only_named_files_change_and_a_file_with_no_way_through_names_what_it_hides():
    files = {"P/A.lean": EASY.format("a"), "P/B.lean": "import P.A\n" + EASY.format("b")}
    files |= {"P/C.lean": "import Gone\n", "P/D.lean": "import P.C\n", "P.lean": "import P.B\nimport P.D\n"}
    write({"lakefile.toml": LAKEFILE} | files)
    outcome = repair("P/B.lean", check_importers=False)
    assert (statuses(outcome), outcome.written, outcome.errors) == ({"a": "open", "b": "mended"}, ["P/B.lean"], [])
    outcome = repair()
    assert (statuses(outcome), outcome.hidden) == ({"a": "mended"}, ["P.lean", "P/D.lean"])
    assert [("P/C.lean" in error, "Gone" in error) for error in outcome.errors] == [(True, True)]


def test_what_lake_has_built_is_not_compiled_again(monkeypatch):
    write({"lakefile.toml": LAKEFILE, "P/A.lean": "def a := 1\n", "P/B.lean": "def b := 2\n"})
    write({"P.lean": "import P.A\nimport P.B\n"})
    lake("build")
    compiled, usual = [], ScratchBuild.compile
    monkeypatch.setattr(ScratchBuild, "compile", lambda *given: compiled.append(given[1].name) or usual(*given))
    for paths in (".", "P", "P.lean"):
        assert (repair(paths).is_complete, compiled) == (True, [])
    write({"P/B.lean": EASY.format("b")})
    assert (statuses(repair()), compiled) == ({"b": "mended"}, ["P.B", "P.B", "P"])


def test_a_file_whose_import_changes_meanwhile_is_left_alone(monkeypatch):
    files = {"P/A.lean": "def a := 1\n", "P/B.lean": "import P.A\n" + EASY.format("b"), "P/C.lean": EASY.format("c")}
    write({"lakefile.toml": LAKEFILE, "P.lean": "import P.B\nimport P.C\n"} | files)
    usual = Mender.mend
    monkeypatch.setattr(Mender, "mend", lambda *given: write({"P/A.lean": "def a := 2\n"}) or usual(*given))
    outcome = repair()
    assert (statuses(outcome), outcome.written) == ({"b": "open", "c": "mended"}, ["P/C.lean"])
    assert (Path("P/B.lean").read_text(), "A.lean has changed" in outcome.errors[0]) == (files["P/B.lean"], True)


DEFINITIONS = """def total : List Nat → Nat
  | [] => 0
  | x :: xs => x + total xs

def area (a b : Nat) : Nat := a * b + a

def clamp (n : Nat) : Nat := if n < 9 then n else 9
"""
REORDERED = {"x + total xs": "total xs + x", "a * b + a": "a + b * a"}
THEOREMS = {
    "total_append (a b : List Nat) : total (a ++ b) = total a + total b": """by
  -- By the first list.
  induction a with
  | nil => simp [total]
  | cons x xs ih =>
    simp only [List.cons_append, total]
    rw [ih]
    rw [Nat.add_assoc]""",
    "total_single (x : Nat) : total [x] = x": "by\n  unfold total\n  unfold total\n  exact Nat.add_zero x",
    "area_eq (a b : Nat) : area a b = a * (b + 1)": "by\n  unfold area\n  rw [Nat.mul_succ]",
    "clamp_le (n : Nat) : clamp n ≤ 9": "by\n  unfold clamp\n  split\n  · omega -- Small.\n  · exact Nat.le_refl 9",
    "total_push (a : List Nat) (x : Nat) : total (a ++ [x]) = total a + x": """by
  rw [total_append]
  rw [total_single]""",
    "total_reverse (a : List Nat) : total a.reverse = total a": """by
  induction a with
  | nil => rfl
  | cons x xs ih =>
    rw [List.reverse_cons]
    rw [total_push, ih]
    exact Nat.add_comm _ _""",
    "area_one (a : Nat) : area a 1 = a * 2": "area_eq a 1",
    "area_pos (a b : Nat) (h : 0 < a) : 0 < area a b": "by\n  rw [area_eq]\n  apply Nat.mul_pos h\n  omega",
    "clamp_lt (n : Nat) : clamp n < 10": "Nat.lt_succ_of_le (clamp_le n)",
    "both (n : Nat) : clamp n ≤ 9 ∧ total [n] = n": "by\n  constructor\n  · exact clamp_le n\n  · rw [total_single]",
}
FILES = {
    "P/A.lean": ("", range(4)),
    "P/B.lean": ("import P.A\n", range(4, 7)),
    "P.lean": ("import P.B\n", range(7, 10)),
}


def broken_at_random(chance):
    """The definitions, and each theorem's statement and proof."""
    definitions, theorems = DEFINITIONS, [list(pair) for pair in THEOREMS.items()]
    old = chance.choice(sorted(REORDERED))
    definitions = definitions.replace(old, REORDERED[old])
    for renamed in chance.sample(theorems[:5], 2):
        name = renamed[0].split()[0]
        renamed[0] = renamed[0].replace(name, chance.choice([f"{name}_of", f"lemma{chance.randrange(999)}"]), 1)
    by_tactics = [one for one in theorems if one[1].startswith("by")]
    for theorem, adds in zip(chance.sample(by_tactics, 4), [True, True, False, False], strict=True):
        lines = theorem[1].split("\n")
        at = chance.choice(
            [at for at, line in enumerate(lines) if at and line.lstrip()[0].isalpha() and "with" not in line]
        )
        indent = " " * (len(lines[at]) - len(lines[at].lstrip()))
        lines[at : at + (not adds)] = [indent + chance.choice(["simp only", "rfl", "intro h", "symm"])] * adds
        theorem[1] = "\n".join(lines)
    return definitions, theorems


def texts_of(definitions, theorems, form):
    return {
        name: (header or definitions) + "".join(f"\ntheorem {theorems[at][0]} := {form(theorems[at])}\n" for at in own)
        for name, (header, own) in FILES.items()
    }


def types_of(texts, names):
    """As stock Lean prints them in full, and with the definitions' values."""
    questions = "".join(f"#check @{name}\n" for name in names) + "#check total.eq_2\n#print area\n#print clamp\n"
    text = re.sub(r"import .*\n", "", "".join(texts.values())) + "set_option pp.all true\n" + questions
    messages = map(json.loads, stock_lean(find_toolchain(), text, "--json")[1].splitlines())
    return [message["data"] for message in messages if message["severity"] == "information"]


@pytest.mark.parametrize("seed", range(4))
def test_proofs_that_are_broken_at_random(seed):
    definitions, theorems = broken_at_random(random.Random(seed))
    names, before = (
        [statement.split()[0] for statement, _ in theorems],
        texts_of(definitions, theorems, lambda one: one[1]),
    )
    write({"lakefile.toml": LAKEFILE} | before)
    outcome = repair(time_limit=10)
    after, status = {name: Path(name).read_text() for name in FILES}, statuses(outcome)
    assert outcome.count("mended") >= max(len(status) - 1, 3)
    for file, line in errors_of_lake():
        name = re.findall(r"^theorem (\w+)", "\n".join(after[file].split("\n")[:line]), re.MULTILINE)[-1]
        assert status[name] != "mended"
    marked = texts_of(definitions, theorems, lambda one: "\0" if status.get(one[0].split()[0]) == "mended" else one[1])
    for name, text in after.items():
        assert re.fullmatch("(?s:(?!\n\n).)+".join(map(re.escape, marked[name].split("\0"))), text)
        assert "sorry" not in text
        assert set(re.findall("--.*", before[name])) == set(re.findall("--.*", text))
    old_types = types_of(texts_of(definitions, theorems, lambda _: "sorry"), names)
    assert (types_of(after, names), len(old_types)) == (old_types, len(names) + 3)
