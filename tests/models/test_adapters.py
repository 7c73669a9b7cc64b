"""The adapter that is loaded or merged is the one that was trained."""

import itertools
import json
import random

import pytest
import torch
from peft import (
    AdaptionPromptConfig,
    AutoPeftModelForCausalLM,
    LoraConfig,
    PeftModel,
    PolyConfig,
    PromptTuningConfig,
    get_peft_model,
)
from transformers import AutoModelForCausalLM

from hier_peft import HierPeftError, add_hierarchy_loss, load_prover, merge_adapter
from hier_peft.cli import main
from tests.regularizer.setups import ROWS, make_trainer
from tests.tiny import VOCABULARY, make_model, make_tokenizer

ON_EMBEDDINGS = {
    "none": {},
    "input": {"target_modules": ["q_proj", "embed_tokens"]},
    "output": {"target_modules": ["k_proj", "lm_head"]},
    "both": {"target_modules": ["q_proj", "embed_tokens", "lm_head"]},
    "whole": {"modules_to_save": ["embed_tokens", "lm_head"]},
    "some rows": {"trainable_token_indices": [5, VOCABULARY - 1]},
}
DRAWS = list(enumerate(itertools.product(ON_EMBEDDINGS, (False, True), (False, True))))


def train(folder, seed, on_embeddings, is_tied, adds_tokens):
    """What the arguments leave open is drawn: DoRA, the rank, spare rows in the base, and padding of the new size."""
    rng, tokenizer = random.Random(seed), make_tokenizer()
    spare_rows, multiple = rng.choice([(0, None), (0, None), (12, None), (0, 16)])
    # A padding token's row is zero, which DoRA cannot scale.
    base = make_model(tie_word_embeddings=is_tied, vocab_size=VOCABULARY + spare_rows, pad_token_id=None)
    base.save_pretrained(folder / "base")
    model = AutoModelForCausalLM.from_pretrained(folder / "base")
    new = []
    if adds_tokens:
        tokenizer.add_tokens(["<state>", "<tactic>"])
        model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=multiple)
        new = [VOCABULARY, VOCABULARY + 1]
    options = {"target_modules": "all-linear", "use_dora": rng.random() < 0.5, "r": rng.choice([2, 8])}
    model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", **options | ON_EMBEDDINGS[on_embeddings]))
    rows = [{"input_ids": [*new, 5, *row["input_ids"]], "labels": [*new, 5, *row["labels"]]} for row in ROWS[:4]]
    arguments = {"optim": "adamw_torch", "learning_rate": 1e-2, "max_steps": 3}
    trainer = make_trainer(folder / "adapter", model, rows, {"processing_class": tokenizer}, **arguments)
    add_hierarchy_loss(trainer, prompt_format="llmstep")
    trainer.train()
    trainer.save_model()
    return model, torch.tensor([rows[0]["input_ids"]]), adds_tokens and bool(spare_rows or multiple)


@pytest.mark.parametrize(("seed", "choices"), DRAWS, ids=str)
def test_trained_loaded_stock_and_merged_models_give_the_same_logits(tmp_path, seed, choices):
    trained, ids, has_odd_size = train(tmp_path, seed, *choices)
    adapter = tmp_path / "adapter"
    if has_odd_size:  # PEFT's one-line loader only grows the embeddings to the tokenizer's size.
        base = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
        base.resize_token_embeddings(trained.config.vocab_size)
        stock = PeftModel.from_pretrained(base, adapter)
    else:
        stock = AutoPeftModelForCausalLM.from_pretrained(adapter)
    merged = AutoModelForCausalLM.from_pretrained(merge_adapter(adapter, tmp_path / "merged"))
    with torch.no_grad():
        expected = trained.eval()(ids).logits
        with trained.disable_adapter():
            assert not torch.allclose(trained(ids).logits, expected, atol=1e-2)
        for model in (load_prover(adapter).model, stock, merged):
            torch.testing.assert_close(model(ids).logits, expected, atol=1e-4, rtol=0)
    if choices[0] == "none":
        assert merged.config.tie_word_embeddings == choices[1]


@pytest.mark.filterwarnings("ignore::peft.PeftWarning")
@pytest.mark.parametrize(
    "config",
    [
        LoraConfig(target_modules=["q_proj"], lora_bias=True),
        LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"], alora_invocation_tokens=[1, 2]),
        AdaptionPromptConfig(task_type="CAUSAL_LM", adapter_len=2, adapter_layers=1),
        PolyConfig(target_modules=["q_proj"]),
        PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
    ],
    ids=["a bias", "activated", "adaption prompt", "poly", "prompt"],
)
def test_an_adapter_that_cannot_be_merged_gets_one_line(tmp_path, config):
    make_model().save_pretrained(tmp_path / "base")
    make_tokenizer().save_pretrained(tmp_path / "base")
    base = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    get_peft_model(base, config).save_pretrained(tmp_path / "adapter")
    with pytest.raises(HierPeftError, match=r"cannot be merged(\.|: \w)") as raised:
        merge_adapter(tmp_path / "adapter", tmp_path / "merged")
    assert "\n" not in str(raised.value)
    assert not (tmp_path / "merged").exists()


def test_the_merge_command(tmp_path, capsys):
    trained, ids, _ = train(tmp_path, 0, "output", is_tied=True, adds_tokens=True)
    (tmp_path / "base").rename(tmp_path / "moved")
    arguments = ["merge", str(tmp_path / "adapter"), str(tmp_path / "merged")]
    for more, status in (([], 2), (["--base-model", str(tmp_path / "moved")], 0)):
        with pytest.raises(SystemExit) as stop:
            main([*arguments, *more])
        assert stop.value.code == status
    assert "--base-model" in capsys.readouterr().err
    prover = load_prover(tmp_path / "merged")
    torch.testing.assert_close(prover.model(ids).logits, trained.eval()(ids).logits, atol=1e-4, rtol=0)
    assert not json.loads((tmp_path / "merged" / "config.json").read_text())["tie_word_embeddings"]
