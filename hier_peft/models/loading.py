"""Load what was saved, with its base, tokenizer and prompt, to use it, train it further or merge it."""

import os
import tempfile
from pathlib import Path
from typing import Any, TypedDict, Unpack

import torch
from safetensors import SafetensorError

from hier_peft.common.config import CONFIG_NAME, HierarchyConfig, saved_config
from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import as_name, as_path, writing
from hier_peft.common.terminal import warn
from hier_peft.data.prompts.formats import get_prompt_format
from hier_peft.data.prompts.published import published_format
from hier_peft.models.card import copy_card_for_merged_model
from hier_peft.models.card_file import CARD_NAME
from hier_peft.models.embeddings import merged
from hier_peft.models.precision import HALF_PRECISIONS, in_sound_precision, needs_half_precision
from hier_peft.models.prover import Prover
from hier_peft.models.quantization import QUANTIZATION_NAME, load_quantization
from hier_peft.models.saved import SavedModel
from hier_peft.models.seen import seen_by


def load_prover(
    name_or_path: str | os.PathLike[str],
    *,
    trainable: bool = False,
    prompt_format: str | None = None,
    base_model: str | None = None,
    base_revision: str | None = None,
    quantized: bool = True,
    check_precision: bool = True,
    trust_remote_code: bool = False,
    **model_options: object,
) -> Prover:
    """Load a saved adapter or model from a folder or the hub. One trained without us gets the default settings.

    Args:
        name_or_path: A folder or a hub name.
        trainable: Load it to train on: pass `.model`, `.tokenizer` and `.config` to a Trainer and `add_hierarchy_loss`.
        prompt_format: Overrides the saved one.
        base_model: Overrides the base that an adapter names, as when that was a folder on another machine.
        base_revision: Overrides the revision of the base that an adapter names.
        quantized: Whether a QLoRA adapter's base is quantized as it was in training.
        check_precision: Compare half precision with float32 on a few examples, which loads the weights twice.
        trust_remote_code: Run code from the model's repository.
        model_options: For `from_pretrained`, such as `dtype`, `token` and the `revision` of `name_or_path`. The
            defaults are a GPU if there is one, and there the saved precision unless it harms the model.

    Returns:
        The model with its tokenizer, settings and prompt format.

    Example:
        >>> prover = hier_peft.load_prover("runs/mine")
    """
    saved = SavedModel.find(as_name(name_or_path), model_options, base_model, base_revision)
    settings = saved_config(saved.name, **saved.hub_options)
    config = settings or HierarchyConfig()
    config = config.updated(prompt_format=prompt_format or config.prompt_format or published_format(saved.name))
    options: dict[str, Any] = {"device_map": _default_devices(trainable)}
    if saved.is_adapter and quantized and (quantization := saved.file(QUANTIZATION_NAME)):
        options["quantization_config"] = load_quantization(quantization)
    options |= {name: value for name, value in model_options.items() if name != "revision"} | saved.base_hub_options
    chosen = options.pop("dtype", None) or options.pop("torch_dtype", None)
    # Adam's small updates vanish in half-precision weights. PEFT keeps an adapter's own in float32.
    trains_all = trainable and not saved.is_adapter
    dtype = chosen or ("auto" if torch.cuda.is_available() and not trains_all else torch.float32)

    def load(dtype: object, **changes: Any) -> Any:
        model = saved.load_base(dtype=dtype, trust_remote_code=trust_remote_code, **options | changes)
        return saved.with_adapter(model, trainable) if saved.is_adapter else model

    model = load(dtype)
    tokenizer = saved.load_tokenizer(trust_remote_code, settings)
    if check_precision:
        plain = {"attn_implementation": None} if needs_half_precision(model.config._attn_implementation) else {}
        model = in_sound_precision(
            model, lambda: load(torch.float32, **plain), tokenizer, is_chosen=chosen not in (None, "auto")
        )
    if trains_all and model.dtype in HALF_PRECISIONS:
        warn(f"Weights in {model.dtype} lose small updates. Load them in float32, and train with bf16=True.")
    try:
        prompt = get_prompt_format(config.prompt_format, tokenizer) if config.prompt_format else None
    except HierPeftError as error:
        if prompt_format:
            raise
        warn(f"{saved.name} is loaded without the prompt format that it was saved with: {error}", stacklevel=2)
        prompt = None
    trained_with = {key: getattr(settings, key) for key in ("weight", "num_layers", "schedule")} if settings else None
    return Prover(model.train(trainable), tokenizer, config, prompt, trained_with)


def _default_devices(trainable: bool) -> str | dict[str, int]:
    if not torch.cuda.is_available():
        return "cpu"
    # Under a launcher each rank trains a copy of its own, which must not spread over the others' GPUs.
    return {"": int(os.environ["LOCAL_RANK"])} if trainable and "LOCAL_RANK" in os.environ else "auto"


class MergeOptions(TypedDict, total=False):
    base_model: str
    base_revision: str
    revision: str
    token: str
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
        PosixPath('runs/merged')
    """
    output = as_path(output_dir)
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise HierPeftError(f"{output} is not empty. Merge into a new folder.")
    if isinstance(dtype := options.get("dtype"), str) and dtype != "auto" and not hasattr(torch, dtype):
        raise HierPeftError(f"dtype is float32, bfloat16 or float16, not {dtype!r}.")
    saved = SavedModel.find(as_name(adapter), options, options.get("base_model"))
    if not saved.is_adapter:
        raise HierPeftError(f"{adapter} is a whole model already, not an adapter.")
    prover = load_prover(adapter, check_precision=False, **options)
    model: Any = prover.model
    if model.active_peft_config.is_prompt_learning or model.active_peft_config.is_adaption_prompt:
        raise HierPeftError(f"{adapter} learnt a prompt and changes no weights, so it cannot be merged.")
    if getattr(model.get_base_model(), "is_quantized", False):
        # Merging into 4-bit weights would round most of the adapter away.
        model = saved.with_adapter(model.unload().dequantize())
    try:
        model = merged(model)
    except (ValueError, RuntimeError, AttributeError) as error:  # PEFT's methods differ in how they refuse.
        cause = str(error) or "PEFT has no way to merge its kind of adapter."
        raise HierPeftError(f"{adapter} cannot be merged: {cause}") from error
    with writing(output):
        output.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output) as scratch:
            draft = Path(scratch)
            try:
                model.save_pretrained(draft)
            except SafetensorError as error:
                raise OSError(str(error)) from error
            prover.tokenizer.save_pretrained(draft)
            seen_by(model).save(draft)
            if saved.file(CONFIG_NAME):
                prover.config.save_pretrained(draft)
            if card := saved.file(CARD_NAME):
                copy_card_for_merged_model(card, draft)
            for file in list(draft.iterdir()):
                file.rename(output / file.name)
    return output
