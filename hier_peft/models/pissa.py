"""Fast PiSSA moves a random part of the base's weights into the adapter, so loading it would move another part.

Saved as the difference from where it began, it is a plain LoRA of twice the rank, on the base as that was published.
"""

import json
import math
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from peft import get_peft_model_state_dict
from safetensors.torch import load_file, save

from hier_peft.common.files import write_whole
from hier_peft.models.adapter_folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS

_AXIS_AND_SIGN = {
    "lora_A.weight": (0, 1),
    "lora_B.weight": (1, -1),
    "lora_embedding_A": (0, 1),
    "lora_embedding_B": (1, -1),
}
_starts: "WeakKeyDictionary[Any, dict[str, torch.Tensor]]" = WeakKeyDictionary()


def changes_base_unrepeatably(initialization: object) -> bool:
    """For a `LoraConfig`'s `init_lora_weights`."""
    return str(initialization).startswith(("pissa_niter", "corda", "lora_ga"))


def remember_start(model: Any) -> None:
    """Call it before training. An adapter that has been trained already no longer shows where it began."""
    config = getattr(model, "active_peft_config", None)
    if not str(getattr(config, "init_lora_weights", "")).startswith("pissa_niter") or model in _starts:
        return
    weights = get_peft_model_state_dict(model, adapter_name=model.active_adapter, save_embedding_layers=False)
    start = {
        key: value.detach().to("cpu", copy=True) for key, value in weights.items() if key.endswith((*_AXIS_AND_SIGN,))
    }
    if all(_is_untrained(start[key], start[key.replace("lora_A", "lora_B")]) for key in start if "lora_A" in key):
        _starts[model] = start


def _is_untrained(down: torch.Tensor, up: torch.Tensor) -> bool:
    """PiSSA gives each of the two matrices the square roots of the singular values."""
    # Where PEFT has rounded them to the base's half precision, they agree only that far.
    is_rounded = any(torch.equal(down, down.to(half).to(down.dtype)) for half in (torch.bfloat16, torch.float16))
    first, second = down.float() @ down.float().T, up.float().T @ up.float()
    return bool((first - second).norm() <= (1e-2 if is_rounded else 1e-4) * first.norm())


def save_as_plain_lora(folder: Path, model: Any) -> None:
    """Rewrite what PEFT has saved of the model's adapter in `folder`, if that needs it."""
    if model not in _starts or not (folder / ADAPTER_WEIGHTS).is_file():
        return
    config = json.loads((folder / ADAPTER_CONFIG).read_bytes())
    if not changes_base_unrepeatably(config["init_lora_weights"]):
        return
    weights = load_file(folder / ADAPTER_WEIGHTS)
    for key, start in _starts[model].items():
        axis, sign = next(found for ending, found in _AXIS_AND_SIGN.items() if key.endswith(ending))
        weights[key] = torch.cat([weights[key].to(start.dtype), sign * start], axis)
    growth = math.sqrt(2) if config.get("use_rslora") else 2
    config |= {
        "init_lora_weights": True,
        "r": 2 * config["r"],
        "lora_alpha": growth * config["lora_alpha"],
        "rank_pattern": {layer: 2 * rank for layer, rank in config["rank_pattern"].items()},
        "alpha_pattern": {layer: growth * alpha for layer, alpha in config["alpha_pattern"].items()},
    }
    write_whole(folder / ADAPTER_WEIGHTS, save(weights, {"format": "pt"}))
    write_whole(folder / ADAPTER_CONFIG, json.dumps(config, indent=2))
