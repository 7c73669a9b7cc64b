import json

import pytest

from hier_peft import Level
from tests.taggers.labelled import assert_tagged, character_levels


@pytest.mark.parametrize(
    "labelled",
    [
        "§xproof (prove)\n§iusing this:\n  x \\<in> A\n\n§ggoal (2 subgoals):\n 1. ⋀x. P x\n 2. f\nthis::nat",
        '§xproof (state)\n§ithis:\n  P\n\n§ggoal (1 subgoal):\n 1. Q\nhave this: "R"',
        "§xproof (state)\n§ithis:\n  P\n\n§ggoal:\nNo subgoals!",
        "§xproof (prove)\n§ggoal (1 subgoal):\n 1. P x\nvariables:\n  P :: 'a ⇒ bool",
        "§x[GOAL]proof (chain)\n§ipicking this:\n  P§g[PROOFSTEP]show ?thesis",
        "§xproof (prove) §iusing this: P §ggoal (1 subgoal): 1. Q",
        "§xProve this: the goal: below.\nproof (prove): depth 1\n§ggoal (theorem (t), 1 subgoal):\n 1. P",
        "§ithis:\n  P\n\n§ggoal (1 subgoal):\n 1. Q\n\nproof (chain)\n§ipicking this:\n  P",
        "§x[GOAL]proof (prove)\n§ggoal (1 subgoal):\n 1. \\<s> = t[PROOFSTEP]by simp</s>" * 2,
    ],
)
def test_states(labelled):
    assert_tagged(labelled, "isabelle")


def test_every_state_of_the_archive(shared_data):
    rows = [json.loads(line) for line in (shared_data / "isabelle/states.jsonl").read_text().splitlines()]
    assert len(rows) == 372
    for row in rows:
        mode, _, rest = row["state"].partition("\n")
        facts, heading, subgoals = ("\n" + rest).partition("\ngoal")
        expected = [Level.CONTEXT] * len(f"[GOAL]{mode}\n") + [Level.INSTANCE] * (len(facts) - (not heading))
        expected += [Level.GOAL] * len(f"{heading[1:]}{subgoals}[PROOFSTEP]{row['step']}")
        assert character_levels(f"[GOAL]{row['state']}[PROOFSTEP]{row['step']}", "isabelle") == expected, row
