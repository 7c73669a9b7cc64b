"""Build a tiny, randomly initialised model of any causal-LM type that transformers has."""

import contextlib

import torch
from transformers import CONFIG_MAPPING, AutoModelForCausalLM, PreTrainedConfig

LAYERS = 4
MAX_PARAMETERS = 40_000_000

# Each value, and the names under which configurations keep such a thing.
SIZES = {
    64: "hidden_size d_model n_embd emb_dim word_embed_proj_dim embedding_size input_embedding_size "
    "output_embedding_size lru_width attention_hidden_size",
    48: "intermediate_size ffn_dim n_inner d_inner dff dim_ff d_ff decoder_ffn_dim encoder_ffn_dim ffn_hidden_size "
    "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size intermediate_size_mlp "
    "expert_ffn_hidden_size dense_intermediate_size moe_shared_expert_intermediate_size feed_forward_size "
    "prefix_dense_intermediate_size share_expert_dim mlp_intermediate_size expert_intermediate_size",
    LAYERS: "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers num_decoder_layers "
    # As many heads and experts as layers.
    "num_attention_heads n_head n_heads num_heads attention_heads decoder_attention_heads encoder_attention_heads "
    "num_decoder_attention_heads num_encoder_attention_heads num_local_experts num_experts n_routed_experts "
    "moe_num_experts linear_num_value_heads swa_num_attention_heads linear_num_heads",
    16: "head_dim d_head dim_head kv_channels v_head_dim q_lora_rank kv_lora_rank linear_key_head_dim "
    "linear_value_head_dim mamba_d_state state_size ssm_state_size hidden_size_per_layer_input global_head_dim "
    "swa_head_dim index_head_dim o_lora_rank mamba_chunk_size chunk_size linear_head_dim laurel_rank",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim sliding_window window_size attention_window_size "
    "sliding_window_size attention_chunk_size",
    2: "num_key_value_heads num_kv_heads num_experts_per_tok moe_topk moe_k top_k_experts linear_num_key_heads "
    "index_n_heads swa_num_key_value_heads o_groups zero_expert_num",
    1: "n_group topk_group first_k_dense_replace n_groups mamba_n_groups",
    0: "num_kv_shared_layers num_nextn_predict_layers",
    400: "vocab_size vocab_size_per_layer_input",
    256: "max_position_embeddings n_positions",
}
SMALL = {name: value for value, names in SIZES.items() for name in names.split()}
MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 16}

# What the rules above cannot guess. These only make a model small; the regularizer knows none of them.
OVERRIDES = {
    "bamba": {**MAMBA, "attn_layer_indices": [1, 2, 3]},
    "bailing_hybrid": {"head_dim": 16, "num_experts_per_token": 2, "num_experts_per_tok": 2},
    "dbrx": {"attn_config": {"rope_theta": 10000.0, "clip_qkv": 8.0}, "ffn_config": {"hidden_size": 64}},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "granitemoehybrid": {**MAMBA, "layer_types": ["linear_attention", "full_attention"] * 4, "num_hidden_layers": 8},
    "kimi_linear": {"num_experts_per_token": 2, "num_experts_per_tok": 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 4, "num_hidden_layers": 8},
    "lfm3": {"layer_types": ["conv", "full_attention"] * 4, "num_hidden_layers": 8},
    "longcat_flash": {"head_dim": 8},
    "mamba2": {"num_heads": 8},
    "nemotron_h": {"layers_block_type": ["linear_attention", "full_attention", "mlp"] * 3},
    "recurrent_gemma": {"num_hidden_layers": 9},
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "attention_hidden_size": 128,
        "attention_head_dim": 32,
        "layers_block_type": ["linear_attention", "hybrid"] * 4,
        "num_hidden_layers": 8,
    },
    "zamba2": {
        "attention_hidden_size": 128,
        "attention_head_dim": 32,
        "layers_block_type": ["linear_attention", "hybrid"] * 4,
        "num_hidden_layers": 8,
    },
    "zaya": {"num_experts_per_tok": 1},
    "falcon_h1": {**MAMBA, "mamba_d_ssm": 128},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_hidden_layers": 8},
    "xlm": {"causal": True},
}


def tiny_model(model_type, **options):
    config = tiny_config(CONFIG_MAPPING[model_type](), OVERRIDES.get(model_type, {}))
    with torch.device("meta"):
        size = sum(parameter.numel() for parameter in AutoModelForCausalLM.from_config(config).parameters())
    if size > MAX_PARAMETERS:
        raise ValueError(f"still {size:,} parameters")
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32, **options).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            # Attention near a uniform average, or a gate at zero, would hide mistakes.
            parameter.add_(torch.randn_like(parameter) * 0.05)
    return model


def tiny_config(default, overrides):
    settings = default.to_dict()
    depth = getattr(default, "num_hidden_layers", None)
    changes = {}
    for name, value in settings.items():
        if name in default.sub_configs and isinstance(getattr(default, name), PreTrainedConfig):
            changes[name] = tiny_config(getattr(default, name), overrides.get(name, {})).to_dict()
        elif name in SMALL and type(value) is int:
            changes[name] = SMALL[name] if value else value
        elif name in ("num_key_value_heads", "head_dim") and value is None:
            changes[name] = SMALL[name]
        elif name.endswith(("token_id", "token_index")) and isinstance(value, int | list):
            changes[name] = 0 if name.startswith(("pad", "bos", "eos", "decoder")) else 1
        elif name == "is_decoder":
            changes[name] = True
        elif isinstance(value, list) and len(value) == depth:
            changes[name] = _shortened(name, value)
    if "qk_rope_head_dim" in settings:
        changes["num_key_value_heads"] = SMALL["num_attention_heads"]
        changes.pop("head_dim", None)
    if "linear_attention" in changes.get("layer_types", ()):
        changes = {name: 2 * value if isinstance(value, list) else value for name, value in changes.items()}
        changes["num_hidden_layers"] = 2 * LAYERS
    changes |= {name: value for name, value in overrides.items() if name not in default.sub_configs}
    config = type(default)(**changes)
    with contextlib.suppress(AttributeError):
        config.use_cache = False
    return config


def _shortened(name, per_layer):
    """Every kind of layer stays, in turn."""
    kinds = [kind for index, kind in enumerate(per_layer) if kind not in per_layer[:index]]
    return [SMALL.get(name, kind) for kind in (kinds * LAYERS)[:LAYERS]]
