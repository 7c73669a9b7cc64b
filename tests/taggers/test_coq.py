import os
import re
import shutil
import subprocess

import pytest

from hier_peft import Level, inspect_data
from tests.taggers import toy_tokenizers
from tests.taggers.labelled import assert_tagged, character_levels

RULE = "=" * 28
GOAL = f"§tA, B : Type\n  §ix, y := 1 : nat\n  H : forall T : Type,\n      x = y\n  §g{RULE}\n  x = y"


@pytest.mark.parametrize(
    "labelled",
    [
        f"§x1 goal\n  \n  {GOAL}",
        f"§x2 focused subgoals (shelved: 1)\n  \n  {GOAL}\n\nsubgoal 2 (ID 7) is:\n _ : P\n ---∗\n y : T",
        f"§x[GOAL]{GOAL}[PROOFSTEP]assert (H : x = y).\n\nH : Type",
        f"§x[GOAL]1 goal\n\n  {GOAL}[PROOFSTEP]auto.<|endoftext|>" * 2,
        f"§x/- inside [STATE]...[/STATE]\nand [TAC]...[/TAC]\n-/\n[STATE]\n{GOAL}\n[/STATE]\n[TAC]\nrewrite -/f.",
        f"§xGoal: prove it.\n\n  {GOAL}\nTactic: auto.",
        f"§x1 goal\n\n  {GOAL}\n1 goal\n\n  {GOAL}",
        f"§x1 goal\r\n\r\n  {GOAL}".replace("\n  H", "\r\n  H"),
        f"§x1 goal\n  \n  §g{RULE}\n  forall n : nat,\n  n = n",
        f"§x1 goal\n\n  §in : nat\n  §g{RULE}\n  _ : P\n  -----∗\n  ⊢ Q",
        "§x2 goals\n§tA : Set\n§ia : A\n§g______________(1/2)\na = a\n______________(2/2)\nTrue",
        "§tA : Set\n§ia : A\n§g⊢ a = a",
        "§x1 goal\n\n  §tA : Type\n  §iH : forall a,",
        "§xNo more goals.",
        "§x[GOAL]§ik : nat, §tElem : Type, §ixs : list Elem, H : length xs = k §g|- rev xs = xs[PROOFSTEP]auto.",
        "§in, m : nat, H : forall a b : nat, exists c : nat, f (a, b : T) = c, §tT := nat : Set §g⊢ forall U : Type, U",
        "§tA : Set; §il := a :: nil : list A §g|- True; §ih : A |-> B §g|- False",
    ],
)
@pytest.mark.parametrize("name", ["coq", "rocq"])
def test_goals(labelled, name):
    assert_tagged(labelled, name)


@pytest.mark.parametrize(
    "entry",
    [
        "§tF : nat → Type@{u}",
        "§tT := nat : Set",
        "§iP : Prop",
        "§iT : eqType",
        "§if : Type -> nat",
        "§iS := Set : Kind",
        "§iH : P (nat -> Type)",
        "§ilong_name\n    : nat",
    ],
)
def test_locals(entry):
    assert_tagged(f"§x1 goal\n\n  {entry}\n  §g{RULE}\n  True", "coq")


SCRIPT = """
Set Printing Width 40.
Goal forall (A : Type) (n m : nat) (F : nat -> Set),
  (forall a b : nat, a + b + n + a + b = m + b + a) -> n = m /\\ m = n.
intros A n m F H. pose (T := nat). split.
Show 2.
Set Printing Goal Names. refine ?[base]. Unset Printing Goal Names.
all: shelve.
"""
LOCALS = (
    "§tA : Type\n  §in, m : nat\n  §tF : nat -> Set\n  §iH : forall a b : nat,\n      a + b + n + a + b = m + b + a\n"
    f"  §tT := nat : Set\n  §g{RULE}\n"
)
PRINTED = [
    f"§x2 goals\n  \n  {LOCALS}  n = m\n\ngoal 2 is:\n m = n",
    f"§xgoal 2 is:\n  \n  {LOCALS}  m = n",
    f"§x2 goals, goal 1 §c(?base)\n  \n  {LOCALS}  n = m\n\ngoal 2 §c(?Goal)§g is:\n m = n",
    "§xAll the remaining goals are on the shelf.\n\n2 goals\n\n§ggoal 1 is:\n n = m\ngoal 2 is:\n m = n",
]


@pytest.mark.parametrize("labelled", PRINTED)
def test_headers_and_names(labelled):
    assert_tagged(labelled, "coq")


def coqtop(script):
    if not shutil.which("coqtop"):
        assert os.environ.get("CI") != "true", "CI must install coq"
        pytest.skip("coqtop is not installed (Debian's package is coq)")
    return subprocess.run(["coqtop", "-q"], input=script, capture_output=True, text=True, timeout=120).stdout


@pytest.mark.coq
def test_those_goals_are_what_coqtop_prints():
    output = coqtop(SCRIPT)
    for labelled in PRINTED:
        assert re.sub("§.", "", labelled) in output


@pytest.mark.coq
def test_the_printing_that_our_advice_names_gives_the_loss_something_to_act_on():
    start = "Goal forall n : nat, n + 0 = n. induction n."

    def inspected(commands):
        state = coqtop(f"{start} {commands}").removeprefix(coqtop(start).rstrip())
        return inspect_data([{"state": state, "tactic": "reflexivity."}], tokenizer=toy_tokenizers.byte_level())

    usual = inspected("Show.")
    assert usual["limited_examples"] == 0
    assert "Lean" not in usual["verdict"]
    assert inspected(re.search("`(Show.*?)`", usual["verdict"])[1])["limited_examples"] == 1


def test_every_iris_goal(shared_data):
    goals = 0
    for path in sorted((shared_data / "coq").glob("*.ref")):
        text = path.read_text()
        in_file = character_levels(text, "coq")
        for goal in re.finditer(
            rf"^(\d goals?\n  \n)((?:  .*\n)*?)(  {RULE}\n(?:(?: .*|goal \d is:|)\n)*)", text, re.M
        ):
            goals += 1
            alone = [None] * goal.start() + character_levels(goal[0], "coq")
            assert set(alone[goal.start() : goal.end(1)]) == {Level.CONTEXT}
            for levels in (alone, in_file):
                assert set(levels[goal.start(3) + 2 : goal.end()]) == {Level.GOAL}
                for entry in re.compile(r"\S.*(\n   .*)*").finditer(text, *goal.span(2)):
                    expected = Level.TYPE if entry[0].endswith((" Type", " Set")) else Level.INSTANCE
                    assert set(levels[entry.start() : entry.end()]) == {expected}, entry[0]
        goals -= text.count(RULE)
    assert goals == 0, "a goal was not checked"
