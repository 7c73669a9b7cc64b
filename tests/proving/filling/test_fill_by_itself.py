"""`fill` with no model: what it proves, how it writes that, and projects as they are while someone works on them."""

import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import hier_peft
from hier_peft import HierarchyWarning, HierPeftError
from hier_peft.cli import main
from hier_peft.common.lean_text.proofs import structured, wrapped
from hier_peft.lean import find_toolchain
from hier_peft.proving.filling.holes import HoleLean
from tests.lean.stock import stock_lean
from tests.proving.filling.test_fill import CASES, Watched, fill, in_own_folder, statuses  # noqa: F401

pytestmark = pytest.mark.lean
LEN = "def len : List α → Nat\n  | [] => 0\n  | _ :: l => len l + 1\n"


def build():
    done = subprocess.run(["lake", "build"], env=find_toolchain(".").environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def make_project(**files):
    Path("P").mkdir()
    Path("lakefile.toml").write_text('name = "p"\ndefaultTargets = ["P"]\n[[lean_lib]]\nname = "P"\nglobs = ["P.+"]\n')
    for name, text in files.items():
        Path(f"P/{name}.lean").write_text(text)
    build()


def test_the_one_command_fills_a_project_without_torch():
    shutil.copytree(CASES / "verif", ".", dirs_exist_ok=True)
    build()
    code = """import sys, hier_peft
outcome = hier_peft.fill(".", write=True, output="run", time_limit=5)
left = outcome.count("open") + outcome.count("false")
print(outcome.count("proved"), left, len(outcome.holes), "torch" in sys.modules)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    proved, still_open, holes, has_torch = done.stdout.split()
    assert (int(proved) >= 9, int(proved) + int(still_open), holes, has_torch) == (True, 12, "12", "False")
    warnings = re.findall(r"warning: .*", build())
    assert len(warnings) == int(still_open)
    assert all("sorry" in warning for warning in warnings)


def test_easy_proofs_of_all_holes_come_before_any_dear_search_and_are_remembered(capfd):
    text = "theorem hard (n : Nat) : n * n ≠ 7 := by\n  sorry\ntheorem easy (a : Nat) : a < a + 2 := by\n  sorry\n"
    asked = []

    def source(_):
        asked.append(capfd.readouterr().err)

    options = {"model": Watched(["skip"], source), "output": "run", "expansions": 1, "workers": 1, "time_limit": 20}
    Path("A.lean").write_text(text)
    assert statuses(hier_peft.fill("A.lean", **options)) == ["open", "proved"]
    assert "A.lean:4 in easy: " in asked[0]

    Path("A.lean").write_text(f"-- An edit.\n{text.partition('theorem easy')[1]}{text.partition('theorem easy')[2]}")
    tried, step = [], HoleLean.step
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            HoleLean,
            "step",
            lambda lean, state, tactic, *limit: (tried.append(tactic), step(lean, state, tactic, *limit))[1],
        )
        (hole,) = hier_peft.fill("A.lean", **options).holes
    assert tried == hole.proof


def test_lookup_and_automation_can_each_be_turned_off():
    Path("A.lean").write_text(
        "theorem a (n : Nat) : n ≤ n + 1 := Nat.le_succ n\ntheorem b (k : Nat) : k ≤ k + 1 := sorry\n"
    )
    (by_lookup,), (by_automation,) = (
        hier_peft.fill("A.lean", output=name, **{name: False}).holes for name in ("automation", "lookup")
    )
    assert (by_lookup.proof, by_lookup.sources, by_automation.sources) == (
        ["exact Nat.le_succ k"],
        ["lookup"],
        ["automation"],
    )
    with pytest.raises(HierPeftError, match="Name the sources"):
        hier_peft.fill("A.lean", lookup=False, automation=False)


@pytest.mark.parametrize(
    ("statement", "tactics", "expected"),
    [
        ("(a b : Nat) : Nat.gcd a b = Nat.gcd b a", ["exact?"], "exact Nat.gcd_comm a b"),
        ("(l : List Nat) : l ++ [] = l", ["simp? [Nat.mul_comm]"], "simp only [List.append_nil]"),
        ("(a : Nat) : a - a = 0 ∧ 0 < a + 1", ["constructor <;> exact?"], None),
        ("(l : List α) : len l = l.length", ["try?"], None),
        ("(a b : Nat) (h : a < b) : a ≤ b", ["grind?"], None),
        (
            "(l : List α) : len l = l.length",
            ["induction l <;> simp_all [Nat.mul_comm, len] <;> omega"],
            "induction l <;> simp_all [len]",
        ),
        ("(p : Prop) (h : p) : p", ["have g := h", "guard_hyp g : p; exact h"], None),
    ],
)
def test_a_proof_is_written_as_a_reviewer_wants_it(statement, tactics, expected):
    """The limit for a tactic is far below the time that the index of `exact?` takes."""
    limit = 1 if tactics == ["exact?"] else 60
    outcome, after = fill(f"{LEN}theorem t {statement} := by\n  sorry\n", tactics, tactic_timeout=limit)
    assert statuses(outcome) == ["proved"]
    assert stock_lean(find_toolchain(), after) == (0, "")
    assert expected in (None, "\n".join(outcome.holes[0].proof))


def test_a_step_that_is_not_needed_is_dropped_and_one_that_warns_is_not_taken():
    old = '@[deprecated Nat.le_refl (since := "")] theorem old (n : Nat) : n ≤ n := Nat.le_refl n\n'
    steps = ["exact old n", "have g : True := trivial", "first | guard_hyp g : True | fail\nexact Nat.le_refl n"]
    outcome, _ = fill(f"{old}theorem t (n : Nat) : n ≤ n := sorry", steps)
    assert outcome.holes[0].proof == steps[1:]

    class Roundabout(Watched):
        def generate(self, request):
            return super().generate(request)[bool(request.situation.steps) :][:1]

    outcome, _ = fill("theorem t (n : Nat) : n ≤ n := sorry", Roundabout([steps[1], "omega"], lambda _: None))
    assert outcome.holes[0].proof == ["omega"]


def test_arms_hold_their_proofs_unless_one_does_for_all():
    tactics = (CASES / "style.txt").read_text().splitlines()
    _, after = fill((CASES / "Style.lean").read_text(), tactics)
    assert "  induction l <;> simp [len, *]\n" in after
    tactics = [tactics[1], "exact congrArg Nat.succ ih", "exact Eq.refl 0"]
    _, unlike = fill((CASES / "Style.lean").read_text(), tactics)
    assert "  induction l with\n  | nil => exact Eq.refl 0\n  | cons a l ih => exact congrArg Nat.succ ih\n" in unlike
    assert [line for line in stock_lean(find_toolchain(), after)[1].splitlines() if "sorry" not in line] == []


def test_a_long_proof_keeps_to_the_line_width():
    names = [f"a_definition_with_a_long_name_{number}" for number in range(6)]
    text = "".join(f"def {name} := {number}\n" for number, name in enumerate(names))
    text += "theorem t :\n    " + " +\n    ".join(names) + " = 15 := by sorry\n"
    _, after = fill(text, [f"simp only [{', '.join(names)}]"])
    assert f":= by\n  simp only [{names[0]}, {names[1]},\n    {names[2]}," in after
    assert max(map(len, after.splitlines())) <= 100
    assert stock_lean(find_toolchain(), after) == (0, "")


def test_layout_needs_no_lean():
    steps = ["intro h", "constructor", "cases h with\n| inl a => ?_\n| inr b => ?_", "left", "rfl", "simp", "omega"]
    assert structured(steps, [1, 1, 2, 3, 3, 2, 1]) == [
        *("intro h", "constructor"),
        *("· cases h with\n  | inl a =>\n    left\n    rfl\n  | inr b => simp", "· omega"),
    ]
    assert structured(["induction l with\n  | nil => ?_ | cons a l ih => ?_", "rfl", "simp"], [1, 2, 1]) == [
        "induction l with\n| nil => rfl\n| cons a l ih => simp"
    ]
    assert wrapped('simp [f "a, b", g (c, d), e]', 0, 16) == 'simp [f "a, b",\n  g (c, d), e]'


@pytest.mark.filterwarnings("ignore:.*has an error")
@pytest.mark.parametrize("name", ["Sibling", "ApplyHole"])
def test_a_hole_beside_an_error_or_under_apply_is_filled(name):
    before = (CASES / f"{name}.lean").read_text()
    outcome, after = fill(before, ["omega"])
    assert (after, set(statuses(outcome))) == (re.sub("(apply )?sorry", "omega", before), {"proved"})
    errors = [re.findall(r".*error.*", stock_lean(find_toolchain(), text)[1]) for text in (before, after)]
    assert errors[0] == errors[1]


def test_a_proof_that_cites_a_lemma_filled_in_another_file_is_proved():
    make_project(
        A="def f (n : Nat) := n + n\ntheorem a : f 1 = 2 := sorry\ntheorem open_ : f 1 = 3 := sorry\n",
        B="import P.A\ntheorem between : f 1 = 2 ∧ True := ⟨a, trivial⟩\n",
        C="import P.B\ntheorem c : f 1 = 2 ∧ True := sorry\ntheorem d : 3 = f 1 := sorry\n",
    )
    built = {path: path.read_bytes() for path in Path(".lake").rglob("*.olean")}
    outcome = hier_peft.fill("P", tactics=["exact between", "exact open_.symm", "rfl"], output="run")
    assert statuses(outcome) == ["proved", "open", "proved", "rests_on_sorry"]
    assert built == {path: path.read_bytes() for path in built}


def test_a_proof_that_would_break_an_importing_file_is_left_out():
    guard = "/-- info: 'guarded' depends on axioms: [sorryAx] -/\n#guard_msgs in #print axioms guarded\n"
    make_project(
        A="theorem free : 1 = 1 := sorry\ntheorem guarded : 2 = 2 := sorry\n",
        B="import P.A\n",
        C=f"import P.B\n{guard}",
    )
    assert statuses(hier_peft.fill("P/A.lean", tactics=["rfl"], output="run", check_importers=False)) == ["proved"] * 2
    outcome = hier_peft.fill("P/A.lean", tactics=["rfl"], output="run", write=True)
    assert (statuses(outcome), "C.lean no longer builds" in outcome.holes[1].reason) == (["proved", "open"], True)
    build()


def test_one_bad_file_does_not_stop_a_folder():
    Path("Bad.lean").write_bytes("theorem é : True := sorry".encode("latin-1"))
    Path("Lost.lean").write_text("import Nowhere\ntheorem t : True := sorry\n")
    Path("Good.lean").write_text("theorem t : True := sorry\n")
    outcome = hier_peft.fill(".", tactics=["trivial"], output="run")
    assert (statuses(outcome), [error.partition(".lean")[0] for error in outcome.errors]) == (
        ["proved"],
        ["Bad", "Lost"],
    )


def test_all_workers_share_one_files_holes():
    together = threading.Barrier(2, timeout=120)
    text = "".join(f"theorem t{n} : {n} = {n} := sorry\n" for n in range(4))
    outcome, _ = fill(text, Watched(["rfl"], lambda _: together.wait()), workers=2)
    assert statuses(outcome) == ["proved"] * 4


def test_guarded_messages_cost_a_few_walks_however_many_they_are(monkeypatch):
    guard = "/-- info: 't{0}' depends on axioms: [sorryAx] -/\n#guard_msgs in #print axioms t{0}\n"
    text = "".join(f"theorem t{n} : {n} = {n} := sorry\n" for n in range(12)) + "".join(
        map(guard.format, range(0, 12, 2))
    )
    walks, walk = [], HoleLean.walk
    monkeypatch.setattr(HoleLean, "walk", lambda lean: (walks.append(lean), walk(lean))[1])
    outcome, after = fill(text, ["rfl"], workers=1)
    assert (statuses(outcome), len(walks)) == (["open", "proved"] * 6, 4)
    assert stock_lean(find_toolchain(), after)[0] == 0


def test_an_open_hole_shows_its_goal_what_was_tried_and_how_far_that_got(capfd):
    Path("A.lean").write_text("theorem t (n : Nat) : n ≤ n + 1 ∧ n = 7 := sorry\n")
    Path("list.txt").write_text("constructor\nomega\nnot a tactic (\n")
    with pytest.raises(SystemExit):
        main(["fill", "A.lean", "--tactics", "list.txt", "--output", "run", "--verbose"])
    assert re.search(
        r"⊢ n ≤ n \+ 1 ∧ n = 7\n +After `constructor; omega`, this is left:\n.*⊢ n = 7\n +Tried: \d+ from tactics",
        capfd.readouterr().err,
        re.DOTALL,
    )
    for _ in range(2):
        with pytest.raises(HierPeftError, match="No line of --tactics"):
            hier_peft.fill("A.lean", tactics=["Tactics, one a line", "simp ["], output="run")


def test_a_file_with_an_error_is_named():
    outcome, _ = fill("theorem t : 1 = 1 ∧ 1 = 2 := ⟨sorry, nonsense⟩", ["rfl"])
    assert (outcome.holes[0].edit.text, [error.declaration for error in outcome.broken]) == ("by rfl", ["t"])
    with pytest.warns(HierarchyWarning, match="line 2 has an error"):
        fill("theorem t : 1 = 1 := sorry\ntheorem u : 1 = := sorry", ["rfl"])
