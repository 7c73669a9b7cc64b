"""Stop a run well: with a checkpoint on Ctrl-C or SIGTERM, and with advice when the loss is no longer a number."""

import signal
import time
from collections.abc import Callable
from typing import Any

from transformers import TrainerCallback

from hier_peft.common.errors import HierPeftError
from hier_peft.common.terminal import note
from hier_peft.models.precision import HALF_PRECISIONS
from hier_peft.regularizer.meters import sum_over_ranks
from hier_peft.training.half_precision import FLOAT32_FLAGS
from hier_peft.training.trainer import RecipeTrainer


class Guard(TrainerCallback):
    def __init__(self, trainer: RecipeTrainer, after_first_step: Callable[[], None]) -> None:
        self._trainer = trainer
        self._after_first_step: Callable[[], None] | None = after_first_step
        self._signalled_at: float | None = None
        self.signal_number = signal.SIGTERM.value
        self.stopped_early = False

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self._trainer.try_shortcuts()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._after_first_step is not None:
            # The sum below holds the other ranks back from saving until this is done.
            self._after_first_step()
            self._after_first_step = None
        accelerator = self._trainer.accelerator
        # A signal may reach one rank only, and all must save together.
        signalled, finite = sum_over_ranks(accelerator, self._signalled_at is not None, self._trainer.all_losses_finite)
        if finite < accelerator.num_processes:
            is_half = args.fp16 or args.bf16 or any(w.dtype in HALF_PRECISIONS for w in kwargs["model"].parameters())
            precision = f"Half precision ruins some models, such as small Pythias: pass {FLOAT32_FLAGS}, or try"
            raise HierPeftError(
                f"The loss was not finite in step {state.global_step}, so training has stopped; earlier checkpoints "
                f"are intact. {precision if is_half else 'Try'} a lower --learning_rate or --hierarchy_weight, or more "
                "--warmup_steps."
            )
        if signalled and state.global_step < state.max_steps:
            control.should_save = control.should_training_stop = self.stopped_early = True

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.stopped_early:
            # Under save_total_limit=1, the Trainer would end by deleting this checkpoint in favour of the best.
            state.best_model_checkpoint = None

    def on_signal(self, number: int) -> None:
        if self._signalled_at is None:
            self._signalled_at, self.signal_number = time.monotonic(), number
            note("\nSaving a checkpoint after this step. Press Ctrl-C again to stop at once.")
        elif number == signal.SIGINT and time.monotonic() - self._signalled_at > 1:
            # A launcher passes on the Ctrl-C that the terminal has just sent, hence the second's grace.
            raise KeyboardInterrupt
