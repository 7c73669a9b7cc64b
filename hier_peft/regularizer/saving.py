"""What the regularizer adds to every save of a trainer or its model: settings, state and card."""

import itertools
import os
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from hier_peft.models.adapter_folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS, CHECKPOINT, save_active_adapter
from hier_peft.models.card import Training, write_card
from hier_peft.models.card_file import keeping_card
from hier_peft.models.embeddings import resized_embeddings, save_resized_embeddings
from hier_peft.models.pissa import remember_start, save_as_plain_lora
from hier_peft.models.quantization import save_quantization
from hier_peft.models.seen import SEEN_NAME, seen_by
from hier_peft.regularizer.steering import Steering

Method = Callable[..., Any]
Folder = str | os.PathLike[str]

_savers: "weakref.WeakSet[Saver]" = weakref.WeakSet()
_run_numbers = itertools.count(1)


class Saver:
    """Several trainers may share a model. Whichever of them saves, the files describe the one that trained it last."""

    def __init__(self, trainer: Any, describe: Callable[[], tuple[Training, Steering]]) -> None:
        self._trainer, self._describe = trainer, describe
        self._run_number = 0
        self._watches: list[Any] = []
        self._was_continued_elsewhere = False
        self._gathered: dict[str, Any] | None = None
        """The resized embeddings, during a save that all ranks take part in."""
        remember_start(self._model)
        _savers.add(self)

    @property
    def _model(self) -> Any:
        return self._trainer.accelerator.unwrap_model(self._trainer.model, keep_torch_compile=False)

    def add_seen(self, theorems: list[str], checkpoint: Path | None) -> None:
        seen_by(self._model).read(checkpoint and checkpoint / SEEN_NAME).add(theorems)

    def remove(self) -> None:
        self._stop_watching()
        _savers.discard(self)

    def begin_run(self) -> None:
        self._stop_watching()
        self._run_number, self._was_continued_elsewhere = next(_run_numbers), False

    def end_run(self) -> None:
        """A gradient from now on comes from some other trainer or loop."""
        own = weakref.ref(self)

        def notice(_: object) -> None:
            if saver := own():
                saver._was_continued_elsewhere = True

        trained = (weights for weights in self._trainer.model.parameters() if weights.requires_grad and weights.is_leaf)
        self._watches = [weights.register_post_accumulate_grad_hook(notice) for weights in trained]

    def write(self, folder: Folder) -> None:
        sharing = (saver for saver in _savers if saver._trainer.model is self._trainer.model)
        last = max([self, *sharing], key=lambda saver: saver._run_number)
        training, steering = last._describe()
        folder, model = Path(folder), self._model
        training.config.save_pretrained(folder)
        steering.save(folder)
        seen_by(model).save(folder)
        adapter = save_active_adapter(folder, model)
        save_quantization(folder, model if (adapter / ADAPTER_CONFIG).is_file() else None)
        save_resized_embeddings(adapter / ADAPTER_WEIGHTS, self._gathered or resized_embeddings(model, gather=False))
        if not CHECKPOINT.fullmatch(folder.name):  # The Trainer loads a checkpoint back into the model as it is.
            save_as_plain_lora(adapter, model)
        write_card(folder, adapter, replace(training, was_continued_elsewhere=last._was_continued_elsewhere))

    def write_on_main_process(self, folder: Folder) -> None:
        if self._trainer.args.should_save:
            self.write(folder)

    def save_model(self, save_model: Method, output_dir: str | None = None, *args: Any, **kwargs: Any) -> None:
        self._gathered = resized_embeddings(self._model, gather=True)
        try:
            save_model(output_dir, *args, **kwargs)
            self.write_on_main_process(output_dir or self._trainer.args.output_dir)
        finally:
            self._gathered = None

    def save_pretrained(self, save_pretrained: Method, save_directory: str, *args: Any, **kwargs: Any) -> Any:
        with self._on_main_process(keeping_card(Path(save_directory), from_trainer=False)):
            result = save_pretrained(save_directory, *args, **kwargs)
        self.write_on_main_process(save_directory)
        return result

    def create_model_card(self, create_model_card: Method, *args: Any, **kwargs: Any) -> None:
        with self._on_main_process(keeping_card(Path(self._trainer.args.output_dir), from_trainer=True)):
            create_model_card(*args, **kwargs)
        self.write_on_main_process(self._trainer.args.output_dir)

    def _on_main_process(self, context: AbstractContextManager[None]) -> AbstractContextManager[None]:
        return context if self._trainer.args.should_save else nullcontext()

    def _stop_watching(self) -> None:
        while self._watches:
            self._watches.pop().remove()
