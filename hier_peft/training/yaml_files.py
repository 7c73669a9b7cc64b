"""A user's YAML file of settings."""

from pathlib import Path
from typing import Any

import yaml

from hier_peft.common.errors import HierPeftError

MAX_SETTINGS_BYTES = 100_000


class _Loader(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, though YAML allows none."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            line = key.start_mark.line + 1
            if key.value in lines:
                raise yaml.YAMLError(f"the key {key.value} stands twice, on lines {lines[key.value]} and {line}.")
            lines[key.value] = line
        return node


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_SETTINGS_BYTES:
            raise HierPeftError(f"{path} is over {MAX_SETTINGS_BYTES:,} bytes, too large for a file of settings.")
        settings = yaml.load(path.read_bytes(), _Loader)
    except (OSError, yaml.YAMLError) as error:
        raise HierPeftError(f"{path} cannot be read as YAML: {error}") from error
    if not isinstance(settings, dict) or not all(isinstance(name, str) for name in settings):
        raise HierPeftError(f"{path} must hold lines of the form `setting: value`.")
    return settings
