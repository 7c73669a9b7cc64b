"""Loading in half precision. The GPU is pretended; the weights stay on the CPU, where bf16 rounds in the same way."""

import warnings

import pytest
import torch
from transformers import AttentionInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from hier_peft import load_prover
from hier_peft.proving.tactics.local import LocalGenerator
from tests.tiny import make_model, make_tokenizer


def saved(folder, is_fragile):
    """A model that is saved in bf16. In the fragile one a large constant drowns the residual stream, as in Pythia."""
    model = make_model("gpt_neox", initializer_range=0.02, max_position_embeddings=512)
    with torch.no_grad():
        model.get_output_embeddings().weight *= 30
        model.gpt_neox.layers[0].mlp.dense_4h_to_h.bias += 256 * is_fragile
    model.to(torch.bfloat16).save_pretrained(folder)
    make_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture
def load_on_gpu(monkeypatch, capsys):
    def load(folder, **options):
        with monkeypatch.context() as patch, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            patch.setattr(torch.cuda, "is_available", lambda: True)
            model = load_prover(folder, device_map="cpu", **options).model
        return model.dtype, capsys.readouterr().err + " ".join(str(warning.message) for warning in caught)

    return load


def test_a_default_that_harms_the_model_is_changed(tmp_path, load_on_gpu):
    dtype, said = load_on_gpu(saved(tmp_path, is_fragile=True))
    assert dtype == torch.float32
    assert "Changed dtype: bfloat16 → float32 (the loss on a few examples is" in said


def test_a_sound_model_stays_in_half_precision(tmp_path, load_on_gpu):
    dtype, said = load_on_gpu(saved(tmp_path, is_fragile=False))
    assert (dtype, "float32" in said) == (torch.bfloat16, False)


def test_the_users_choice_stays_and_draws_a_warning_with_both_figures(tmp_path, recwarn):
    generator = LocalGenerator.load(saved(tmp_path, is_fragile=True), "llmstep", dtype="bfloat16")
    assert generator.model.dtype == torch.bfloat16
    assert [warning for warning in recwarn if " in bfloat16 and " in str(warning.message)]


def test_without_room_the_check_is_left_out_and_that_is_said(tmp_path, load_on_gpu, monkeypatch):
    monkeypatch.setattr("hier_peft.models.precision.has_room_for_float32", lambda *_: False)
    dtype, said = load_on_gpu(saved(tmp_path, is_fragile=True))
    assert (dtype, "no room to compare" in said) == (torch.bfloat16, True)


def test_weights_that_are_to_be_trained_are_in_float32(tmp_path, load_on_gpu):
    assert load_on_gpu(saved(tmp_path, is_fragile=False), trainable=True)[0] == torch.float32
    assert "lose small updates" in load_on_gpu(tmp_path, trainable=True, dtype="bfloat16")[1]


def test_the_float32_copy_does_without_flash_attention(tmp_path, load_on_gpu, monkeypatch):
    """FlashAttention needs a GPU. What stands in for it refuses float32, as it does."""

    def half_only(module, query, *arguments, **keywords):
        assert query.dtype != torch.float32
        return sdpa_attention_forward(module, query, *arguments, **keywords)

    monkeypatch.setitem(AttentionInterface._global_mapping, "flash_attention_2", half_only)
    monkeypatch.setattr(
        PreTrainedModel, "_check_and_adjust_attn_implementation", lambda _, name, *a, **k: name or "sdpa"
    )
    folder = saved(tmp_path, is_fragile=False)
    assert load_on_gpu(folder, attn_implementation="flash_attention_2")[0] == torch.bfloat16
