"""Finding a small file of a saved model, in a folder or on the hub."""

from pathlib import Path
from typing import Any

from hier_peft import USER_AGENT
from hier_peft.common.errors import HierPeftError, needing_libraries

ACCESS_OPTIONS = ("token", "cache_dir", "local_files_only", "force_download")
"""The options of `from_pretrained` that hold for any repository. A `revision` belongs to one."""


def find_file(name_or_path: str, file_name: str, **hub_options: Any) -> Path | None:
    """The local path of a file that the folder or repository may have."""
    with needing_libraries("Opening a model or a tokenizer"):
        from transformers.utils import cached_file

    try:
        found = cached_file(
            name_or_path, file_name, user_agent=USER_AGENT, _raise_exceptions_for_missing_entries=False, **hub_options
        )
    except (OSError, ValueError) as error:
        raise HierPeftError(f"{name_or_path} is neither a folder nor a hub repository that opens: {error}") from error
    return Path(found) if found else None
