"""Make a trainer load its checkpoints whole, when it resumes and when it goes back to the best one.

By itself it takes the tensors whose saved names happen to be the model's, and only warns of the others. DeepSpeed and
FSDP keep files of their own in a checkpoint, under the model's names, and go on loading those.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from peft import PeftModel
from transformers import Trainer

from hier_peft.common.errors import HierPeftError
from hier_peft.common.terminal import warn
from hier_peft.models.checkpoint import has_optimizer_state, has_weights, load_checkpoint, refuse_unless_whole
from hier_peft.models.embeddings import load_resized_embeddings
from hier_peft.models.saved import loading

Method = Callable[..., Any]


class WholeLoading:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    def wrappers(self) -> dict[str, Method]:
        """By the name of the trainer's method."""
        return {
            "_load_from_checkpoint": self._load_from_checkpoint,
            "_load_best_model": self._load_best_model,
            "_prepare_for_training": self._prepare_for_training,
        }

    @property
    def _model(self) -> Any:
        return self._trainer.accelerator.unwrap_model(self._trainer.model, keep_torch_compile=False)

    def _load_from_checkpoint(self, load: Method, resume_from_checkpoint: str, *args: Any, **kwargs: Any) -> None:
        self._load(Path(resume_from_checkpoint), load, resume_from_checkpoint, *args, **kwargs)

    def _load_best_model(self, load: Method) -> None:
        self._load(Path(self._trainer.state.best_model_checkpoint), load)

    def _load(self, checkpoint: Path, load: Method, *args: Any, **kwargs: Any) -> None:
        if self._trainer.is_deepspeed_enabled or self._trainer.is_fsdp_enabled:
            load(*args, **kwargs)
        elif getattr(load, "__func__", None) in (Trainer._load_from_checkpoint, Trainer._load_best_model):
            load_checkpoint(checkpoint, self._model)
        else:
            # A subclass may have more to restore, or keep the weights in a form of its own.
            load(*args, **kwargs)
            if has_weights(checkpoint):
                load_checkpoint(checkpoint, self._model)

    def _prepare_for_training(
        self, prepare: Method, max_steps: int, train_dataloader: Any, resume_from_checkpoint: str | None
    ) -> Any:
        """This is where the Trainer resumes its optimizer, and DeepSpeed the weights too."""
        if resume_from_checkpoint is None:
            return prepare(max_steps, train_dataloader, None)
        checkpoint, model = Path(resume_from_checkpoint), self._model
        under_deepspeed = self._trainer.is_deepspeed_enabled
        if not has_optimizer_state(checkpoint, under_deepspeed):
            self._report_lost_optimizer(checkpoint)
        if not (under_deepspeed and isinstance(model, PeftModel)):
            return prepare(max_steps, train_dataloader, resume_from_checkpoint)

        # DeepSpeed saves no frozen weights beside an adapter, and so does not check the names of what it loads.
        def check(_: Any, outcome: Any) -> None:
            refuse_unless_whole(checkpoint, model, outcome.missing_keys, outcome.unexpected_keys)

        with model.register_load_state_dict_post_hook(check):
            prepared = prepare(max_steps, train_dataloader, resume_from_checkpoint)
        with loading(str(checkpoint)):
            load_resized_embeddings(checkpoint, model)
        return prepared

    def _report_lost_optimizer(self, checkpoint: Path) -> None:
        fault = f"{checkpoint} has no optimizer state that this run can use, as with save_only_model."
        if self._trainer.is_deepspeed_enabled:
            raise HierPeftError(f"{fault} DeepSpeed cannot resume without it. Load the checkpoint as the model.")
        if self._trainer.is_world_process_zero():
            warn(f"{fault} The optimizer and the schedule start again, so the result is not an unbroken run's.")
