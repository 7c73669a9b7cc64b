"""A run's output folder: what it already holds, and how a new result takes the place of an old one.

An earlier run's weights stay where they are until the new ones are whole, and its checkpoints are only moved aside
until then. A file that we did not write is never deleted or replaced.
"""

import filecmp
import json
import re
import shutil
import tempfile
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from hier_peft.common.config import CONFIG_NAME
from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import locked, read_record, write_record
from hier_peft.common.terminal import warn
from hier_peft.models.adapter_folder import CHECKPOINT
from hier_peft.models.card_file import CARD_NAME
from hier_peft.training.recipes import RECIPES

RECORD_NAME, LOCK_NAME, DRAFT_NAME, REPLACED_NAME = "_run.json", "_run.lock", "_saving", "_replaced"
_ADAPTER = r"adapter_model\.(safetensors|bin)|adapter_config\.json"
_MODEL = r"(pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?|(generation_)?config\.json"
_COMPANIONS = (
    r"(hierarchy_(config|state)|base_quantization|seen_theorems|all_results|trainer_state|tokenizer(_config)?)\.json"
    r"|training_args\.bin|chat_template\.jinja"
)


class OutputFolder:
    """`identity` holds what must stay the same for a resumed run to be the run that was begun."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.exists() and not path.is_dir():
            raise HierPeftError(f"--output_dir {path} is a file. Name a folder.")
        self._record = read_run_record(path)
        present = {file.name for file in path.glob("*") if file.is_file()}
        self._has_weights = any(map(_is_weights, present))
        self._our_files = set(self._record.get("files", self._ours_by_name(present)))
        self._their_files = present - self._our_files - {CARD_NAME}  # A card keeps the user's text.

    @property
    def holds_result(self) -> bool:
        """Whether it has a model that a run would replace, and not only a run to resume."""
        if self._record.get("finished"):
            return True
        return self._has_weights and not (self._record and self.last_checkpoint())

    def refuse_others_work(self, base_model: str, overwrites: bool) -> None:
        inside = self.path.resolve()
        base_files = Path(base_model).glob("*") if base_model else ()
        for file in map(Path.resolve, base_files):
            if not file.is_file() or not file.is_relative_to(inside):
                continue
            parts = file.relative_to(inside).parts
            if len(parts) == 1 or CHECKPOINT.fullmatch(parts[0]):
                raise HierPeftError(f"{self.path} holds the base model {base_model}. Choose another --output_dir.")
        strange = [path for path in self._checkpoints() if overwrites and not (path / CONFIG_NAME).is_file()]
        if not self._record and (strange or any(map(_is_weights, self._their_files))):
            raise HierPeftError(
                f"{self.path} holds another model or its checkpoints, which hier_peft did not write and will not "
                "replace. Choose another --output_dir."
            )

    def last_checkpoint(self) -> Path | None:
        """The newest whole one. Trainer writes the state last, so a checkpoint that was cut off has none."""
        return next((path for path in reversed(self._checkpoints()) if steps_done(path) is not None), None)

    def claimed(self) -> AbstractContextManager[None]:
        return locked(self.path / LOCK_NAME, f"Another run is training into {self.path}. Choose another --output_dir.")

    def refuse_if_busy(self) -> None:
        if (self.path / LOCK_NAME).exists():
            with self.claimed():
                pass

    def refuse_if_changed(self) -> None:
        if read_run_record(self.path) != self._record:
            raise HierPeftError(f"Another run has written to {self.path} since this one started. Start it again.")

    def begin(self, identity: dict[str, Any], overwrites: bool) -> None:
        """Call it once the run has shown that it can train."""
        if overwrites and (checkpoints := self._checkpoints()):
            (self.path / REPLACED_NAME).mkdir(exist_ok=True)
            aside = Path(tempfile.mkdtemp(dir=self.path / REPLACED_NAME))
            for checkpoint in checkpoints:
                checkpoint.rename(aside / checkpoint.name)
        self._write_record(identity, finished=False)

    def start_draft(self) -> None:
        """Prepare `draft`, into which the result is saved."""
        shutil.rmtree(self.draft, ignore_errors=True)
        self.draft.mkdir()
        with suppress(FileNotFoundError):
            shutil.copyfile(self.path / CARD_NAME, self.draft / CARD_NAME)

    @property
    def draft(self) -> Path:
        return self.path / DRAFT_NAME

    def finish(self, identity: dict[str, Any]) -> None:
        """Put the draft in the place of the earlier result."""
        new = {file.relative_to(self.draft).as_posix() for file in self.draft.rglob("*") if file.is_file()}
        for name in new & self._their_files:
            if not filecmp.cmp(self.path / name, self.draft / name, shallow=False):
                kept = Path(tempfile.mkdtemp(prefix="_yours-", dir=self.path), name)
                (self.path / name).rename(kept)
                warn(f"The result needs the name {name}, so your file of that name is now {kept}.")
        stale = self._our_files - new - {CARD_NAME}
        self._our_files |= new
        self._write_record(identity, finished=False)
        for name in new:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.draft / name).replace(self.path / name)
        for name in stale:
            if (self.path / name).parent.resolve().is_relative_to(self.path.resolve()):
                (self.path / name).unlink(missing_ok=True)
        self._our_files = new
        self._write_record(identity, finished=True)
        for name in (DRAFT_NAME, REPLACED_NAME):
            shutil.rmtree(self.path / name, ignore_errors=True)

    def _write_record(self, identity: dict[str, Any], finished: bool) -> None:
        fields = {"finished": finished, "identity": identity, "files": sorted(self._our_files)}
        write_record(self.path / RECORD_NAME, fields)
        self._record = read_run_record(self.path)

    def _ours_by_name(self, present: set[str]) -> list[str]:
        """For a folder with no list of its files: one from an earlier release, or from the user's own Trainer."""
        if not self._record and CONFIG_NAME not in present:
            return []
        recipe = RECIPES.get(self._record.get("identity", {}).get("recipe"))
        is_adapter = recipe.trains_adapter if recipe else "adapter_config.json" in present
        return [name for name in present if re.fullmatch(f"{_ADAPTER if is_adapter else _MODEL}|{_COMPANIONS}", name)]

    def _checkpoints(self) -> list[Path]:
        found = (path for path in self.path.glob("checkpoint-*") if CHECKPOINT.fullmatch(path.name))
        return sorted(found, key=lambda path: int(path.name.partition("-")[2]))


def steps_done(folder: Path) -> int | None:
    """By the Trainer's state in a checkpoint or a result, if that is whole."""
    try:
        return json.loads((folder / "trainer_state.json").read_bytes())["global_step"]
    except (OSError, ValueError, KeyError):
        return None


def is_finished(folder: Path) -> bool:
    return bool(read_run_record(folder).get("finished"))


def _is_weights(name: str) -> bool:
    return bool(re.fullmatch(f"{_ADAPTER}|{_MODEL}", name)) and not name.endswith("config.json")


def read_run_record(folder: Path) -> dict[str, Any]:
    return read_record(folder / RECORD_NAME) if (folder / RECORD_NAME).is_file() else {}
