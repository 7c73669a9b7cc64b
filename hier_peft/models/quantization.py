"""`base_quantization.json`: how the base model was quantized under an adapter, which PEFT does not record."""

from pathlib import Path
from typing import Any

from transformers import BitsAndBytesConfig

from hier_peft.common.errors import HierPeftError, import_extra
from hier_peft.common.files import read_record, write_record

QUANTIZATION_NAME = "base_quantization.json"


def save_quantization(folder: Path, adapted: Any) -> None:
    """`adapted` is the model whose adapter the folder holds, if it holds one."""
    if (config := quantization_of(adapted)) is None:
        (folder / QUANTIZATION_NAME).unlink(missing_ok=True)  # That of an earlier save would quantize this one's base.
    else:
        settings = {name: value for name, value in config.to_dict().items() if not name.startswith("_")}
        write_record(folder / QUANTIZATION_NAME, {"bitsandbytes": settings})


def quantization_of(model: Any) -> BitsAndBytesConfig | None:
    config = getattr(getattr(model, "config", None), "quantization_config", None)
    return config if isinstance(config, BitsAndBytesConfig) else None


def load_quantization(path: Path) -> BitsAndBytesConfig:
    import_extra("bitsandbytes", "Loading the base model in 4 bits, as it was in training (or pass quantized=False),")
    saved = read_record(path)
    try:
        return BitsAndBytesConfig.from_dict(saved["bitsandbytes"])
    except (ValueError, KeyError, TypeError) as error:
        raise HierPeftError(f"{path} cannot be read: {error}") from error
