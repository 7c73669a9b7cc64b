"""A varied part of the sweep in benchmarks/model_support.py."""

import pytest
import torch
from transformers import CONFIG_MAPPING

from benchmarks.model_support import EXACT, FALLBACK, REFUSED, check
from benchmarks.tiny_models import tiny_model
from hier_peft import FlowLoss, HierPeftError
from tests.tiny import make_model

pytestmark = pytest.mark.filterwarnings("ignore::hier_peft.HierarchyWarning")

VARIED = {
    "gpt2": "learned positions",
    "opt": "a decoder inside the model",
    "falcon": "one key head",
    "mistral": "sliding window",
    "gemma2": "soft-capping",
    "gemma3_text": "alternating windows",
    "gpt_oss": "sinks",
    "deepseek_v3": "unequal head sizes",
    "mixtral": "experts",
    "qwen3": "normalised queries",
    "qwen3_next": "linear attention hybrid",
    "jamba": "Mamba hybrid",
    "lfm2_moe": "convolution hybrid",
    "diffllama": "two calls a layer",
    "doge": "its own interface and dynamic mask",
    "phi3": "fused projections",
    "stablelm": "drops extra arguments",
    "llama4_text": "chunked attention",
}


def sees_later_tokens(model):
    logits = model(torch.tensor([[5, 6, 7, 8], [5, 6, 7, 9]])).logits
    return not torch.allclose(logits[0, :3], logits[1, :3], atol=1e-4)


@pytest.mark.parametrize("model_type", VARIED)
def test_exact(model_type):
    result = check(model_type)
    if result.status == REFUSED and sees_later_tokens(tiny_model(model_type)):
        pytest.skip(f"in this transformers {model_type} is not causal, and is rightly refused")
    assert result.status in EXACT, result


@pytest.mark.parametrize("model_type", ["bloom", "mpt", "gpt_neo", "xglm"])
def test_exact_by_fallback(model_type):
    assert check(model_type).status == FALLBACK


@pytest.mark.parametrize(
    ("model_type", "reason"),
    [
        ("mamba", "MambaForCausalLM has no attention"),
        ("xlnet", "attend to later tokens"),
        ("deepseek_v4", "DeepseekV4Attention attends from"),
        ("dory", "at several depths"),
    ],
)
def test_refused_by_name(model_type, reason):
    if model_type not in CONFIG_MAPPING:
        pytest.skip(f"this transformers has no {model_type}")
    result = check(model_type)
    assert result.status == REFUSED
    assert reason in result.reason


def test_a_hybrid_counts_only_its_attention_layers():
    model = make_model("lfm2", num_hidden_layers=6, layer_types=["conv", "conv", "full_attention"] * 2)
    assert [layer.module.layer_idx for layer in FlowLoss(model, num_layers=2).layers] == [2, 5]
    with pytest.raises(HierPeftError, match="only 2 layers with attention"):
        FlowLoss(model, num_layers=3)
