"""The benchmark of holes finds a theorem's tactics however it is laid out."""

import random

import pytest

from benchmarks.holes import cuts_in

PROOF = "intro h\n  exact h"


@pytest.mark.parametrize(
    "opening",
    [
        "theorem t (p : Prop) : p → p := by\n  ",
        "theorem t (p : Prop) :\n  p → p\n:= by\n  ",
        "theorem t\n(p : Prop)\n: p → p :=\nby\n  ",
        "/-- A `:=`. -/\n@[simp]\nprivate nonrec theorem t : let p := True; p → p := by\n  ",
        "namespace A\n theorem t (p : Prop := True) : p → p := by\n  ",
    ],
)
def test_the_whole_proof_is_cut_and_no_more(opening):
    text = f"{opening}{PROOF}\n\n@[simp] def after := 1\ntheorem term : True :=\n  have : True := by trivial\n  this\n"
    assert [text[start:stop] for (start, stop), _ in cuts_in(text, random.Random(0))] == [PROOF]
