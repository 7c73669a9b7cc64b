"""LeanTree's rows."""

import pyarrow
import pyarrow.parquet
import pytest

from hier_peft import HierPeftError
from hier_peft.common.user_files.report import Report
from hier_peft.data import read_examples

LOCALS = [
    {"user_name": "p", "type": "Prop"},
    {"user_name": "q", "type": "Prop"},
    {"user_name": "n", "type": "Nat", "value": "1"},
    {"user_name": "h", "type": "p ∧\nq"},
]
PRINTED = "p q : Prop\nn : Nat := 1\nh : p ∧\n  q\n⊢ "


def node(tactic, *goals):
    goals = [{"type": kind, "hypotheses": LOCALS, **({"tag": tag} if tag else {})} for tag, kind in goals]
    return {"id": "a", "state": {"goals": goals}, "tactic": tactic and {"tactic_string": tactic, "children": []}}


def theorem(*nodes, **fields):
    return {"context": [], "by_blocks": [{"tree": {"root_id": "a", "nodes": list(nodes)}}], **fields}


THEOREMS = [
    theorem(node("constructor", ("", "q ∧ p")), node("exact h.2", ("left", "q"), ("right", "p")), name="swap"),
    {"error": "timed out"},
    {"name": "lost", "by_blocks": [{"error": "no tree"}, {"tree": {"error": "no root"}}]},
    theorem(node("exact h.1", ("", "p")), node(None, ("", "q")), node("sorry", ("", "q"))),
]


@pytest.mark.parametrize("is_parquet", [False, True])
def test_each_node_is_a_step_and_what_is_left_out_is_counted(is_parquet, tmp_path):
    source, report = [{"path": "A.lean", "imports": [], "theorems": THEOREMS}], Report()
    if is_parquet:  # There, every key that a record lacks is null.
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(source), source := tmp_path / "trees.parquet")
    assert [(step.theorem, step.text, step.target) for step in read_examples(source, report=report)] == [
        ("swap", f"{PRINTED}q ∧ p", "constructor"),
        ("swap", f"case left\n{PRINTED}q\n\ncase right\n{PRINTED}p", "exact h.2"),
        ("A.lean#4", f"{PRINTED}p", "exact h.1"),
    ]
    assert sorted(report.left_out.values()) == [1, 1, 3]


@pytest.mark.parametrize("odd", ["swap", {"name": "t"}, theorem({"tactic": "simp"}), theorem(node(" ", ("", "p")))])
def test_a_theorem_of_another_shape_is_named_and_costs_no_other(odd):
    rows = [{"theorems": [THEOREMS[0], odd]}]
    with pytest.raises(HierPeftError, match="row 1: theorem 2"):
        list(read_examples(rows))
    assert len(list(read_examples(rows, skip_bad_rows=True))) == 2
