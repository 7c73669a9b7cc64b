import pytest
from transformers import AutoTokenizer, LlamaTokenizer

from hier_peft import HierPeftError
from hier_peft.data import load_tokenizer, prepare_dataset
from tests.data.samples import ROWS, STATE
from tests.taggers import toy_tokenizers


def test_a_byte_level_tokenizer_that_loads_as_llamas_is_loaded_again_as_it_was_saved(tmp_path, monkeypatch):
    original = toy_tokenizers.byte_level()
    original.save_pretrained(tmp_path)
    # Some versions of transformers choose this class for DeepSeek's tokenizers.
    monkeypatch.setattr(AutoTokenizer, "from_pretrained", LlamaTokenizer.from_pretrained)
    assert AutoTokenizer.from_pretrained(tmp_path).encode(STATE) != original.encode(STATE)
    loaded = load_tokenizer(tmp_path)
    assert loaded.encode(STATE) == original.encode(STATE)
    assert loaded.pad_token == "<|endoftext|>"


def test_a_tokenizer_that_loses_text_is_refused(tmp_path):
    toy_tokenizers.wordpiece().save_pretrained(tmp_path)
    with pytest.raises(HierPeftError, match="loses spaces, line breaks or Lean's symbols"):
        load_tokenizer(tmp_path)
    with pytest.raises(HierPeftError, match="loses spaces"):
        prepare_dataset(ROWS, toy_tokenizers.wordpiece())
