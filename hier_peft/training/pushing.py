"""A recipe's `--push_to_hub`. It stands in for the Trainer's, which uploads all of the output folder."""

import threading
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from hier_peft.common.terminal import warn
from hier_peft.models.sharing import open_repository, upload_model


class Pusher(TrainerCallback):
    """Checkpoints go in the background, so that training does not wait for the hub."""

    def __init__(self, trainer: Any) -> None:
        self._args = args = trainer.args
        self._repo_id: str | None = None
        self._upload: threading.Thread | None = None
        if trainer.is_world_process_zero():
            name = args.hub_model_id or Path(str(args.output_dir)).absolute().name
            self._repo_id = trainer.hub_model_id = open_repository(name, args.hub_private_repo).repo_id

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        is_busy = self._upload is not None and self._upload.is_alive()
        if self._repo_id and args.hub_strategy != "end" and (args.hub_always_push or not is_busy):
            self._wait()
            checkpoint = Path(args.output_dir, f"checkpoint-{state.global_step}")
            self._upload = threading.Thread(target=self._push_checkpoint, args=(checkpoint,), daemon=True)
            self._upload.start()

    def push_result(self, folder: Path) -> None:
        self._wait()
        self._push(folder)

    def _push_checkpoint(self, folder: Path) -> None:
        try:
            self._push(folder)
        except Exception as error:  # The network may be down, or a newer checkpoint may have taken this one's place.
            warn(f"{folder} was not pushed, and training goes on: {error}")

    def _push(self, folder: Path) -> None:
        if self._repo_id:
            upload_model(folder, self._repo_id, revision=self._args.hub_revision)

    def _wait(self) -> None:
        if self._upload:
            self._upload.join()
