"""What an output folder already holds: nothing, a run to resume, or something that must not be overwritten."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from hier_peft.config import CONFIG_NAME, HierarchyConfig
from hier_peft.errors import HierPeftError
from hier_peft.files import changes, read_record, write_record
from hier_peft.models.quantization import QUANTIZATION_NAME

# Pushes leave out names that start with an underscore, and this file may hold local paths.
RECORD_NAME = "_run.json"
WEIGHTS = ("model*.safetensors*", "adapter_model.*", "pytorch_model*.bin*")


class OutputFolder:
    """`identity` holds what must stay the same for a resumed run to be the run that was begun."""

    def __init__(self, path: Path, hierarchy: HierarchyConfig) -> None:
        self.path, self._hierarchy = path, hierarchy
        if path.exists() and not path.is_dir():
            raise HierPeftError(f"--output_dir {path} is a file. Name a folder.")
        self._record = _read_record(path)

    def refuse_overwriting(self) -> None:
        has_weights = any(any(self.path.glob(pattern)) for pattern in WEIGHTS)
        if self._record.get("finished", has_weights):
            raise HierPeftError(
                f"{self.path} holds a finished run or another model. Choose another --output_dir, or pass "
                "--overwrite_output_dir to delete it and start again."
            )

    def last_checkpoint(self) -> Path | None:
        """The newest whole one. Trainer writes the state last, so a checkpoint that was cut off has none."""
        for checkpoint in reversed(self._checkpoints()):
            try:
                json.loads((checkpoint / "trainer_state.json").read_bytes())
            except (OSError, ValueError):
                continue
            return checkpoint
        return None

    def refuse_changes(self, checkpoint: Path, identity: dict[str, Any]) -> None:
        if (checkpoint / CONFIG_NAME).is_file():
            differences = self._hierarchy.differences(HierarchyConfig.from_pretrained(checkpoint))
        else:
            differences = ["it was trained without the regularizer"]
        recorded = self._record.get("identity", {})
        if identity["shortened examples"] and "shortened examples" not in recorded:
            recorded.pop("training tokens", None)  # That release shortened in another way.
        differences += changes(recorded, identity)
        if differences:
            raise HierPeftError(
                f"{checkpoint} would be resumed, but {'; '.join(differences)}. Pass --allow_changed_settings to resume "
                "all the same, --overwrite_output_dir to start again, or another --output_dir."
            )

    def clear(self) -> None:
        """Delete an earlier run's checkpoints and weights, and nothing else."""
        for checkpoint in self._checkpoints():
            shutil.rmtree(checkpoint)
        for pattern in (*WEIGHTS, "adapter_config.json", QUANTIZATION_NAME, "all_results.json"):
            for file in self.path.glob(pattern):
                file.unlink()

    def record(self, identity: dict[str, Any], finished: bool) -> None:
        write_record(self.path / RECORD_NAME, {"finished": finished, "identity": identity})

    def _checkpoints(self) -> list[Path]:
        found = (path for path in self.path.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name))
        return sorted(found, key=lambda path: int(path.name.partition("-")[2]))


def is_finished(folder: Path) -> bool:
    return bool(_read_record(folder).get("finished"))


def _read_record(folder: Path) -> dict[str, Any]:
    return read_record(folder / RECORD_NAME) if (folder / RECORD_NAME).is_file() else {}
