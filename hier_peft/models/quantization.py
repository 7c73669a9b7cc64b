"""`base_quantization.json`: how the base model was quantized under an adapter, which PEFT does not record."""

import json
from pathlib import Path
from typing import Any

from transformers import BitsAndBytesConfig

from hier_peft.errors import HierPeftError, import_extra

QUANTIZATION_NAME = "base_quantization.json"
FORMAT_VERSION = 1


def save_quantization(folder: Path, model: Any) -> None:
    if (config := quantization_of(model)) is not None and (folder / "adapter_config.json").is_file():
        settings = {name: value for name, value in config.to_dict().items() if not name.startswith("_")}
        text = json.dumps({"format_version": FORMAT_VERSION, "bitsandbytes": settings}, indent=2)
        (folder / QUANTIZATION_NAME).write_text(text + "\n")


def quantization_of(model: Any) -> BitsAndBytesConfig | None:
    config = getattr(getattr(model, "config", None), "quantization_config", None)
    return config if isinstance(config, BitsAndBytesConfig) else None


def load_quantization(path: Path) -> BitsAndBytesConfig:
    import_extra("bitsandbytes", "Loading the base model in 4 bits, as it was in training (or pass quantized=False),")
    try:
        saved = json.loads(path.read_bytes())
        if saved["format_version"] != FORMAT_VERSION:
            raise ValueError(f"its format_version is {saved['format_version']!r}; upgrade hier_peft")
        return BitsAndBytesConfig.from_dict(saved["bitsandbytes"])
    except (ValueError, KeyError, TypeError) as error:
        raise HierPeftError(f"{path} cannot be read: {error}") from error
