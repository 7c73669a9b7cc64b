"""What `fill` writes is what it checked. Stock `lean` is the judge."""

import os
import random
import re
from pathlib import Path

import pytest

import hier_peft
from hier_peft.lean import find_toolchain
from tests.lean.stock import stock_lean
from tests.proving.filling.test_fill import CASES, fill, in_own_folder, only_holes_differ, statuses  # noqa: F401

pytestmark = pytest.mark.lean


def judged(text, *queries):
    """What stock Lean says of the file's own bytes and then of these queries, without positions."""
    Path("Judged.lean").write_bytes(text.encode() + "".join(f"\n{query}" for query in queries).encode())
    toolchain = find_toolchain()
    status, said = stock_lean(toolchain, Path("Judged.lean"), "-Dlinter.all=false", "-Dlinter.unusedVariables=false")
    assert status == 0, f"{said}\n{text!r}"
    return [line for line in re.sub(r"\S*Judged.lean:\d+:\d+: ", "", said).splitlines() if "`sorry`" not in line]


@pytest.mark.parametrize(
    ("name", "tactics"),
    [
        ("TextAfter", ["omega -- arithmetic"]),
        ("CommentAfter", ["omega -- arithmetic"]),
        ("DoubledReturn", ["omega"]),
        ("OneLine", ["constructor", "omega", "assumption"]),
    ],
)
def test_the_reported_files(name, tactics):
    before = (CASES / f"{name}.lean").read_bytes().decode()
    outcome, after = fill(before, tactics)
    assert statuses(outcome) == ["proved"] * before.count("sorry")
    assert only_holes_differ(before, after)
    queries = [f"#print sig {theorem}" for theorem in re.findall(r"theorem (\w+)", before)]
    assert judged(after, *queries) == judged(before, *queries)
    assert "sorry" not in after


HOLES = [
    "theorem {} (n : Nat) : n < n + 1 := sorry",
    "theorem {} (n : Nat) : n < n + 2 := by sorry",
    "theorem {} (n : Nat) : n < n + 3 := by\n  sorry",
    "theorem {} (p q : Prop) (hp : p) (hq : q) : p ∧ q := by sorry",
    "theorem {} (p q : Prop) (hp : p) (hq : q) : p ∧ q := sorry",
    "theorem {} (𝕜 : Nat) : 𝕜 ≤ 𝕜 ∧ 0 ≤ 𝕜 := ⟨sorry, by sorry⟩",
    "def {} (n : Nat) : Fin (n + 1) := ⟨0, sorry⟩",
]
OTHERS = [
    "theorem {} : 1 + 1 = 2 := rfl",
    'def {} := "sorry -- /-"',
    "def {} : Nat := Id.run do\n  let x := 1\n  pure x",
]
LEADS = ["", "", "@[simp] ", "@[simp]\n", "/-- Said. -/ ", "\nopen Nat in "]
GAPS = [" ", " ", "\n", "\n\n", " -- sorry\n", " /- a\n b -/ ", " /- c\r\n -/\n", " /- d -/ ", "  \n"]
TACTICS = [
    ["omega -- arithmetic", "constructor -- both", "assumption -- at hand"],
    ["skip -- first\nomega", "constructor\n· assumption -- left\n· assumption -- right"],
    ["/- why -/ omega /- so\n there -/", "refine ⟨?_,\n  ?_⟩", "first\n| assumption\n| fail -- never"],
]


@pytest.mark.parametrize("seed", range(6))
def test_holes_among_comments_attributes_commands_and_odd_line_ends(seed):
    rng, names = random.Random(seed), [f"d{number}" for number in range(25)]
    commands = [rng.choice(LEADS) + rng.choice(HOLES + OTHERS).format(name) for name in names]
    # One whose later lines depend on its column starts a line.
    text = "".join("\n" * ("\n  " in command) + command + rng.choice(GAPS) for command in commands)
    before = re.sub("\n", lambda _: rng.choice(["\n", "\r\n"]) if seed % 2 else "\n", text)
    outcome, after = fill(before, TACTICS[seed % len(TACTICS)])

    assert len(outcome.holes) > 10
    assert [hole.reason for hole in outcome.holes if hole.status != "proved"] == []
    # `#print` shows attributes, and a definition's value.
    queries = [f"#print sig {name}" for name in names] + [f"#print {name}" for name in re.findall(r"def (\w+) :", text)]
    assert judged(after, *queries) == judged(before, *queries)
    comments = r"-- sorry|/- [acd]\s|/-- Said|@\[simp\]"
    assert re.findall(comments, after) == re.findall(comments, before)


def test_a_proof_that_would_move_a_later_command_out_of_its_column_is_left_out():
    first = "theorem a (n : Nat) : n < n + 1 := sorry theorem b : True ∧ True := by "
    before = f"{first}constructor\n{' ' * len(first)}all_goals trivial\ntheorem c : 1 < 2 := sorry\n"
    outcome, after = fill(before, ["omega"])
    assert statuses(outcome) == ["open", "proved"]
    assert "line 1 would be read differently" in outcome.holes[0].reason
    assert judged(after) == []


@pytest.mark.parametrize("obstacle", ["read-only", "hard links"])
def test_a_file_that_must_not_be_replaced_is_left_alone(obstacle):
    path, text = Path("A.lean"), "example : 1 = 1 := sorry\n"
    path.write_text(text)
    path.chmod(0o444) if obstacle == "read-only" else os.link(path, "B.lean")
    inode = path.stat().st_ino
    outcome = hier_peft.fill(path, tactics=["rfl"], output="run", write=True)
    assert (path.read_text(), path.stat().st_ino, outcome.written) == (text, inode, [])
    assert obstacle in outcome.errors[0]
    assert "by rfl" in hier_peft.fill(path, tactics=["rfl"], output="run").diff
