import pickle
import random

import numpy
import pytest
from transformers import ByT5Tokenizer

from hier_peft import token_levels
from hier_peft.taggers.tokens import TokenTagger, has_limited_pair
from tests.taggers import toy_tokenizers
from tests.taggers.labelled import character_levels

TEXT = "[GOAL]case inl\n𝕜 : Type u_1\ninst✝ : Field 𝕜\nα : Type\nh :\n  n < m\n⊢ p\n\nn m : Nat\n⊢ q[PROOFSTEP]simp [h]"


def levels_by_offsets(text, tokenizer):
    """The reference: the tokenizer's own account of which characters each token came from."""
    by_character = character_levels(text)
    encoding = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    levels = []
    for start, end in encoding["offset_mapping"]:
        visible = end - len(text[start:end].lstrip())
        levels.append(by_character[visible if visible < end else max(start - 1, 0)])
    return encoding["input_ids"], levels


@pytest.mark.parametrize("family", ["byte_level", "sentencepiece"])
def test_levels_agree_with_the_tokenizers_offsets(family):
    tokenizer = getattr(toy_tokenizers, family)()
    ids, expected = levels_by_offsets((TEXT + tokenizer.eos_token) * 2, tokenizer)
    assert set(expected) == {0, 1, 2, 3, 4}
    assert token_levels(ids, tokenizer) == expected
    assert token_levels(numpy.array(ids), tokenizer) == expected


def test_a_slow_tokenizer_of_bytes():
    tokenizer = ByT5Tokenizer()
    expected = [
        level for level, character in zip(character_levels(TEXT), TEXT, strict=True) for _ in character.encode()
    ]
    assert token_levels(tokenizer.encode(TEXT), tokenizer) == [*expected, 4]


def test_wordpiece_gives_a_state_on_one_line():
    tokenizer = toy_tokenizers.wordpiece()
    parts = [("case inl", 1), ("n m : Nat", 3), ("α : Type u_1", 2), ("⊢ n < m", 4)]
    ids = tokenizer.encode("\n".join(text for text, _ in parts))
    assert token_levels(ids, tokenizer) == [level for text, level in parts for _ in tokenizer.encode(text)]


def test_ids_that_do_not_encode_to_themselves():
    tokenizer = toy_tokenizers.byte_level()
    by_character = [tokenizer.encode(character) for character in TEXT]
    ids = [token for tokens in by_character for token in tokens]
    assert ids != tokenizer.encode(TEXT)
    expected = [level for level, tokens in zip(character_levels(TEXT), by_character, strict=True) for _ in tokens]
    assert token_levels(ids, tokenizer) == expected


def test_added_tokens_even_if_added_later():
    tokenizer = toy_tokenizers.new_byte_level()
    tagger = TokenTagger(tokenizer)
    tagger([len(tokenizer), len(tokenizer) + 1])
    tokenizer.add_tokens(["⊢", "inst✝", "\nα"])
    tokenizer.add_special_tokens({"additional_special_tokens": ["[GOAL]", "[PROOFSTEP]"]})
    ids, expected = levels_by_offsets(TEXT, tokenizer)
    assert tagger(ids) == expected


@pytest.mark.parametrize("unknown", [10**6, 2**40, -100])
@pytest.mark.parametrize("tokenizer", [toy_tokenizers.byte_level(), ByT5Tokenizer()], ids=["fast", "slow"])
def test_an_unknown_id_takes_the_level_before_it(tokenizer, unknown):
    local, goal = (tokenizer.encode(text, add_special_tokens=False) for text in ("n : ℕ\n", "⊢ p"))
    assert token_levels([*local, unknown, *goal], tokenizer) == [3] * (len(local) + 1) + [4] * len(goal)


def test_white_space_takes_the_level_before_it_wherever_a_tagger_starts_its_spans():
    class StartsAtSpaces:
        def tag(self, text):
            return [(0, 1, 1), (1, 2, 2), (2, 5, 4)]

    tokenizer = ByT5Tokenizer()
    assert token_levels(tokenizer.encode("a   b")[:-1], tokenizer, StartsAtSpaces()) == [1, 1, 1, 1, 4]


@pytest.mark.parametrize("family", ["byte_level", "sentencepiece", "wordpiece"])
def test_any_ids_get_one_level_each(family):
    tokenizer, generator = getattr(toy_tokenizers, family)(), random.Random(0)
    ids = tokenizer.encode(TEXT)
    rows = [ids[start:] for start in range(len(ids) + 1)] + [ids[:end] for end in range(len(ids))]
    for row in rows + [generator.choices(range(len(tokenizer) + 9), k=50) for _ in range(100)]:
        levels = token_levels(row, tokenizer)
        assert len(levels) == len(row)
        assert all(type(level) is int and 0 <= level <= 4 for level in levels)


def test_it_can_be_sent_to_a_data_loaders_worker():
    tagger = TokenTagger(toy_tokenizers.byte_level())
    ids = tagger.tokenizer.encode(TEXT)
    assert pickle.loads(pickle.dumps(tagger))(ids) == tagger(ids)


@pytest.mark.parametrize(
    ("levels", "expected"),
    [([], False), ([0, 2, 2, 4], False), ([-1, 0, 4, -1], False), ([3, 2], True), ([0, 4, -1, 1, 4], True)],
)
def test_has_limited_pair(levels, expected):
    assert has_limited_pair(levels) is expected
