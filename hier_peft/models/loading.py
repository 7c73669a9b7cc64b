"""Load what was saved, with its base, tokenizer and prompt, to use it, train it further or merge it."""

import os
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict, Unpack

import torch
from peft import PeftConfig, PeftModel
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM
from transformers.utils import cached_file

from hier_peft.config import CONFIG_NAME, HierarchyConfig
from hier_peft.data.prompts import get_prompt_format
from hier_peft.data.tokenizer import load_tokenizer
from hier_peft.errors import HierPeftError
from hier_peft.files import as_name, as_path, writing
from hier_peft.models.card import copy_card_for_merged_model
from hier_peft.models.prover import Prover
from hier_peft.models.quantization import QUANTIZATION_NAME, load_quantization


def load_prover(
    name_or_path: str | os.PathLike[str],
    *,
    trainable: bool = False,
    prompt_format: str | None = None,
    base_model: str | None = None,
    quantized: bool = True,
    trust_remote_code: bool = False,
    **model_options: object,
) -> Prover:
    """Load a saved adapter or model from a folder or the hub. One trained without us gets the default settings.

    Args:
        name_or_path: A folder or a hub name.
        trainable: Load it to train on: pass `.model`, `.tokenizer` and `.config` to a Trainer and the regularizer.
        prompt_format: Overrides the saved one.
        base_model: Overrides the base that an adapter names, as when that was a folder on another machine.
        quantized: Whether a QLoRA adapter's base is quantized as it was in training.
        trust_remote_code: Run code from the model's repository.
        model_options: For `from_pretrained`. The defaults are a GPU if there is one, and float32 on a CPU.

    Returns:
        The model with its tokenizer, settings and prompt format.

    Example:
        >>> prover = hier_peft.load_prover("runs/mine")
    """
    name = as_name(name_or_path)
    saved = HierarchyConfig.from_pretrained(name) if _find(name, CONFIG_NAME) else None
    config = saved or HierarchyConfig()
    is_adapter = _find(name, "adapter_config.json") is not None
    has_gpu = torch.cuda.is_available()
    options: dict[str, Any] = {
        "device_map": "auto" if has_gpu else "cpu",
        "dtype": "auto" if has_gpu else torch.float32,
    }
    if is_adapter and quantized and (quantization := _find(name, QUANTIZATION_NAME)):
        options["quantization_config"] = load_quantization(Path(quantization))
    with loading(name):
        source = (base_model or PeftConfig.from_pretrained(name).base_model_name_or_path) if is_adapter else name
    hint = " If the adapter's base is somewhere else now, name it with base_model= or --base-model."
    with loading(str(source), hint if is_adapter else ""):
        model: Any = AutoModelForCausalLM.from_pretrained(
            str(source), trust_remote_code=trust_remote_code, **(options | model_options)
        )
    if is_adapter:
        with loading(name):
            model = PeftModel.from_pretrained(model, name, is_trainable=trainable)
    tokenizer = load_tokenizer(name if _find(name, "tokenizer_config.json") else str(source), trust_remote_code)
    config = config.updated(prompt_format=prompt_format or config.prompt_format)
    prompt = get_prompt_format(config.prompt_format, tokenizer) if config.prompt_format else None
    trained_with = {key: getattr(saved, key) for key in ("weight", "num_layers", "schedule")} if saved else None
    return Prover(model.train(trainable), tokenizer, config, prompt, trained_with)


class MergeOptions(TypedDict, total=False):
    base_model: str
    quantized: bool
    trust_remote_code: bool
    prompt_format: str
    dtype: str | torch.dtype
    device_map: str | dict[str, int | str]


def merge_adapter(
    adapter: str | os.PathLike[str], output_dir: str | os.PathLike[str], **options: Unpack[MergeOptions]
) -> Path:
    """Write the adapter and its base as one plain model.

    A QLoRA adapter is merged into the dequantized 4-bit weights, since those are what it was trained against.

    Args:
        adapter: The adapter's folder or hub name.
        output_dir: A folder that is new or empty.
        options: Those of `load_prover`.

    Returns:
        That folder.

    Example:
        >>> hier_peft.merge_adapter("runs/mine", "runs/merged")
    """
    name, output = as_name(adapter), as_path(output_dir)
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise HierPeftError(f"{output} is not empty. Merge into a new folder.")
    prover = load_prover(adapter, **options)
    if not isinstance(prover.model, PeftModel):
        raise HierPeftError(f"{adapter} is a whole model already, not an adapter.")
    model: Any = prover.model
    if getattr(model.get_base_model(), "is_quantized", False):
        # Merging into 4-bit weights would round most of the adapter away.
        model = PeftModel.from_pretrained(model.unload().dequantize(), name)
    with writing(output):
        output.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output) as scratch:
            draft = Path(scratch)
            try:
                model.merge_and_unload(safe_merge=True).save_pretrained(draft)
            except SafetensorError as error:
                raise OSError(str(error)) from error
            prover.tokenizer.save_pretrained(draft)
            if _find(name, CONFIG_NAME):
                prover.config.save_pretrained(draft)
            if card := _find(name, "README.md"):
                copy_card_for_merged_model(Path(card), draft)
            for file in list(draft.iterdir()):
                file.rename(output / file.name)
    return output


@contextmanager
def loading(what: str, hint: str = "") -> Iterator[None]:
    """Turn a file that is missing, damaged or does not fit into a message."""
    try:
        yield
    except SafetensorError as error:
        raise HierPeftError(f"{what} cannot be loaded: a weights file is cut off or damaged ({error}).") from error
    except (OSError, ValueError, ImportError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise HierPeftError(f"{what} cannot be loaded: {error}{hint}") from error


def _find(name_or_path: str, file_name: str) -> str | None:
    """The local path of a file that the folder or repository may have."""
    try:
        return cached_file(name_or_path, file_name, _raise_exceptions_for_missing_entries=False)
    except (OSError, ValueError) as error:
        raise HierPeftError(f"{name_or_path} is neither a folder nor a hub repository that opens: {error}") from error
