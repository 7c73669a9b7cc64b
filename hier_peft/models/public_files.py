"""What of a saved folder may be published: the model's own files, with no local path in them."""

import json
import re
from pathlib import Path
from typing import Any

from transformers.dynamic_module_utils import get_relative_import_files

from hier_peft.common.config import CONFIG_NAME
from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import read_text
from hier_peft.models.adapter_folder import ACTIVE_NAME, ADAPTER_CONFIG, ADAPTER_WEIGHTS, adapter_subfolder
from hier_peft.models.card import card_to_publish, is_hub_name, says_base_is_local
from hier_peft.models.card_file import CARD_NAME
from hier_peft.models.quantization import QUANTIZATION_NAME
from hier_peft.models.seen import SEEN_NAME

RECORDS = (CONFIG_NAME, SEEN_NAME, ACTIVE_NAME, QUANTIZATION_NAME)
_TOKENIZER = (
    "tokenizer.json",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tekken.json",
    "tiktoken.model",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)
_TOKENIZER_CONFIGS = ("tokenizer_config.json", "processor_config.json", "preprocessor_config.json")
_MODEL_CONFIGS = ("config.json", "generation_config.json")
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_PLACE_KEY = re.compile(r"_(?:path|file|dir)$")


def public_files(folder: Path, repo_id: str) -> dict[str, Path | bytes]:
    """Each file, or the content to send in its place, by its name in the repository. Without weights there is none."""
    adapter = folder / adapter_subfolder(str(folder))
    card = folder / CARD_NAME
    local_base = None
    if (adapter / ADAPTER_CONFIG).is_file():
        weights, configs = [adapter / ADAPTER_WEIGHTS], [adapter / ADAPTER_CONFIG]
        base = str(_read(adapter / ADAPTER_CONFIG).get("base_model_name_or_path") or "")
        # A relative path looks like a hub name from another folder, but the card was written where it was one.
        local_base = base if not is_hub_name(base) or says_base_is_local(card) else None
    else:
        shards = _read(folder / _INDEX).get("weight_map", {}).values() if (folder / _INDEX).is_file() else [_WEIGHTS]
        weights = [folder / Path(name).name for name in set(shards)]
        configs = [folder / name for name in _MODEL_CONFIGS]
        if (folder / _INDEX).is_file():
            weights.append(folder / _INDEX)
    if not all(map(Path.is_file, weights)):
        return {}
    settings = {path: _read(path) for path in (*configs, *map(folder.joinpath, _TOKENIZER_CONFIGS)) if path.is_file()}
    companions = [*map(folder.joinpath, RECORDS + _TOKENIZER), *_own_code(folder, settings)]
    companions += folder.glob("additional_chat_templates/*.jinja")

    files: dict[Path, Path | bytes] = {path: path for path in (*weights, *companions) if path.is_file()}
    for path, content in settings.items():
        files[path] = json.dumps(_without_paths(content, local_base), indent=2).encode()
    if card.is_file() or local_base is not None:
        files[card] = card_to_publish(card, repo_id, local_base).encode()
    return {path.relative_to(folder).as_posix(): files[path] for path in sorted(files)}


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path)))
    except (json.JSONDecodeError, TypeError) as error:
        raise HierPeftError(f"{path} is not a JSON object: {error}") from error


def _without_paths(settings: Any, local_base: str | None) -> Any:
    """A path becomes null. Its last part alone could name another model on the hub."""
    if not isinstance(settings, dict):
        return settings

    def is_path(key: str, value: object) -> bool:
        return (
            bool(_PLACE_KEY.search(key)) and isinstance(value, str) and (value == local_base or not is_hub_name(value))
        )

    return {key: None if is_path(key, value) else _without_paths(value, local_base) for key, value in settings.items()}


def _own_code(folder: Path, settings: dict[Path, dict[str, Any]]) -> list[Path]:
    """The modules of a model or tokenizer that needs `trust_remote_code`, which transformers saves beside it."""
    named = re.findall(r'"(\w+)\.\w+"', json.dumps([content.get("auto_map") for content in settings.values()]))
    modules = [path for name in set(named) if (path := folder / f"{name}.py").is_file()]
    return [*modules, *(Path(path) for module in modules for path in get_relative_import_files(module))]
