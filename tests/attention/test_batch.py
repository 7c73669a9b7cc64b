from types import SimpleNamespace

import pytest
import torch

from hier_peft import HierPeftError
from hier_peft.attention.batch import find_examples, find_levels

PAD_IS_END = SimpleNamespace(pad_token_id=0, eos_token_id=0)
OWN_PAD = SimpleNamespace(pad_token_id=0, eos_token_id=9)


def examples(tokenizer, **batch):
    found = find_examples({key: torch.tensor(value) for key, value in batch.items()}, tokenizer)
    return [(row, positions.tolist()) for row, positions in found]


def test_the_mask_and_not_the_pad_token_says_what_is_padding():
    found = examples(PAD_IS_END, input_ids=[[5, 6, 0, 0], [0, 0, 5, 0]], attention_mask=[[1, 1, 1, 0], [0, 0, 1, 1]])
    assert found == [(0, [0, 1, 2]), (1, [2, 3])]


@pytest.mark.parametrize("padding_positions", [[0, 1], [0, 0]])
def test_padding_after_packed_examples_is_not_an_example(padding_positions):
    found = examples(PAD_IS_END, input_ids=[[5, 6, 0, 7, 0, 0, 0]], position_ids=[[0, 1, 2, 0, 1, *padding_positions]])
    assert found == [(0, [0, 1, 2]), (0, [3, 4])]


def test_without_a_mask_the_end_token_stays():
    assert examples(PAD_IS_END, input_ids=[[5, 6, 0, 0]]) == [(0, [0, 1, 2])]
    assert examples(OWN_PAD, input_ids=[[5, 9, 0, 0]]) == [(0, [0, 1])]


def test_a_row_of_padding_is_not_an_example():
    assert examples(None, input_ids=[[5], [5]], hierarchy_levels=[[-1], [2]]) == [(1, [0])]


def test_given_levels_win_over_the_tagger():
    batch = {"input_ids": torch.tensor([[5, 6, 7]]), "attention_mask": torch.tensor([[1, 1, 0]])}
    found = find_examples(batch, None)
    assert find_levels(batch, found, lambda ids: [3] * len(ids)).tolist() == [[3, 3, -1]]
    batch["hierarchy_levels"] = torch.tensor([[4, 1, 0]])
    assert find_levels(batch, found, lambda ids: [3] * len(ids)).tolist() == [[4, 1, -1]]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"hierarchy_levels": [[0, -100]]}, "has -100 in row 0 of the batch, at token 1"),
        ({"hierarchy_levels": [[0, 1, 2]]}, r"shape \(1, 3\)"),
        ({"attention_mask": [[[[True, True], [True, True]]]]}, "see later ones"),
    ],
)
def test_bad_batches(extra, message):
    with pytest.raises(HierPeftError, match=message):
        examples(None, input_ids=[[5, 6]], **extra)
