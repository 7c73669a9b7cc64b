"""A model to search with, whether or not it was trained with this package."""

from pathlib import Path
from typing import Any

import torch
from peft import PeftConfig, PeftModel
from transformers import AutoModelForCausalLM
from transformers.utils import cached_file

from hier_peft.config import CONFIG_NAME
from hier_peft.data.prompts import PROMPT_FORMATS, PromptFormat, get_prompt_format
from hier_peft.data.tokenizer import load_tokenizer
from hier_peft.errors import HierPeftError
from hier_peft.training.loading import load_prover


def load_for_search(name: str, prompt_format: str | None, **options: Any) -> tuple[Any, Any, PromptFormat]:
    """The model, its tokenizer and its prompt format."""
    if not any(_has(name, file) for file in ("config.json", "adapter_config.json")):
        raise HierPeftError(f"{name} is not a model or an adapter: it has no config.json or adapter_config.json.")
    if _has(name, CONFIG_NAME):
        prover = load_prover(name, prompt_format=prompt_format, **options)
        if prover.prompt_format is not None:
            return prover.model, prover.tokenizer, prover.prompt_format
    if prompt_format is None:
        raise HierPeftError(
            f"{name} was saved without its prompt format. Name the one that it was trained on with --prompt-format "
            f"(prompt_format= in Python): {', '.join(PROMPT_FORMATS)}, or a template."
        )
    model, tokenizer = _load_plain(name, **options)
    return model.eval(), tokenizer, get_prompt_format(prompt_format, tokenizer)


def _load_plain(name: str, base_model: str | None = None, trust_remote_code: bool = False, **options: Any) -> Any:
    is_adapter = _has(name, "adapter_config.json")
    source = str(base_model or PeftConfig.from_pretrained(name).base_model_name_or_path) if is_adapter else name
    tokenizer = load_tokenizer(name if _has(name, "tokenizer_config.json") else source, trust_remote_code)
    defaults = {"device_map": "auto", "dtype": "auto"} if torch.cuda.is_available() else {"dtype": torch.float32}
    try:
        model = AutoModelForCausalLM.from_pretrained(source, trust_remote_code=trust_remote_code, **defaults | options)
    except (OSError, ValueError) as error:
        raise HierPeftError(f"{source} cannot be loaded: {error}") from error
    return PeftModel.from_pretrained(model, name) if is_adapter else model, tokenizer


def _has(name: str, file: str) -> bool:
    if Path(name).is_dir():
        return Path(name, file).is_file()
    try:
        return cached_file(name, file, _raise_exceptions_for_missing_entries=False) is not None
    except (OSError, ValueError) as error:
        raise HierPeftError(f"{name} is neither a folder nor a model on the hub: {error}") from error
