import pytest
from transformers import ByT5Tokenizer

from hier_peft import HierPeftError
from hier_peft.data import prepare_dataset, split_by_theorem
from tests.data.samples import ROWS

BYTES = ByT5Tokenizer()


def test_a_split_keeps_each_theorem_on_one_side():
    rows = [ROWS[1] | {"theorem": f"t{number % 50}"} for number in range(200)]
    dataset = prepare_dataset(rows, BYTES).dataset
    train, held_out = split_by_theorem(dataset, 0.1, seed=1)
    assert (len(train), len(held_out)) == (180, 20)
    assert not set(train["theorem"]) & set(held_out["theorem"])
    assert set(split_by_theorem(dataset.shuffle(seed=0), 0.1, seed=1)[1]["theorem"]) == set(held_out["theorem"])
    assert set(split_by_theorem(dataset, 0.1, seed=2)[1]["theorem"]) != set(held_out["theorem"])
    assert [len(split_by_theorem(dataset, share, 0)[1]) for share in (0, 1e-6, 0.9999)] == [0, 4, 196]


def test_whole_proofs_with_no_name_are_split_by_their_statement():
    rows = [{"statement": f"example : p{number % 10} := by", "proof": f"t{number}"} for number in range(30)]
    sides = split_by_theorem(prepare_dataset(rows, BYTES).dataset, 0.2, 0)
    train, held_out = ({BYTES.decode(row["input_ids"]).partition("[PROOF")[0] for row in side} for side in sides)
    assert (len(train), len(held_out), train & held_out) == (8, 2, set())


@pytest.mark.parametrize(("share", "message"), [(1, "below 1"), (float("nan"), "below 1"), (0.5, "one theorem")])
def test_an_impossible_split_is_refused(share, message):
    with pytest.raises(HierPeftError, match=message):
        split_by_theorem(prepare_dataset(ROWS[:1] * 2, BYTES).dataset, share, 0)
