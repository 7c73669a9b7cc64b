"""One run of a recipe, from its command line to the saved result."""

import copy
import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import torch
from peft import LoraConfig
from transformers import AutoConfig, set_seed

from hier_peft.attention.patching import MethodPatch
from hier_peft.common.config import HierarchyConfig, saved_config
from hier_peft.common.errors import HierPeftError, Stopped
from hier_peft.common.terminal import handling_stop_signals, warn
from hier_peft.data.overlap import describe_overlap
from hier_peft.data.splitting import sample_rows
from hier_peft.models.embeddings import merged
from hier_peft.models.precision import EXAMPLES
from hier_peft.models.saved import SavedModel, loading
from hier_peft.models.seen import SeenTheorems
from hier_peft.regularizer.account import opening_line
from hier_peft.regularizer.callback import HierarchyRegularizer
from hier_peft.regularizer.whole_loading import WholeLoading
from hier_peft.training.adapter_settings import take_adapters_settings
from hier_peft.training.arguments import RecipeArguments
from hier_peft.training.corpus import Corpus, fit_tagger, load_corpus
from hier_peft.training.guard import Guard
from hier_peft.training.half_precision import Precision
from hier_peft.training.hardware import build_training_arguments
from hier_peft.training.preflight import Flags, preflight
from hier_peft.training.pushing import Pusher
from hier_peft.training.recipes import Recipe, get_recipe
from hier_peft.training.resuming import (
    find_checkpoint,
    recorded_identity,
    refuse_changes,
    refuse_lost_optimizer,
    resumed_identity,
    resumed_run,
    settings_kept_on_resuming,
)
from hier_peft.training.saving import naming_file_errors, save_result
from hier_peft.training.trainer import RecipeTrainer, StepTrainer, final_evaluation, showing_steps


class Run:
    """Settings, tokenizer and data, all checked before any weights are loaded. Making one writes no output."""

    def __init__(self, recipe: Recipe | str, flags: Flags) -> None:
        self.recipe, self._pushes = get_recipe(recipe), False
        self._settings, self.hardware, self.options, self._folder = preflight(self.recipe, flags)
        self.is_sharded = bool(self._settings.values.get("deepspeed"))
        self._saved = SavedModel.find(self.options.model_name_or_path, {})
        if self._saved.is_adapter and self.is_sharded and not self.recipe.trains_adapter:
            raise HierPeftError("DeepSpeed cannot start from an adapter. Merge it first, with `hier-peft merge`.")
        if self._saved.is_adapter or self.recipe.trl_method:
            keeps_adapter = self._saved.is_adapter and self.recipe.trains_adapter
            take_adapters_settings(self._settings, self._saved, saved_config(self._saved.name), keeps_adapter)
        named_checkpoint = self._settings.values.get("resume_from_checkpoint")
        resumed, data_rules = resumed_run(self._folder, named_checkpoint, self.options.overwrite_output_dir)
        if resumed and self._settings.is_default("hierarchy_weight"):
            self._settings.change("hierarchy_weight", str(resumed.weight), "as the run that is resumed began")
        self._fit_defaults(resumed_identity(self._folder, named_checkpoint, self.options.overwrite_output_dir))
        self.options = self._settings.build(RecipeArguments)
        kind = self.recipe.trainer_arguments
        self.args: Any = build_training_arguments(kind, self._settings, self.hardware, self.options.dry_run)
        self._precision = Precision(self._settings, self.options, self.args)

        named = self._read_data(resumed, data_rules)
        self.hierarchy = named.updated(prompt_format=self.corpus.prompt_format)
        self.model_config = self._checked_model_config()

        self._identity = self._identify(data_rules)
        epochs, steps = self.args.num_train_epochs, self.args.max_steps
        self._steps = steps if steps > 0 else math.ceil(epochs * math.ceil(self._steps_an_epoch))
        overwrites = self.options.overwrite_output_dir
        self.checkpoint = find_checkpoint(self._folder, self.args.resume_from_checkpoint, overwrites, self._steps)
        if self.checkpoint:
            # Earlier releases saved the format that was named, whatever the data was in.
            now = named if resumed and not named.differences(resumed) else self.hierarchy
            refuse_changes(self.checkpoint, now, self._identity, self.options.allow_changed_settings)
            if not self.options.allow_changed_settings:
                refuse_lost_optimizer(self.checkpoint, self.is_sharded)

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.options.dtype)

    def say(self, *lines: str) -> None:
        if self.args.process_index == 0:
            print(*lines, sep="\n", flush=True)

    def plan(self) -> list[str]:
        args, hierarchy, devices = self.args, self.hierarchy, self.hardware.processes
        lines = [
            *self.corpus.notes,
            *(f"Changed {change}." for change in self._settings.changes),
            *self._settings.notes,
        ]
        if self._saved.is_adapter:
            lines.append(f"Starting from the adapter's weights, on its base {self._saved.base}.")
        lines += [
            f"Training {self.options.model_name_or_path} for {self._steps:,} steps on {len(self.corpus.train):,} "
            f"examples ({self._identity['training tokens']:,} tokens).",
            f"Batch: {self._batch_size} examples = {args.per_device_train_batch_size} a device × "
            f"{args.gradient_accumulation_steps} accumulated × {devices} {self.hardware.kind}.",
        ]
        if self.options.dry_run:  # In a real run, the regularizer says this itself.
            lines.append(f"With the {opening_line(hierarchy, self._depth)}")
            if overlap := describe_overlap(self.corpus.train, self.corpus.eval):
                lines.append(overlap)
        if self.checkpoint:
            lines.append(f"Resuming from {self.checkpoint}.")
        if self._folder.holds_result:
            lines.append(
                f"{self._folder.path} holds a finished run. It is replaced only once the new weights are whole."
            )
        return lines

    def load_model(self, **options: Any) -> Any:
        """The base model. `options` go to `from_pretrained`. Half precision is tried first, and may be given up."""
        examples = sample_rows(self.corpus.train, EXAMPLES, self.args.seed)
        resumed = recorded_identity(self.checkpoint) if self.checkpoint else None
        options = self._precision.settle(self._load, options, self.model_config, examples, resumed)
        set_seed(self.args.seed)  # An adapter is initialised next, before the Trainer has seeded.
        return self._load(dtype=self.dtype, **options)

    def _load(self, **options: Any) -> Any:
        options.setdefault("attn_implementation", self.options.attn_implementation)
        model = self._saved.load_base(**self._base_options | options)
        if self._saved.is_adapter and not self.recipe.trains_adapter:
            return merged(self._saved.with_adapter(model)).requires_grad_()
        if self._saved.is_adapter:
            self._saved.fit_vocabulary(model)
        return model

    def lora_config(self) -> LoraConfig:
        """That of the flags, or of the adapter that is trained further. `make_trainer` loads that one's weights."""
        if self._saved.is_adapter:
            config = copy.deepcopy(self._saved.peft_config)
            config.inference_mode, config.lora_dropout = False, self.options.lora_dropout
            return config
        targets = self.options.lora_target_modules
        return LoraConfig(
            task_type="CAUSAL_LM",
            r=self.options.lora_r,
            lora_alpha=self.options.lora_alpha,
            lora_dropout=self.options.lora_dropout,
            target_modules="all-linear" if targets in (None, ["all-linear"]) else targets,
        )

    def make_trainer(self, model: Any, *rewards: Any) -> RecipeTrainer:
        """`rewards` are for GRPO."""
        if self._saved.is_adapter and self.recipe.trains_adapter:
            self._saved.load_adapter_weights(model)
        # The Trainer would push the whole folder.
        self._pushes, self.args.push_to_hub = self._pushes or self.args.push_to_hub, False
        with self._claim():  # The Trainer would meet a read-only folder with a traceback.
            trainer = self._new_trainer(model, *rewards)
        if self._pushes:
            trainer.add_callback(Pusher(trainer))
        return trainer

    def train(self, trainer: RecipeTrainer) -> dict[str, float]:
        """Train or resume, evaluate, save, and push if asked to. Returns the final metrics."""
        regularizers = [c for c in trainer.callback_handler.callbacks if isinstance(c, HierarchyRegularizer)]
        for regularizer in regularizers:
            regularizer.data_description = self.corpus.description
            regularizer.earlier_adapter = self._saved.name if self._saved.is_adapter else None
        if not regularizers:
            warn("Training without the flow loss: add_hierarchy_loss was not called.", stacklevel=2)
            for name, wrapper in WholeLoading(trainer).wrappers().items():  # A regularizer brings these along.
                MethodPatch(trainer, name, wrapper)
        self._identity["precision"] = self._precision.name  # Only now is it known, so it is never refused as a change.
        trainer.accelerator.wait_for_everyone()  # Each rank has now read the folder as it was.
        with self._claim(), naming_file_errors(self._folder.path):
            metrics = self._take_steps(trainer)
            if self.corpus.eval is not None:
                metrics |= final_evaluation(trainer)
            if self.recipe.trl_method and "ref" in getattr(trainer.model, "peft_config", ()):
                cast(Any, trainer.model).delete_adapter("ref")  # TRL's copy of the adapter that the run began with
            save_result(trainer, self._folder, metrics, self._identity)
        self.say(f"Saved to {self._folder.path}.")
        for pusher in (c for c in trainer.callback_handler.callbacks if isinstance(c, Pusher)):
            pusher.push_result(self._folder.path)
        if self.corpus.eval is not None:
            flow = f", flow loss {metrics['eval_flow_loss']:.3g}" if "eval_flow_loss" in metrics else ""
            self.say(f"On {len(self.corpus.eval):,} held-out examples: {self._describe_evaluation(metrics)}{flow}.")
        return metrics

    def _fit_defaults(self, began_with: dict[str, Any]) -> None:
        """For a recipe whose defaults depend on the model, or on the identity of the run that is resumed."""

    def _keep_default(self, name: str, began_with: dict[str, Any]) -> None:
        """A default may have changed since the run began."""
        if name in began_with and self._settings.is_default(name):
            self._settings.change(name, began_with[name], "as the run that is resumed began")

    def _load_corpus(self, seen: SeenTheorems, data_rules: int) -> Corpus:
        return load_corpus(self.options, self.tokenizer, self.args.seed, seen, data_rules)

    @property
    def _steps_an_epoch(self) -> float:
        return len(self.corpus.train) / self._batch_size

    @property
    def _trainer_data(self) -> dict[str, Any]:
        return {
            "processing_class": self.tokenizer,
            "train_dataset": self.corpus.train,
            "eval_dataset": self.corpus.eval,
        }

    def _new_trainer(self, model: Any, *rewards: Any) -> RecipeTrainer:
        return StepTrainer(model, self.args, **self._trainer_data)

    def _describe_evaluation(self, metrics: dict[str, float]) -> str:
        return f"LM loss {metrics['eval_loss']:.4g}"

    def _claim(self) -> AbstractContextManager[None]:
        return self._folder.claimed() if self.args.process_index == 0 else nullcontext()

    def _take_steps(self, trainer: RecipeTrainer) -> dict[str, float]:
        def begin() -> None:
            if self.args.should_save:
                self._folder.begin(self._identity, self.options.overwrite_output_dir)

        if self.args.process_index == 0:
            self._folder.refuse_if_changed()
        guard = Guard(trainer, after_first_step=begin)
        trainer.add_callback(guard)
        with handling_stop_signals(guard.on_signal), showing_steps(trainer, self._steps):
            metrics = trainer.train(resume_from_checkpoint=str(self.checkpoint) if self.checkpoint else None).metrics
        if guard.stopped_early:
            trainer.accelerator.wait_for_everyone()  # A launcher kills the other ranks as soon as one has left.
            how = "The same command" + (
                ", without --overwrite_output_dir," if self.options.overwrite_output_dir else ""
            )
            self.say(f"Stopped after step {trainer.state.global_step}, with a checkpoint. {how} resumes.")
            raise Stopped(guard.signal_number)
        return metrics

    def _read_data(self, resumed: HierarchyConfig | None, data_rules: int) -> HierarchyConfig:
        """Returns the settings as they were named, but with a tagger that suits the data."""
        trained_with = resumed or saved_config(self._saved.name)
        self.tokenizer = self._saved.load_tokenizer(self.options.trust_remote_code, trained_with)
        seen = SeenTheorems().read(*self._saved.seen_files())
        self.corpus = self._load_corpus(seen, data_rules)
        if self.corpus.eval is None and self.args.eval_strategy != "no":
            raise HierPeftError(
                "Nothing is held out to evaluate on. Give --eval_data or an --eval_fraction above 0, or pass "
                "--eval_strategy no and --load_best_model_at_end false."
            )
        named = self.options.hierarchy_config().updated(start_token=trained_with and trained_with.start_token)
        began_with_it = resumed is not None and resumed.tagger == named.tagger
        keeps_tagger = began_with_it or not self._settings.is_default("hierarchy_tagger")
        return fit_tagger(self.corpus, self.tokenizer, named, keeps_tagger, self.args.seed)

    def _identify(self, data_rules: int) -> dict[str, Any]:
        """What must stay the same for a resumed run to be the run that was begun."""
        return {
            "recipe": self.recipe.name,
            "model": self.options.model_name_or_path,
            "training examples": len(self.corpus.train),
            "training tokens": int(self.corpus.lengths.sum()),
            "shortened examples": self.corpus.shortened,
            "data rules": data_rules,
            "batch size": self._batch_size,
            "seed": self.args.seed,
            **settings_kept_on_resuming(self.recipe, self.args, self.options),
        }

    @property
    def _batch_size(self) -> int:
        return self.args.per_device_train_batch_size * self.args.gradient_accumulation_steps * self.hardware.processes

    @property
    def _base_options(self) -> dict[str, Any]:
        return {"trust_remote_code": self.options.trust_remote_code, **self._saved.base_hub_options}

    def _checked_model_config(self) -> Any:
        name = self._saved.base
        with loading(f"The configuration of {name}"):
            config = AutoConfig.from_pretrained(name, **self._base_options)
        depth = self._depth = getattr(config.get_text_config(), "num_hidden_layers", math.inf)
        if self.hierarchy.num_layers > depth:
            raise HierPeftError(f"{name} has {depth} layers. Use --hierarchy_num_layers {depth} or fewer.")
        positions = getattr(config.get_text_config(), "max_position_embeddings", None) or math.inf
        if self.corpus.lengths.max() > positions > 0:
            raise HierPeftError(
                f"{name} takes {positions} tokens, and the data has more. Use --max_length {positions}."
            )
        return config
