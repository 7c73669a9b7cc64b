import pytest
from transformers import ByT5Tokenizer

from hier_peft import HierarchyWarning, HierPeftError
from hier_peft.data import prepare_dataset
from tests.data.samples import ROWS

BYTES = ByT5Tokenizer()


@pytest.mark.parametrize(
    ("max_length", "kept"),
    [
        (60, "a : A\nb :\n  B\n⊢ first\n\n⊢ second"),
        (55, "a : A\nb :\n  B\n⊢ first"),
        (42, "b :\n  B\n⊢ first"),
        (37, "⊢ first"),
        (28, "⊢ fi"),
    ],
)
def test_a_long_state_loses_later_conclusions_then_early_locals_and_never_its_tactic(max_length, kept):
    row = {"state": "a : A\nb :\n  B\n⊢ first\n\n⊢ second\n\n⊢ third", "tactic": "simp"}
    dataset, report = prepare_dataset([row], BYTES, max_length=max_length)
    assert BYTES.decode(dataset[0]["input_ids"]) == f"[GOAL]{kept}[PROOFSTEP]simp</s>"
    assert dataset[0]["length"] <= max_length
    assert report.truncated == 1


@pytest.mark.parametrize(
    "kept",
    [
        "a : A\nb : B\n⊢ first\n\ncase two\nc : C\n⊢ second",
        "a : A\nb : B\n⊢ first\n\ncase two\nc : C",
        "a : A\nb : B\n⊢ first\n\ncase two",
        "b : B\n⊢ first\n\ncase two",
        "⊢ first\n\ncase two",
        "b : B\n⊢ first",
        "⊢ fir",
    ],
)
def test_the_start_of_a_later_goal_outlasts_early_locals_but_not_the_first_conclusion(kept):
    row = {"state": "a : A\nb : B\n⊢ first\n\ncase two\nc : C\n⊢ second\n\ncase three\n⊢ third", "tactic": "simp"}
    text = f"[GOAL]{kept}[PROOFSTEP]simp"
    dataset, _ = prepare_dataset([row], BYTES, max_length=len(text.encode()) + 1)
    assert BYTES.decode(dataset[0]["input_ids"]) == f"{text}</s>"


@pytest.mark.parametrize(
    "row",
    [
        {"state": "⊢ p", "tactic": "x" * 90},
        {"prompt": "x" * 90, "completion": "y"},
        {"full_proof": "lemma l : p := " + "x" * 90},
    ],
)
def test_an_example_that_cannot_be_made_to_fit_is_left_out_aloud(row):
    with pytest.warns(HierarchyWarning, match="left out"):
        dataset, report = prepare_dataset([row, ROWS[1]], BYTES, max_length=50)
    assert (len(dataset), report.examples, report.left_out) == (1, 1, {"too long": 1})
    with pytest.raises(HierPeftError, match="Raise max_length"):
        prepare_dataset([row], BYTES, max_length=50)


def test_a_long_coq_state_keeps_its_first_conclusion():
    row = {
        "state": "2 goals\n\n  H : a +\n      b\n  n : nat\n  ====\n  first\n\ngoal 2 is:\n second",
        "tactic": "auto.",
    }
    ids = prepare_dataset([row], BYTES, max_length=55).dataset[0]["input_ids"]
    assert BYTES.decode(ids) == "[GOAL]n : nat\n  ====\n  first[PROOFSTEP]auto.</s>"
