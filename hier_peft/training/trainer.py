"""A Trainer that gives the plain update for less work: packed rows, and logits only where there are labels.

Both depend on how a model is written, so each is tried on the model first, and left off if the result would differ.
"""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.nn.functional import pad
from transformers import PrinterCallback, ProgressCallback, Trainer

from hier_peft.attention.layers import count_virtual_tokens, evaluating, input_device, model_name
from hier_peft.common.terminal import progress, warn
from hier_peft.data.prompts.examples import IGNORED_LABEL
from hier_peft.models.card import step_of_saved_weights
from hier_peft.training.packing import PackingCollator


class RecipeTrainer(Trainer):
    """What a run needs of any trainer."""

    all_losses_finite: Any = True

    def try_shortcuts(self) -> None:
        """Every rank must call this at the same point, once the model is ready to run."""

    def training_step(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        loss = super().training_step(*args, **kwargs)
        self.all_losses_finite = loss.isfinite() & self.all_losses_finite
        return loss


class StepTrainer(RecipeTrainer):
    def __init__(self, model: Any, args: Any, processing_class: Any, **kwargs: Any) -> None:
        config = model.config.get_text_config()
        self.packer = PackingCollator(
            processing_class.pad_token_id,
            getattr(config, "hidden_size", 1024),
            one_row="flash" in (config._attn_implementation or ""),
        )
        self.selects_logits = False
        self._has_tried_shortcuts = False
        super().__init__(model, args, data_collator=self.packer, processing_class=processing_class, **kwargs)
        config.use_cache = False  # With a cache, packed examples would see each other.

    def try_shortcuts(self) -> None:
        if self._has_tried_shortcuts:
            return
        self._has_tried_shortcuts = True
        model: Any = self.model
        with evaluating(model), torch.no_grad(), self.accelerator.autocast():
            if not count_virtual_tokens(model):
                self.packer.packs = _keeps_packed_examples_apart(model)
                needs_all_logits = self.args.use_liger_kernel or self.args.torch_compile or self.compute_metrics
                self.selects_logits = not needs_all_logits and _head_takes_any_tokens(model)
        if not self.packer.packs and self.is_world_process_zero():
            warn(f"{model_name(model)} gives other results on packed rows, so its batches are padded.")

    def get_eval_dataloader(self, *args: Any, **kwargs: Any) -> Any:
        collator = self.data_collator
        if self.accelerator.num_processes > 1 or self.compute_metrics:
            # Whoever gathers results over ranks expects one example a row, in order.
            self.data_collator = dataclasses.replace(self.packer, packs=False)
        try:
            return super().get_eval_dataloader(*args, **kwargs)
        finally:
            self.data_collator = collator

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not self.selects_logits:
            return super().compute_loss(model, inputs, *args, **kwargs)
        with labelled_logits_only(self.model, inputs) as selected:
            return super().compute_loss(model, selected, *args, **kwargs)


def final_evaluation(trainer: Trainer) -> dict[str, float]:
    """Of the weights that will be saved. If training has evaluated those already, it is not done again."""
    step = step_of_saved_weights(trainer)
    for entry in reversed(trainer.state.log_history):
        if entry["step"] == step and "eval_loss" in entry:
            metrics = {key: value for key, value in entry.items() if key.startswith("eval_")}
            trainer.log(dict(metrics))  # The card and the reports take the last evaluation for the result.
            return metrics
    return trainer.evaluate()


@contextmanager
def showing_steps(trainer: Trainer, steps: int) -> Iterator[None]:
    """Inside the block, our progress bar stands in for the Trainer's, unless that is off or is a notebook's."""
    if trainer.pop_callback(ProgressCallback) is None:
        yield
        return
    with progress("Training", steps) as advance:

        class Counter(PrinterCallback):
            done = 0

            def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
                advance(state.global_step - self.done)
                self.done = state.global_step

        trainer.add_callback(Counter)
        yield


@contextmanager
def labelled_logits_only(model: Any, inputs: Any) -> Iterator[dict[str, Any]]:
    """Inside the block, the model gives its usual loss on the yielded inputs, from far fewer logits."""
    targets = pad(inputs["labels"][:, 1:], (0, 1), value=IGNORED_LABEL).flatten()
    places = (targets != IGNORED_LABEL).nonzero()[:, 0]
    # One row of the tokens that predict a label. The model shifts it by one, so each side gets a spare entry.
    with _logits_only_at(model, pad(places, (0, 1))):
        yield {**inputs, "labels": pad(targets[places], (1, 0), value=IGNORED_LABEL)[None]}


@contextmanager
def _logits_only_at(model: Any, places: torch.Tensor) -> Iterator[None]:
    def select(head: Any, args: tuple[torch.Tensor]) -> torch.Tensor:
        return args[0].flatten(0, 1).index_select(0, places.to(args[0].device))[None]

    with model.get_output_embeddings().register_forward_pre_hook(select):
        yield


def _head_takes_any_tokens(model: Any) -> bool:
    token_ids = torch.arange(3, 19, device=input_device(model)).view(2, 8)
    places = torch.tensor([1, 9, 14], device=token_ids.device)
    with suppress(Exception), _logits_only_at(model, places):
        labels = token_ids.flatten()[places][None]
        return model(input_ids=token_ids, labels=labels).logits.shape[:2] == labels.shape
    return False


def _keeps_packed_examples_apart(model: Any) -> bool:
    if getattr(model.config.get_text_config(), "output_router_logits", False):
        return False  # Without a mask, the experts' balance loss would count the padding.
    positions = torch.arange(8, device=input_device(model))
    example, restarting = positions + 30, positions.repeat(2)[None]

    def predictions(*pieces: torch.Tensor, **options: Any) -> torch.Tensor:
        logits = model(input_ids=torch.cat(pieces)[None], use_cache=False, **options).logits
        return logits[0, -len(example) :].float().log_softmax(-1)

    with suppress(Exception):
        alone, packed = predictions(example), predictions(positions + 10, example, position_ids=restarting)
        effect_of_context = (predictions(positions + 10, example) - alone).norm()
        leak = (predictions(positions + 20, example, position_ids=restarting) - packed).norm()
        # Rows of one shape round alike, so a leak shows however small; rows of two shapes differ by rounding.
        return bool(leak <= 1e-4 * effect_of_context and (packed - alone).norm() <= 0.1 * effect_of_context)
    return False
