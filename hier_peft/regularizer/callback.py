"""`add_hierarchy_loss(trainer)`: adds λ · flow to the loss of a Trainer that already exists.

A callback sees neither batch nor loss, so the regularizer wraps a few methods of the trainer's instance. That works
for subclasses too, even those whose `compute_loss` never calls its parent's.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import torch
from transformers import Trainer, TrainerCallback
from transformers.trainer_utils import get_last_checkpoint

from hier_peft.attention.batch import LEVELS_KEY
from hier_peft.attention.flow import FlowLoss
from hier_peft.attention.patching import MethodPatch
from hier_peft.common.config import CONFIG_NAME, HierarchyConfig, HierarchySettings, Unchosen
from hier_peft.common.errors import HierPeftError
from hier_peft.common.terminal import warn
from hier_peft.data.overlap import count_held_out, describe_overlap, theorem_names
from hier_peft.data.prompts.formats import get_prompt_format
from hier_peft.data.prompts.recognizing import template_of
from hier_peft.models.card import Training
from hier_peft.regularizer.account import Account, opening_line, say
from hier_peft.regularizer.levels_column import wrappers_that_keep_levels
from hier_peft.regularizer.meters import EvaluationMeter, Totals, sum_over_ranks
from hier_peft.regularizer.objectives import FINE_TUNING, objective_of
from hier_peft.regularizer.saving import Saver
from hier_peft.regularizer.seen_data import SeenData
from hier_peft.regularizer.steering import Steering
from hier_peft.regularizer.step_loss import StepLoss
from hier_peft.regularizer.trainer_checks import check_trainer, find_tokenizer, forget_probes, is_ready_to_run
from hier_peft.regularizer.whole_loading import WholeLoading
from hier_peft.taggers.registry import get_tagger, saved_name

Method = Callable[..., Any]

# Even if only 2% of the data has a limited pair, this many examples show one 98 times in 100.
EXAMPLES_BEFORE_WARNING = 200


def add_hierarchy_loss(
    trainer: Trainer, config: HierarchyConfig | None = None, **settings: Unpack[HierarchySettings]
) -> "HierarchyRegularizer":
    """Make a trainer minimise its own loss plus `λ · flow_loss`.

    Args:
        trainer: A `Trainer`, TRL's `SFTTrainer`, `DPOTrainer` or `GRPOTrainer`, or a subclass, not yet trained.
        config: The settings. By default λ is found automatically, and the data chooses the tagger.
        settings: Fields of `HierarchyConfig`, such as `weight`, which override `config`.

    Returns:
        The callback that it installed, whose `remove()` undoes it all.

    Example:
        >>> regularizer = add_hierarchy_loss(trainer)
        >>> result = trainer.train()
        {'loss': ..., 'lm_loss': ..., 'flow_loss': ...}
    """
    check_trainer(trainer)
    regularizer = HierarchyRegularizer(config, **settings)
    present = [callback for callback in trainer.callback_handler.callbacks if isinstance(callback, type(regularizer))]
    if len(present) > 1 or any(callback.trainer is trainer for callback in present):
        raise HierPeftError(
            "This trainer already has a HierarchyRegularizer, and a second would count the flow loss twice. "
            "To change the settings, call .remove() on the first."
        )
    if present:
        if (config is not None or settings) and (conflicts := regularizer.config.differences(present[0].config)):
            raise HierPeftError(
                f"The HierarchyRegularizer in callbacks=[…] has other settings ({'; '.join(conflicts)}). "
                "Give them in one place."
            )
        regularizer = present[0]
    regularizer._attach(trainer)
    return regularizer


class HierarchyRegularizer(TrainerCallback):
    """The callback that `add_hierarchy_loss` installs. One that is in `callbacks=[…]` already is adopted.

    Args:
        config, settings: As in `add_hierarchy_loss`.

    Example:
        >>> regularizer = add_hierarchy_loss(trainer)
        >>> regularizer.weight  # the λ of the next step
        0.1
        >>> regularizer.remove()  # restores the model and the trainer
    """

    def __init__(self, config: HierarchyConfig | None = None, **settings: Unpack[HierarchySettings]) -> None:
        if not isinstance(config, HierarchyConfig | None):
            raise HierPeftError(f"config must be a HierarchyConfig, not {config!r}. Name each setting: weight=0.1.")
        self.config = (config or HierarchyConfig()).updated(**settings)
        get_tagger(self.config.tagger, self.config.merge_levels)
        self.trainer: Any = None
        self.data_description: str | None = None
        """What the model card says that the model was trained on."""
        self.earlier_adapter: str | None = None
        """The adapter from which the model card says that training started."""
        self._saver: Any = None
        self._objective = FINE_TUNING
        self._patches: list[MethodPatch] = []
        self._model_patches: list[MethodPatch] = []
        self._flow_loss: FlowLoss | None = None
        self._evaluation: EvaluationMeter | None = None
        self._steering = Steering()
        self._step, self._since_log = StepLoss(), Totals()
        self._seen = SeenData(self._named_config())
        self._account = Account(self._named_config(), self._seen)
        self._may_be_idle = self._evaluates_on_seen = False
        self._checkpoint: Path | None = None
        self._resumed_at = 0
        self._changes_on_resuming: list[str] = []

    @property
    def weight(self) -> float:
        """The λ of the next step."""
        return self._steering.auto_weight if isinstance(self.config.weight, str) else self.config.weight

    def remove(self) -> None:
        if self.trainer is None:
            return
        self._release_model()
        while self._patches:
            self._patches.pop().undo()
        if LEVELS_KEY in (self.trainer._signature_columns or ()):
            self.trainer._signature_columns.remove(LEVELS_KEY)
        self.trainer.remove_callback(self)
        self._saver.remove()
        self.trainer = self._saver = None

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write the settings, the state and the model card. Every save of the trainer or its model does this."""
        if self._saver is None:
            self._seen.config_to_save(self.config).save_pretrained(folder)
        else:
            self._saver.write(folder)

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        if self.trainer is None:
            raise HierPeftError(
                "A HierarchyRegularizer in callbacks=[…] cannot reach the loss by itself. "
                "Call add_hierarchy_loss(trainer) before trainer.train(); it adopts this one."
            )
        if self.config.prompt_format is not None:
            get_prompt_format(self.config.prompt_format)  # A misspelt one would only show when the model is used.
        self._look_at_theorems()
        self._resumed_at = self.trainer.state.global_step
        self._saver.begin_run()
        self._step, self._since_log = StepLoss(), Totals()
        self._account = Account(self._named_config(), self._seen)
        self._may_be_idle = self.weight > 0 and not self._steering.limited_examples
        # By now the model may have been rebuilt, sharded, patched or frozen.
        self._release_model()
        flow_loss = self._prepare_model(for_training=True)
        self._say(opening_line(self._named_config(), len(flow_loss.layers)))

    def on_pre_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        if not isinstance(self._step.totals.lm_loss, torch.Tensor):
            raise HierPeftError(
                f"This step of {type(self.trainer).__name__} went round the flow loss. A trainer must get its batches "
                "from self.get_batch_samples and its loss from self.compute_loss, and neither may be replaced after "
                "add_hierarchy_loss. In a step of your own, use hier_peft.FlowLoss."
            )

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        step = self._step.totals.over_ranks(self.trainer.accelerator) + Totals(steps=1)
        if self._objective is not FINE_TUNING and step.examples != self._step.examples:
            raise HierPeftError(
                f"This step of {type(self.trainer).__name__} trained on {step.examples:g} sequences, where its batches "
                f"promised {self._step.examples:g}, so the flow loss was not their mean. A trainer that drops or adds "
                "sequences is not supported."
            )
        self._step = StepLoss()
        self._since_log += step
        self._account.add(step)
        scale = self._objective.fixed_scale or step.lm_loss
        self._steering.update(replace(step, lm_loss=scale), state.global_step, state.max_steps)
        self._warn_if_idle(EXAMPLES_BEFORE_WARNING if 2 * state.global_step < state.max_steps else 32)

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self._step = StepLoss()
        self._saver.end_run()
        if not self._account.totals.steps:
            return
        self._say(self._account.closing_line(self._steering))
        self._warn_if_idle(1)
        if self.weight and self._steering.limited_examples and (shortfall := self._account.shortfall(self._steering)):
            self._warn(shortfall)

    def on_push_begin(self, args: Any, *others: Any, **kwargs: Any) -> None:
        # A push during training copies the weights, and nothing of ours, from the checkpoint to this folder.
        self._saver.write_on_main_process(args.output_dir)

    def _attach(self, trainer: Trainer) -> None:
        if self.trainer is not None:
            raise HierPeftError("This HierarchyRegularizer serves another trainer. Make one for each trainer.")
        self.trainer, self._saver, self._objective = trainer, Saver(trainer, self._describe), objective_of(trainer)
        try:
            if is_ready_to_run(trainer):
                self._prepare_model(for_training=trainer.train_dataset is not None)
        except BaseException:
            self._release_model()
            self.trainer = self._saver = None
            raise
        wrappers: dict[str, Method] = {
            "train": self._train,
            "get_batch_samples": self._get_batch_samples,
            "compute_loss": self._compute_loss,
            "evaluation_loop": self._evaluation_loop,
            "log": self._log,
            "save_model": self._saver.save_model,
            "create_model_card": self._saver.create_model_card,
            **WholeLoading(trainer).wrappers(),
        }
        if self._objective is FINE_TUNING:
            wrappers |= wrappers_that_keep_levels(trainer)
        self._patches = [MethodPatch(trainer, name, wrapper) for name, wrapper in wrappers.items()]
        if self not in trainer.callback_handler.callbacks:
            trainer.add_callback(self)

    def _prepare_model(self, for_training: bool = False) -> FlowLoss:
        model = self.trainer.model
        if self._flow_loss is None or self._flow_loss.model is not model:
            self._release_model()
            with self.trainer.accelerator.autocast():
                self._flow_loss = FlowLoss(model, find_tokenizer(self.trainer), self.config)
                if for_training:
                    self._flow_loss.check_trainable()
            forget_probes(self.trainer)
            if hasattr(model, "save_pretrained"):
                self._model_patches = [MethodPatch(model, "save_pretrained", self._saver.save_pretrained)]
        return self._flow_loss

    def _release_model(self) -> None:
        while self._model_patches:
            self._model_patches.pop().undo()
        if self._flow_loss is not None:
            self._flow_loss.remove()
            self._flow_loss = None

    def _look_at_theorems(self) -> None:
        """The data is the user's to choose. What it has is recorded, so that no score is later given on it."""
        train = self.trainer.train_dataset
        self._saver.add_seen(theorem_names(train), self._checkpoint)
        overlap = describe_overlap(train, self.trainer.eval_dataset)
        self._evaluates_on_seen = bool(overlap)
        if overlap:
            self._warn(overlap)
        if count := count_held_out(train):
            self._warn(f"Training on {count:,} examples of held-out or benchmark theorems. `prove` won't score them.")

    def _named_config(self) -> HierarchyConfig:
        return self.config.updated(tagger=saved_name(self.config.tagger))

    def _describe(self) -> tuple[Training, Steering]:
        config = self._seen.config_to_save(self.config)
        training = Training(
            self.trainer,
            config,
            find_tokenizer(self.trainer),
            objective=self._objective.name,
            example_format=config.prompt_format or template_of(self._seen.example_text),
            data_description=self.data_description,
            earlier_adapter=self.earlier_adapter,
            had_limited_pairs=bool(self._steering.limited_examples or self._account.totals.limited_examples),
            evaluates_on_seen=self._evaluates_on_seen,
            resumed_at=self._resumed_at,
            changes_on_resuming=self._changes_on_resuming,
        )
        return training, self._steering

    def _warn_if_idle(self, after_examples: int) -> None:
        totals = self._account.totals
        if self._may_be_idle and not totals.limited_examples and totals.examples >= after_examples:
            self._may_be_idle = False
            self._warn(self._account.nothing_to_act_on())

    def _say(self, line: str) -> None:
        if self.trainer.is_world_process_zero():
            say(line)

    def _warn(self, message: str) -> None:
        if self.trainer.is_world_process_zero():
            warn(message)

    def _train(self, train: Method, *args: Any, **kwargs: Any) -> Any:
        checkpoint = args[0] if args else kwargs.get("resume_from_checkpoint")
        if checkpoint is True and Path(self.trainer.args.output_dir).is_dir():
            checkpoint = get_last_checkpoint(self.trainer.args.output_dir)
        self._checkpoint = Path(checkpoint) if isinstance(checkpoint, str | os.PathLike) else None
        self._steering, self._changes_on_resuming = Steering(), ["there was no flow loss"]
        if self._checkpoint and (self._checkpoint / CONFIG_NAME).is_file():
            saved = HierarchyConfig.from_pretrained(self._checkpoint)
            self._seen.resume(saved)
            if isinstance(self.config.weight, Unchosen):
                self.config = self.config.updated(weight=saved.weight)
            self._changes_on_resuming = changes = self._named_config().differences(saved)
            if changes:
                self._warn(f"Resuming {checkpoint} with other hierarchy settings: {'; '.join(changes)}.")
            if not self._named_config().updated(prompt_format=saved.prompt_format).differences(saved):
                self._steering = Steering.load(self._checkpoint)
        return train(*args, **kwargs)

    def _get_batch_samples(self, get_batch_samples: Method, *args: Any, **kwargs: Any) -> Any:
        batches, num_items_in_batch = get_batch_samples(*args, **kwargs)
        count = self._objective.count(self.trainer, batches, find_tokenizer(self.trainer))
        (self._step.examples,) = sum_over_ranks(self.trainer.accelerator, count)
        return batches, num_items_in_batch

    def _compute_loss(
        self, compute_loss: Method, model: Any, inputs: Mapping[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        is_training = self._evaluation is None and (model.training or torch.is_grad_enabled())
        weight = self.weight if is_training else 0.0
        sequences = self._objective.sequences(inputs)
        with self._prepare_model().record(sequences, with_grad=weight > 0) as flow:
            result = compute_loss(model, {k: v for k, v in inputs.items() if k != LEVELS_KEY}, *args, **kwargs)
        if not is_training:
            if self._evaluation is not None:
                self._evaluation.add(flow, self.trainer.accelerator)
            return result

        if self._step.examples is not None:
            self._seen.look_at(sequences, find_tokenizer(self.trainer))
        lm_loss = result[0] if isinstance(result, tuple) else result
        num_items = args[1] if len(args) > 1 else kwargs.get("num_items_in_batch")
        loss = self._step.add(self.trainer, lm_loss, flow, weight, num_items)
        return (loss, *result[1:]) if isinstance(result, tuple) else loss

    def _evaluation_loop(self, evaluation_loop: Method, *args: Any, **kwargs: Any) -> Any:
        meter = self._evaluation = EvaluationMeter(self.trainer.args.eval_batch_size, self._objective.sequences_a_row)
        try:
            output = evaluation_loop(*args, **kwargs)
        finally:
            self._evaluation = None
        prefix = args[4] if len(args) > 4 else kwargs.get("metric_key_prefix", "eval")
        output.metrics.update(meter.report(self.trainer.accelerator, prefix))
        return output

    def _log(self, log: Method, logs: dict[str, float], *args: Any, **kwargs: Any) -> Any:
        # `on_log` would be too late for `log_history`, and for the reporters that come before this callback.
        if "loss" in logs and self._since_log.steps:
            logs.update(self._since_log.report(self._objective.loss_key))
            if self.config.weight == "auto":
                logs["hierarchy_weight"] = self.weight
            self._since_log = Totals()
        elif "train_loss" in logs and self._account.totals.steps:
            logs.update(self._account.totals.report(self._objective.loss_key, "train_"))
        return log(logs, *args, **kwargs)
