"""Save a trained model as whole weights, however it is sharded, and make sure that they are there."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from peft import PeftModel
from safetensors import SafetensorError, safe_open
from torch.distributed.fsdp import StateDictType
from transformers import Trainer

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import write_whole
from hier_peft.training.output_folder import OutputFolder

_LORA_MATRIX = re.compile(r"\.lora_[AB]\.default\.weight$")
# torch reports a full disk and a cut-off file as plain RuntimeErrors.
_TORCH_FILE_ERROR = re.compile(r"inline_container|PytorchStream|cannot be opened")


def save_result(trainer: Trainer, folder: OutputFolder, metrics: dict[str, float], identity: dict[str, Any]) -> None:
    """Every rank must call this."""
    if trainer.args.should_save:
        folder.start_draft()
    trainer.accelerator.wait_for_everyone()
    _save_whole(trainer, folder.draft)
    trainer.accelerator.wait_for_everyone()
    if trainer.args.should_save:
        _refuse_partial_weights(trainer.accelerator.unwrap_model(trainer.model), folder.draft)
        write_whole(folder.draft / "all_results.json", json.dumps(metrics, indent=4, sort_keys=True))
        trainer.state.save_to_json(str(folder.draft / "trainer_state.json"))
        folder.finish(identity)
    trainer.accelerator.wait_for_everyone()


def _save_whole(trainer: Trainer, folder: Path) -> None:
    plugin: Any = trainer.accelerator.state.fsdp_plugin if trainer.is_fsdp_enabled else None
    if plugin is not None:
        # With a sharded state, which suits checkpoints, `save_model` writes nothing.
        for_checkpoints, plugin.state_dict_type = plugin.state_dict_type, StateDictType.FULL_STATE_DICT
    try:
        trainer.save_model(str(folder), _internal_call=True)  # Without that flag it would push the old result.
    finally:
        if plugin is not None:
            plugin.state_dict_type = for_checkpoints


def _refuse_partial_weights(model: Any, folder: Path) -> None:
    """By the files' headers, since there may be no room to load a second model. A cut-off file does not open."""
    is_adapter = isinstance(model, PeftModel)
    # Names change on saving, and some kinds of adapter save less than they train.
    trained = [
        weights
        for name, weights in model.named_parameters()
        if weights.requires_grad and (not is_adapter or _LORA_MATRIX.search(name))
    ]
    needed = sum(getattr(weights, "ds_numel", weights.numel()) for weights in trained)
    saved = sum(map(_count_values, folder.rglob("*.safetensors")))
    config_name = "adapter_config.json" if is_adapter else "config.json"
    if saved < max(needed, 1):
        fault = f"{saved:,} of the {needed:,} trained values"
    elif not any(folder.rglob(config_name)):
        fault = f"no {config_name}"
    else:
        return
    raise HierPeftError(
        f"The trainer saved {fault} in {folder}, so there is no result that would load. The checkpoints and any "
        "earlier result are intact."
    )


def _count_values(path: Path) -> int:
    with safe_open(path, "pt") as file:
        return sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118


@contextmanager
def naming_file_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _TORCH_FILE_ERROR.search(str(error)):
            raise
        raise HierPeftError(
            f"Training into {folder} stopped on a file that cannot be read or written: {error}. If the disk is full, "
            "make room and run the same command. If a checkpoint is damaged, delete it, and the one before it is used."
        ) from error
