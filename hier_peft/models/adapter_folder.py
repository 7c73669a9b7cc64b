"""Where in a saved folder the adapter is. PEFT puts one that has a name of its own into a subfolder of that name."""

import re
from pathlib import Path
from typing import Any

from peft import PeftModel

from hier_peft.common.config import CONFIG_NAME
from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import read_record, write_record
from hier_peft.common.hub import find_file

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
ACTIVE_NAME = "active_adapter.json"
CHECKPOINT = re.compile(r"checkpoint-\d+")


def save_active_adapter(folder: Path, model: Any) -> Path:
    """Record which of the model's adapters was trained, unless it is the default one. Returns the first's folder."""
    names = list(model.active_adapters) if isinstance(model, PeftModel) else ["default"]
    if names == ["default"] or not (folder / _subfolder(names[0]) / ADAPTER_CONFIG).is_file():
        (folder / ACTIVE_NAME).unlink(missing_ok=True)
        return folder
    write_record(folder / ACTIVE_NAME, {"adapters": names})
    return folder / _subfolder(names[0])


def adapter_subfolder(name_or_path: str, **hub_options: Any) -> str:
    """The subfolder with the adapter that was trained. It is empty for the default one, and for a whole model."""
    folder = Path(name_or_path)
    if record := find_file(name_or_path, ACTIVE_NAME, **hub_options):
        names = read_record(record).get("adapters")
    elif (folder / ADAPTER_CONFIG).is_file() or (folder / "config.json").is_file():
        return ""
    else:
        found = sorted(path.parent.name for path in folder.glob(f"[!_.]*/{ADAPTER_CONFIG}"))
        # A folder with the settings in it is a run of its own, such as a checkpoint.
        names = [name for name in found if not (folder / name / CONFIG_NAME).is_file()]
        names = [name for name in names if not CHECKPOINT.fullmatch(name)] or ["default"]
    match names:
        case [str(name)] if not Path(name).is_absolute() and ".." not in Path(name).parts:
            return _subfolder(name)
    raise HierPeftError(f"{name_or_path} has the adapters {names!r:.200}, and only one can be loaded. Name its folder.")


def _subfolder(adapter_name: str) -> str:
    return "" if adapter_name == "default" else adapter_name
