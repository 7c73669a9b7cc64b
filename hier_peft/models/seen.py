"""`seen_theorems.json`: which theorems a model has been trained on, so that nothing scores it on them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import digest, read_record, write_record

SEEN_NAME = "seen_theorems.json"


class SeenTheorems:
    """It holds a digest of each name, so that a shared model does not list its training data."""

    def __init__(self) -> None:
        self._digests: set[str] = set()

    def __contains__(self, name: object) -> bool:
        return bool(self._digests) and digest(name) in self._digests

    def __len__(self) -> int:
        return len(self._digests)

    def add(self, names: Iterable[str]) -> None:
        self._digests.update(map(digest, set(names) - {""}))

    def read(self, *files: Path | None) -> Self:
        """Add what these records hold. One that is not there holds nothing."""
        for file in (file for file in files if file and file.is_file()):
            digests = read_record(file).get("theorems")
            if not isinstance(digests, list) or not all(isinstance(one, str) for one in digests):
                raise HierPeftError(f"{file}: `theorems` should be a list of digests.")
            self._digests.update(digests)
        return self

    def save(self, folder: Path) -> None:
        if self._digests:
            write_record(folder / SEEN_NAME, {"theorems": sorted(self._digests)})
        else:
            (folder / SEEN_NAME).unlink(missing_ok=True)


def seen_by(model: Any) -> SeenTheorems:
    """The record that goes with a model in memory, through adapters and merges. It starts as that of its folder."""
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    if "_seen_theorems" not in vars(base):
        folder = getattr(getattr(base, "config", None), "name_or_path", None)
        base._seen_theorems = SeenTheorems().read(Path(folder, SEEN_NAME) if folder else None)
    return base._seen_theorems
