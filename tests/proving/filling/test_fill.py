"""`fill`, in real Lean, with stock `lean` and `git apply` as the judges of what it writes."""

import json
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import hier_peft
from hier_peft import HierPeftError
from hier_peft.cli import main
from hier_peft.data import read_examples
from hier_peft.lean import find_toolchain
from hier_peft.proving.tactics.fixed_list import FixedTactics
from tests.conftest import DEMO_STEPS
from tests.lean.stock import stock_lean

pytestmark = pytest.mark.lean
CASES = Path(__file__).parents[1] / "cases"
SIX = ["omega", "assumption", "intro h", "left", "right", "exact ⟨h.2, h.1⟩"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fill(text, tactics, **options):
    """The outcome, and the file as it is afterwards."""
    Path("A.lean").write_bytes(text.encode())
    source = (
        {"tactics": tactics} if isinstance(tactics, list) else {"model": tactics, "lookup": False, "automation": False}
    )
    settings = {"write": True, "output": "run", "tactic_timeout": 300, "expansions": 8, "counterexamples": False}
    settings |= options
    return hier_peft.fill("A.lean", **source, **settings), Path("A.lean").read_bytes().decode()


def statuses(outcome):
    return [hole.status for hole in outcome.holes]


def only_holes_differ(before, after):
    return re.fullmatch(
        "(?s:.+?)".join(map(re.escape, re.split(r"(?:(?<=by)|(?<==>)) sorry\b|\bsorry\b|\badmit\b", before))), after
    )


class Watched(FixedTactics):
    def __init__(self, tactics, on_request):
        super().__init__(tactics)
        self.on_request = on_request

    def generate(self, request):
        self.on_request(request)
        return super().generate(request)


def test_the_command_prints_a_diff_and_what_is_still_open(capfdbinary):
    shutil.copy(CASES / "Holes.lean", "Holes.lean")
    Path("omega.txt").write_text("omega\n")

    def run(*flags):
        with pytest.raises(SystemExit) as ending:
            main(["fill", "Holes.lean", "--tactics", "omega.txt", "--output", "run", *flags])
        assert ending.value.code == 0
        return capfdbinary.readouterr()

    diff, said = run()
    before = (CASES / "Holes.lean").read_text()
    assert Path("Holes.lean").read_text() == before
    assert re.search(r"Proved 6 of 7 .*31:29 in untrue.*29:21 in unknown", said.decode(), re.DOTALL)
    report = json.loads(run("--json").out)
    assert [(hole["declaration"], hole["status"]) for hole in report["holes"]][-3:] == [
        ("half", "proved"),
        ("unknown", "data"),
        ("untrue", "open"),
    ]
    subprocess.run(["git", "apply"], input=diff, check=True)
    expected = before.replace(":= sorry", ":= by sorry", 1).replace("sorry", "omega", 6)
    assert Path("Holes.lean").read_text() == expected
    shutil.copy(CASES / "Holes.lean", "Holes.lean")
    assert run("--write").out == b""
    assert Path("Holes.lean").read_text() == expected
    run("--write")  # Nothing is left to find, which must not cost the steps that were found.
    assert [step.target for step in read_examples("run")] == ["omega"] * 6


def test_a_hole_is_filled_wherever_it_stands():
    before = (CASES / "Places.lean").read_text()
    outcome, after = fill(before, SIX)
    assert statuses(outcome) == ["proved"] * 22
    assert stock_lean(find_toolchain(), after) == (0, "")
    assert only_holes_differ(before, after)
    assert "  | inl hp => right; omega\n  | inr hq =>\n    left\n    omega\n" in after


@pytest.mark.parametrize("line_ends", [["\r\n"], ["\n", "\r\n"]])
def test_every_other_byte_stays(line_ends):
    lines = [
        "\ufeffexample (𝕜 : Nat) : 𝕜 ≤ 𝕜 ∧ 0 ≤ 𝕜 := ⟨sorry, sorry⟩  ",
        "example (p : Prop) : p → p := by",
        "  sorry",
    ]
    before = "".join(line + line_ends[number % len(line_ends)] for number, line in enumerate(lines)).rstrip()
    outcome, after = fill(before, ["intro h", "omega"])
    assert after == before.replace("⟨sorry, sorry⟩", "⟨by omega, by omega⟩").replace("sorry", "intro h\r\n  omega")
    Path("A.lean").write_bytes(before.encode())
    subprocess.run(["git", "apply"], input=outcome.diff.encode(), check=True)
    assert Path("A.lean").read_bytes() == after.encode()


@pytest.mark.parametrize("seed", range(3))
def test_sub_proofs_that_are_cut_out_of_the_demo_come_back(seed):
    """A cut takes a one-line tactic and all that follows it in its block, if those are plain one-liners too."""
    rng, lines = random.Random(seed), DEMO_STEPS.with_name("Demo.lean").read_text().split("\n")
    removed, cuts, number = set(), 0, len(lines)

    def column(line):
        return len(line) - len(line.lstrip(" ·"))

    while (number := number - 1) > 0:
        line, following = lines[number], lines[number + 1] if number + 1 < len(lines) else ""
        is_last = len(following) - len(following.lstrip()) < column(line)
        if not (line.startswith("  ") and is_last and rng.random() < 0.15):
            continue
        first = number
        while number - first < 2 and "·" not in lines[first] and column(lines[first - 1]) == column(line):
            first -= 1
        first = rng.randrange(first, number + 1)
        tactics = [text[column(line) :] for text in lines[first : number + 1]]
        above = lines[first - 1]
        opens_block = "·" in lines[first] or above.endswith(("by", "=>"))
        # `sorry` closes one goal, so the cut must not begin after a tactic that left several.
        has_one_goal = opens_block or above.lstrip(" ·").startswith(("intro", "left", "right", "rw", "obtain"))
        if has_one_goal and all(re.match(r"[a-z]", text) and ":=" not in text.removeprefix("_") for text in tactics):
            lines[first : number + 1] = [lines[first][: column(line)] + "sorry"]
            removed, cuts, number = removed | set(tactics), cuts + 1, first
    before = "\n".join(lines)
    status, said = stock_lean(find_toolchain(), before)
    assert (status, cuts >= 10, "sorry" in said) == (0, True, True), said

    outcome, after = fill(before, sorted(removed), expansions=2000)
    assert statuses(outcome) == ["proved"] * cuts
    status, said = stock_lean(find_toolchain(), after)
    assert (status, "sorry" in said) == (0, False), said
    assert only_holes_differ(before, after)


RESTING = """
theorem wrong : 1 = 2 := by sorry
theorem cites : 2 = 1 := by sorry
theorem sketch (a b : Nat) : a < b ∧ a ≤ b ∧ a ≤ a + b := by
  have h : a < b := by sorry
  refine ⟨h, ?_, ?_⟩
  · sorry
  · clear h
    sorry
theorem witness (a : Nat) : a ≠ 0 := by
  obtain ⟨k, hk⟩ : ∃ k, a = k + 1 := sorry
  sorry
theorem arms (n : Nat) : 0 < n := by
  induction n with
  | zero => sorry
  | succ k _ => sorry
def two (n : Nat) : Fin n × Fin (n + 1) := (⟨0, sorry⟩, ⟨0, sorry⟩)
def chained (n : Nat) : Fin n := have h : 1 < n := sorry; ⟨0, sorry⟩
def unknown : Nat := sorry
theorem about : unknown ≤ unknown + 1 := by sorry
theorem lemma_ (a : Nat) : a + 0 * a = a := by sorry
theorem after_filling : ∀ a : Nat, a + 0 * a = a := by sorry
"""


def test_a_part_that_rests_on_an_open_hole_is_written_but_not_called_proved():
    tactics = ["omega", "have := wrong; guard_target =ₛ 2 = 1; omega", "exact lemma_"]
    outcome, after = fill(RESTING, tactics, expansions=1)
    found = {}
    for hole in outcome.holes:
        found[hole.declaration] = found.get(hole.declaration, "") + hole.status[0]
    assert found == {
        **{"wrong": "o", "cites": "r", "sketch": "orp", "witness": "or", "arms": "op", "two": "op", "chained": "or"},
        **{"unknown": "d", "about": "r", "lemma_": "p", "after_filling": "p"},
    }
    assert (after.count("sorry"), outcome.steps) == (7, 5)
    assert stock_lean(find_toolchain(), after)[0] == 0


@pytest.mark.parametrize(
    ("text", "tactic", "reason"),
    [
        ("theorem t : 1 = 2 := by sorry", "admit", "no proof was found"),
        ("theorem t : 2 ^ 8 = 256 := by sorry", "native_decide", "no proof was found"),
        ("axiom cheat : False\ntheorem t : 1 = 2 := by sorry", "exact cheat.elim", "axiom cheat"),
        ("axiom cheat : False\nexample : 1 = 2 ∧ 1 = 2 := ⟨cheat.elim, sorry⟩", "exact cheat.elim", "axiom cheat"),
        ("theorem t : 1 = 2 := by sorry", "set_option debug.skipKernelTC true in decide +kernel", "kernel"),
        ("variable (n : Nat) (h : n < 0)\ndef f : Fin 0 := ⟨0, by sorry⟩", "omega", "changes what the declaration"),
        ("variable (n : Nat) (h : n < 0)\nexample : 1 = 2 := by sorry", "omega", "changes what the declaration"),
        ("theorem t : 1 = 1 := by\n  exact nonsense\n  sorry", "rfl", "has an error on line 2"),
        ("theorem t (n : Nat) : n = n + 1 := by sorry", "exact t n", "no proof was found"),
    ],
)
def test_what_lean_does_not_accept_in_place_is_not_written(text, tactic, reason):
    outcome, after = fill(text, [tactic])
    assert (after, statuses(outcome)) == (text, ["open"])
    assert reason in outcome.holes[0].reason


def test_the_search_goes_on_past_a_proof_that_fails_in_place():
    text = "axiom cheat : False\ntheorem t (a : Nat) : a ≤ a + 1 ∧ 0 ≤ a ∧ a = a := ⟨by sorry, sorry, by sorry⟩"
    outcome, after = fill(text, ["exact cheat.elim", "omega -- easy", "omega"])
    assert (statuses(outcome), after.partition(":= ")[2]) == (["proved"] * 3, "⟨by omega, by omega, by omega⟩")


def test_a_proof_that_breaks_a_later_command_is_left_out():
    guard = "/-- info: 'b' depends on axioms: [sorryAx] -/\n#guard_msgs in #print axioms b\n"
    text = "".join(f"theorem {name} : True := by sorry\n" for name in "abc") + guard + "def broken : Nat := nonsense\n"
    outcome, after = fill(text + "theorem d : 1 = 1 ∧ True := ⟨rfl, sorry⟩\n", ["exact b", "trivial"])
    assert [(error.line, error.declaration) for error in outcome.broken] == [(6, "broken")]
    assert statuses(outcome) == ["proved", "open", "rests_on_sorry", "rests_on_sorry"]
    assert ("line 5 has an error" in outcome.holes[1].reason, after.count("by sorry")) == (True, 1)


def test_a_file_that_changes_during_the_search_is_left_alone():
    def edit(_):
        Path("A.lean").write_text("-- mine")

    outcome, after = fill("example : 1 = 1 := sorry", Watched(["rfl"], edit))
    assert (after, statuses(outcome), outcome.written) == ("-- mine", ["open"], [])
    assert "A.lean has changed" in outcome.errors[0]


def test_a_run_resumes_and_outlives_a_tactic_that_takes_lean_down():
    text = "".join(f"theorem t{n} (a : Nat) : a ≤ a + {n} := by\n  have : True := trivial\n  sorry\n" for n in range(4))
    asked = []

    def stop_at_third(request):
        asked.append(request)
        if len(asked) == 3:
            raise KeyboardInterrupt

    generator = Watched(["(guard_target =ₛ a ≤ a + 3; sleep 100000)", "omega"], stop_at_third)
    with pytest.raises(KeyboardInterrupt):
        fill(text, generator, tactic_timeout=5, workers=1)
    with Path("run/searches.jsonl").open("a") as file:
        file.write('{"format_version": 1, "ke')
    outcome, after = fill(text, generator, tactic_timeout=5, workers=1)
    assert [request.text[-1] for request in asked] == list("01223")
    assert (statuses(outcome), after) == (["proved"] * 4, text.replace("sorry", "omega"))
    assert (asked[0].context.declaration, asked[0].context.proof_so_far) == (
        "theorem t0 (a : Nat) : a ≤ a + 0 := by",
        ("have : True := trivial",),
    )


def test_a_project_is_filled_with_its_own_imports_and_options():
    Path("P").mkdir()
    Path("lakefile.toml").write_text('name = "p"\ndefaultTargets = ["P"]\n[[lean_lib]]\nname = "P"\n')
    Path("P.lean").write_text(
        "import P.Basic\ntheorem b : double 2 = 4 := sorry\ntheorem c : double 0 = 0 ∧ True := sorry"
    )
    Path("P/Basic.lean").write_text("def double (n : Nat) := n + n\ntheorem a : double 1 = 2 := sorry\n")
    assert "lake build" in hier_peft.fill("P.lean", tactics=["rfl"], output="run").errors[0]
    toolchain = find_toolchain(".")
    subprocess.run(["lake", "build"], env=toolchain.environment, check=True, capture_output=True)
    outcome = hier_peft.fill(".", tactics=["rfl"], output="run", write=True, workers=2)
    assert (statuses(outcome), outcome.written) == (["proved", "proved", "open"], ["P/Basic.lean", "P.lean"])
    subprocess.run(["lake", "build"], env=toolchain.environment, check=True, capture_output=True)


def test_mistakes_are_named():
    Path("run").mkdir()
    Path("run/found_steps.jsonl").write_text("mine")
    for options, message in (({}, "not written by"), ({"strategy": "whole-proof"}, "for a model that writes")):
        with pytest.raises(HierPeftError, match=message):
            fill("example : True := sorry", ["trivial"], **options)
    for path, message in (("B.lean", "no such file"), ("run", "not a .lean file")):
        with pytest.raises(HierPeftError, match=message):
            hier_peft.fill(path, tactics=["rfl"])
