"""`fill` and `repair` for one declaration, with hints, and after an edit elsewhere."""

import math
from pathlib import Path

import pytest

import hier_peft
from hier_peft import HierPeftError
from hier_peft.lean import find_toolchain
from hier_peft.lean.imports import nearest_imports, sources_in_project
from hier_peft.lean.index.cache import Index
from hier_peft.lean.pool import LeanPool, PoolOptions
from tests.lean.toolchain.test_as_lake_builds import in_own_folder, write  # noqa: F401
from tests.proving.filling.test_fill import Watched
from tests.proving.filling.test_fill_projects import GUARD, LAKEFILE, TWO_HOLES, project, statuses
from tests.proving.repairing.test_repair import run_command

pytestmark = pytest.mark.lean
TEXT = """namespace A
/-- First. -/
theorem same : 1 = 1 := by
  sorry
end A
theorem B.same : 2 = 2 := sorry
mutual
theorem left : 3 = 3 := sorry
theorem right : 4 = 4 := by rfl; rfl
end
theorem broken : 5 = 5 := by rfl; rfl
"""
OPTIONS = {"tactics": ["rfl"], "output": ".run", "workers": 1}


@pytest.mark.parametrize(
    ("place", "names"),
    [
        ("A.lean:2", ["A.same"]),
        ("A.lean:4:2", ["A.same"]),
        ("A.lean:B.same", ["B.same"]),
        ("same", ["A.same", "B.same"]),
        (".:left", ["left"]),
    ],
)
def test_only_the_declaration_at_a_place_is_filled(place, names):
    write({"A.lean": TEXT})
    outcome = hier_peft.fill(place, **OPTIONS)
    assert (list(statuses(outcome)), outcome.diff.count("\n+"), outcome.errors) == (names, len(names) + 1, [])


def test_only_the_declaration_at_a_place_is_repaired_and_a_wrong_place_is_named():
    write({"A.lean": TEXT})
    outcome = hier_peft.repair("A.lean:broken", write=True, **OPTIONS)
    assert [(one.declaration, one.status) for one in outcome.broken] == [("broken", "mended")]
    assert Path("A.lean").read_text() == TEXT.removesuffix("; rfl\n") + "\n"
    assert [one.declaration for one in hier_peft.repair("A.lean:9", **OPTIONS).broken] == ["left, right"]
    assert "no declaration at line 40" in hier_peft.fill("A.lean:40", **OPTIONS).errors[0]
    assert "no declaration `C.same`" in hier_peft.repair("A.lean:C.same", **OPTIONS).errors[0]
    for place, cause in (
        ("gone", "no such file or folder"),
        ("A.lean:gone", "no declaration"),
        (".:3", "needs a file"),
    ):
        with pytest.raises(HierPeftError, match=cause):
            hier_peft.fill(place, **OPTIONS)


def test_a_place_cites_no_false_hole_above_it_and_gets_likely_lemmas():
    text = """@[irreducible] def twice (n : Nat) := n + n
theorem twice_zero : twice 0 = 0 := by simp [twice]
theorem untrue (n : Nat) : twice n = n := sorry
opaque P : Nat → Prop
theorem t (h : P 1) : P (twice 1) := sorry
"""
    write({"A.lean": text})
    (hole,) = hier_peft.fill("A.lean:t", hints=["untrue"], time_limit=5, output="run").holes
    assert (hole.status, "twice_zero : twice 0 = 0" in hole.lemmas) == ("open", True)


def test_the_importers_of_a_place_are_compiled_before_it_is_written():
    project({"P/A.lean": TWO_HOLES, "P.lean": f"import P.A\n{GUARD}"})
    assert statuses(hier_peft.fill("P/A.lean:1", **OPTIONS)) == {"guarded": "proved"}
    assert statuses(hier_peft.fill("P/A.lean:1", write=True, **OPTIONS)) == {"guarded": "open"}


def test_an_edit_elsewhere_searches_no_other_hole_again():
    def asked(text, place="A.lean"):
        Path("A.lean").write_text(text)
        goals = set()
        source = Watched(["rfl"], lambda request: goals.add(request.text.rpartition("⊢ ")[2]))
        hier_peft.fill(place, model=source, lookup=False, automation=False, output="run", counterexamples=False)
        return goals

    holes = "theorem found : f 1 = 1 := sorry\ntheorem left : f 1 = 2 := sorry\n"
    start = "def f (n : Nat) := n\n"
    assert asked(start + holes) == {"f 1 = 1", "f 1 = 2"}
    assert asked(f"{start}-- More.\ntheorem new : 7 = 8 := sorry\n{holes}def g := 1\n") == {"7 = 8"}
    assert asked(start + holes, "A.lean:3") == {"f 1 = 2"}
    assert asked(f"{start}theorem helps : f 0 = 0 := rfl\n{holes}") == {"f 1 = 2"}
    assert asked(start.replace(":= n", ":= n + 1") + holes) == {"f 1 = 1", "f 1 = 2"}


def test_a_hint_is_used_and_one_that_names_nothing_is_reported():
    text = """opaque P : Nat → Prop
@[irreducible] def Q := P 1 ∧ P 2
theorem zzz (h : Q) : P 1 ∧ P 2 := by unfold Q at h; exact h
theorem t (h : Q) : P 1 ∧ P 2 := sorry
theorem u : P 3 := sorry
theorem v (h : Q) : P 1 ∧ P 2 := old_name h
"""
    write({"A.lean": text})
    outcome = hier_peft.fill("A.lean", hints=["zzz", "gone"], time_limit=5, output="run")
    assert ("zzz" in outcome.holes[0].proof[0], "`gone` names nothing" in outcome.holes[1].reason) == (True, True)
    assert hier_peft.repair("A.lean:v", hints=["t"], output="run").broken[0].new.endswith(":= t h")
    with pytest.raises(HierPeftError, match="A hint is the name"):
        hier_peft.fill("A.lean", hints=["zzz]; sorry"])


def test_the_report_has_a_line_a_hole_and_a_state_only_if_that_is_progress(capfd):
    text = "opaque P : Nat → Prop\ntheorem none : P 1 := sorry\ntheorem half (n : Nat) : n ≤ n + 1 ∧ P n := sorry\n"
    write({"A.lean": text})
    assert run_command("fill A.lean --time-limit 5 --output run") == 0
    lines = [line for line in capfd.readouterr().err.split("\n") if line.startswith(" ")]
    assert [line.partition(": no proof")[0] for line in lines[:2]] == ["  A.lean:2:22 in none", "  A.lean:3:44 in half"]
    assert ("this is left" in lines[2], lines[-1].strip()) == (True, "⊢ P n")
    assert run_command("fill A.lean --time-limit 5 --output run --verbose --fail-on-open") == 1
    assert "⊢ P 1\n    Tried: " in capfd.readouterr().err


def test_the_index_is_read_from_the_nearest_file_and_only_while_there_is_time(monkeypatch):
    monkeypatch.setattr("hier_peft.lean.index.cache.cache_folder", Path.cwd)
    slow = "theorem early : True := by trivial\ntheorem slow : True := by\n  sleep 8000\n  trivial\n"
    project({"P/Far.lean": "def far := 1\n", "P/Near.lean": f"import P.Far\n{slow}", "P.lean": "import P.Near\n"})
    toolchain = find_toolchain(".")
    near, far = order = nearest_imports([Path("P.lean")], toolchain)
    assert [path.name for path in order] == ["Near.lean", "Far.lean"]
    with LeanPool(toolchain, PoolOptions(workers=1)) as pool:
        index = Index(toolchain, pool)
        index.read_for(order, seconds=4)
        assert [step.theorem for step in index.outlines(index.at_hand(order))[0].steps] == ["early"]
        assert (index.at_hand(order), Index(toolchain, pool).at_hand(order)) == ([near], [])
        index.read_for([far], math.inf)
        assert Index(toolchain, pool).at_hand(order) == [far]


def test_of_mathlib_only_a_files_own_topic_is_indexed():
    modules = ["Mathlib.Data.List.Basic", "Mathlib.Data.List.Sort", "Mathlib.Order.Basic", "Mathlib"]
    write(
        {"lakefile.toml": LAKEFILE.replace('"P"', '"Mathlib"')}
        | {f"{name.replace('.', '/')}.lean": "" for name in modules}
    )
    toolchain = find_toolchain(".")
    own_topic = sources_in_project(modules, toolchain, Path("Mathlib/Data/List/Sort.lean").resolve())
    assert ([path.stem for path in own_topic], sources_in_project(modules, toolchain, None)) == (["Basic", "Sort"], [])
