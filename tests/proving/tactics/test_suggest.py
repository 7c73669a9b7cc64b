"""`Prover.suggest` asks the model as a search does."""

import pytest
import torch
from peft import PrefixTuningConfig, PromptTuningConfig, get_peft_model

from hier_peft import HierarchyConfig, HierarchyWarning, HierPeftError, Prover
from hier_peft.data import get_prompt_format
from hier_peft.proving.tactics.local import LocalGenerator
from tests.proving.tactics.asking import STATES, ask, that_ends
from tests.tiny import make_model, make_tokenizer

TOKENIZER = make_tokenizer()


def prover_of(model):
    return Prover(model, TOKENIZER, HierarchyConfig(), get_prompt_format("llmstep", TOKENIZER))


def test_it_suggests_what_a_search_would_try_and_leaves_the_model_in_its_mode():
    model = that_ends(make_model(attention_dropout=0.5)).train()
    suggested = prover_of(model).suggest(STATES[0], count=6, max_new_tokens=6)
    assert model.training
    tried = LocalGenerator(model, TOKENIZER, "llmstep").generate(ask(decoding="beam"))
    assert suggested == list(dict.fromkeys(candidate.text for candidate in tried if candidate.text))


def test_a_long_state_is_shortened_and_a_long_statement_refused():
    prover, read = prover_of(make_model(max_position_embeddings=40)), []
    prover.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: read.append(ids[0][0]))
    with pytest.warns(HierarchyWarning, match="shortened"):
        prover.suggest("h : a < b\n" * 50 + "⊢ a ≤ b", max_new_tokens=6)
    assert len(read[0]) <= 40 - 6
    assert "⊢ a ≤ b" in TOKENIZER.decode(read[0])
    with pytest.raises(HierPeftError, match="40 tokens"):
        prover.suggest("theorem t" + " (h : a < b)" * 50 + " : a ≤ b", max_new_tokens=6)


@pytest.mark.parametrize("method", [PromptTuningConfig, PrefixTuningConfig])
def test_virtual_tokens_come_once_before_the_prompt(method):
    prover = prover_of(get_peft_model(make_model(), method(task_type="CAUSAL_LM", num_virtual_tokens=3)))
    prompt, written = prover.prompt_format.prompt_ids(STATES[0]), []
    for _ in range(6):
        written.append(int(prover.model(input_ids=torch.tensor([prompt + written])).logits[0, -1].argmax()))
    assert prover.suggest(STATES[0], 1, 6) == [prover.prompt_format.parse(TOKENIZER.decode(written))]
