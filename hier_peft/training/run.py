"""One run of a recipe, from its command line to the saved result."""

import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig
from transformers import AutoConfig, AutoModelForCausalLM, TrainingArguments, set_seed

from hier_peft.data import load_tokenizer
from hier_peft.errors import HierPeftError, Stopped, import_extra
from hier_peft.regularizer.account import opening_line
from hier_peft.regularizer.callback import HierarchyRegularizer
from hier_peft.terminal import as_command, handling_stop_signals, warn
from hier_peft.training.arguments import CHECKPOINTING, RecipeArguments, parse_settings
from hier_peft.training.corpus import fit_splits, load_corpus
from hier_peft.training.estimate import estimate_memory, long_batch_tokens
from hier_peft.training.guard import Guard
from hier_peft.training.hardware import Hardware, fit_to_hardware, set_up_deepspeed, use_every_gpu
from hier_peft.training.output_folder import OutputFolder
from hier_peft.training.trainer import StepTrainer


def run_recipe(recipe: str, train: Callable[["Run"], Any], description: str | None = None) -> None:
    """The frame of a script: read its command line, check all that can be checked, and call `train`."""
    try:
        with as_command():
            run = Run(recipe, sys.argv[1:], description)
            run.say(*run.plan())
            if run.options.dry_run:
                run.say(*run.estimate(), "Dry run: all checks passed, and nothing was trained.")
            else:
                train(run)
    finally:
        if torch.distributed.is_initialized() and sys.exception() is None:
            torch.distributed.destroy_process_group()


class Run:
    """Settings, tokenizer and data, all checked before any weights are loaded. `recipe` names the defaults."""

    def __init__(self, recipe: str, argv: list[str], description: str | None = None) -> None:
        self.recipe = recipe
        settings = self._settings = parse_settings(recipe, argv, description)
        self.hardware = Hardware.find(settings.values.get("use_cpu", False))
        fit_to_hardware(settings, self.hardware)
        fit_splits(settings)
        self.options: RecipeArguments = settings.build(RecipeArguments)
        self.hierarchy = self.options.hierarchy_config()
        self._folder = OutputFolder(Path(settings.values["output_dir"]), self.hierarchy)
        if not self.options.overwrite_output_dir and not settings.values.get("resume_from_checkpoint"):
            self._folder.refuse_overwriting()
        if recipe == "qlora":
            import_extra("bitsandbytes", "QLoRA")
        if not self.options.dry_run:
            use_every_gpu(self.hardware, argv)

        self.args = self._training_arguments()
        self.tokenizer = load_tokenizer(self.options.model_name_or_path, self.options.trust_remote_code)
        self.corpus = load_corpus(self.options, self.tokenizer, self.hierarchy, self.args.seed)
        if self.corpus.eval is None and self.args.eval_strategy != "no":
            raise HierPeftError("--eval_fraction 0 needs --eval_strategy no and --load_best_model_at_end false.")
        self.model_config = self._checked_model_config()
        self._batch_size = (
            self.args.per_device_train_batch_size * self.args.gradient_accumulation_steps * self.hardware.processes
        )
        self._identity = {
            "recipe": recipe,
            "model": self.options.model_name_or_path,
            "training examples": len(self.corpus.train),
            "training tokens": int(self.corpus.lengths.sum()),
            "shortened examples": self.corpus.shortened,
            "batch size": self._batch_size,
            "seed": self.args.seed,
        }
        self.checkpoint = self._checkpoint_to_resume()

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.options.dtype)

    @property
    def checkpointing(self) -> bool:
        return bool(getattr(self.args, CHECKPOINTING))

    def say(self, *lines: str) -> None:
        if self.args.process_index == 0:
            print(*lines, sep="\n", flush=True)

    def plan(self) -> list[str]:
        args, hierarchy, devices = self.args, self.hierarchy, self.hardware.processes
        steps_an_epoch = math.ceil(len(self.corpus.train) / self._batch_size)
        steps = args.max_steps if args.max_steps > 0 else math.ceil(args.num_train_epochs * steps_an_epoch)
        return [
            *self.corpus.notes,
            *(f"Changed {change}." for change in self._settings.changes),
            f"Training {self.options.model_name_or_path} for {steps:,} steps on {len(self.corpus.train):,} examples "
            f"({self._identity['training tokens']:,} tokens).",
            f"Batch: {self._batch_size} examples = {args.per_device_train_batch_size} a device × "
            f"{args.gradient_accumulation_steps} accumulated × {devices} {self.hardware.kind}.",
            # In a real run, the regularizer says this itself.
            *([f"With the {opening_line(hierarchy, self._depth)}"] if self.options.dry_run else []),
            *([f"Resuming from {self.checkpoint}."] if self.checkpoint else []),
        ]

    def estimate(self) -> list[str]:
        return estimate_memory(
            self.model_config,
            lora=None if self.recipe == "pythia_full" else self.lora_config(),
            weight_bytes=0.6 if self.recipe == "qlora" else self.dtype.itemsize,
            shards=self.hardware.processes if self._is_sharded else 1,
            batch_tokens=long_batch_tokens(self.corpus.lengths, self.args.per_device_train_batch_size),
            activation_bytes=2 if self.args.fp16 or self.args.bf16 else 4,
            checkpointing=self.checkpointing,
            hardware=self.hardware,
            trust_remote_code=self.options.trust_remote_code,
        )

    def load_model(self, **options: Any) -> Any:
        """The base model. `options` go to `from_pretrained`."""
        set_seed(self.args.seed)  # An adapter is initialised next, before the Trainer has seeded.
        try:
            return AutoModelForCausalLM.from_pretrained(
                self.options.model_name_or_path,
                dtype=self.dtype,
                attn_implementation=self.options.attn_implementation,
                trust_remote_code=self.options.trust_remote_code,
                **options,
            )
        except (OSError, ValueError, ImportError) as error:
            raise HierPeftError(f"{self.options.model_name_or_path} cannot be loaded: {error}") from error

    def lora_config(self) -> LoraConfig:
        targets = self.options.lora_target_modules
        return LoraConfig(
            task_type="CAUSAL_LM",
            r=self.options.lora_r,
            lora_alpha=self.options.lora_alpha,
            lora_dropout=self.options.lora_dropout,
            target_modules="all-linear" if targets in (None, ["all-linear"]) else targets,
        )

    def make_trainer(self, model: Any) -> StepTrainer:
        return StepTrainer(
            model, self.args, self.tokenizer, train_dataset=self.corpus.train, eval_dataset=self.corpus.eval
        )

    def train(self, trainer: StepTrainer) -> dict[str, float]:
        """Train or resume, evaluate, save, and push if asked to. Returns the final metrics."""
        regularizers = [c for c in trainer.callback_handler.callbacks if isinstance(c, HierarchyRegularizer)]
        for regularizer in regularizers:
            regularizer.data_description = self.corpus.description
        if not regularizers:
            warn("Training without the flow loss: add_hierarchy_loss was not called.", stacklevel=2)
        trainer.accelerator.wait_for_everyone()  # Each rank has now read the folder as it was.
        if self.args.should_save:
            if self.options.overwrite_output_dir:
                self._folder.clear()
            self._folder.record(self._identity, finished=False)

        guard = Guard(trainer)
        trainer.add_callback(guard)
        with handling_stop_signals(guard.on_signal):
            metrics = trainer.train(resume_from_checkpoint=str(self.checkpoint) if self.checkpoint else None).metrics
        if guard.stopped_early:
            trainer.accelerator.wait_for_everyone()  # A launcher kills the other ranks as soon as one has left.
            how = "The same command" + (
                ", without --overwrite_output_dir," if self.options.overwrite_output_dir else ""
            )
            self.say(f"Stopped after step {trainer.state.global_step}, with a checkpoint. {how} resumes.")
            raise Stopped(guard.signal_number)

        if self.corpus.eval is not None:
            metrics |= _final_evaluation(trainer)
        trainer.save_metrics("all", metrics, combined=False)
        trainer.save_state()
        trainer.save_model()
        if self.args.should_save:
            self._folder.record(self._identity, finished=True)
        self.say(f"Saved to {self._folder.path}.")
        if self.corpus.eval is not None:
            flow = f", flow loss {metrics['eval_flow_loss']:.3g}" if "eval_flow_loss" in metrics else ""
            self.say(f"On {len(self.corpus.eval):,} held-out examples: LM loss {metrics['eval_loss']:.4g}{flow}.")
        return metrics

    def _training_arguments(self) -> TrainingArguments:
        values = self._settings.values
        self._is_sharded = bool(values.get("deepspeed"))
        if self._is_sharded and self.options.dry_run:
            import_extra("deepspeed", "Training on several devices with this recipe")
            values["deepspeed"] = None
        elif self._is_sharded:
            set_up_deepspeed(values, on_cpu=self.hardware.kind == "cpu")
        if token := values.pop("hub_token", None):
            os.environ["HF_TOKEN"] = token  # Trainer would pickle it into training_args.bin, and push that.
        values.setdefault("logging_nan_inf_filter", False)
        return self._settings.build(TrainingArguments)

    def _checked_model_config(self) -> Any:
        name = self.options.model_name_or_path
        try:
            config = AutoConfig.from_pretrained(name, trust_remote_code=self.options.trust_remote_code)
        except (OSError, ValueError) as error:
            raise HierPeftError(f"The configuration of {name} cannot be loaded: {error}") from error
        depth = self._depth = getattr(config.get_text_config(), "num_hidden_layers", math.inf)
        if self.hierarchy.num_layers > depth:
            raise HierPeftError(f"{name} has {depth} layers. Use --hierarchy_num_layers {depth} or fewer.")
        positions = getattr(config.get_text_config(), "max_position_embeddings", None) or math.inf
        if self.corpus.lengths.max() > positions > 0:
            raise HierPeftError(
                f"{name} takes {positions} tokens, and the data has more. Use --max_length {positions}."
            )
        return config

    def _checkpoint_to_resume(self) -> Path | None:
        named = self.args.resume_from_checkpoint
        if self.options.overwrite_output_dir:
            if named:
                raise HierPeftError("--overwrite_output_dir deletes checkpoints; leave it out to resume from one.")
            return None
        checkpoint = Path(named) if named and named.lower() != "true" else self._folder.last_checkpoint()
        if named and not (checkpoint and (checkpoint / "trainer_state.json").is_file()):
            raise HierPeftError(f"--resume_from_checkpoint: {checkpoint or self._folder.path} has no whole checkpoint.")
        if checkpoint and not self.options.allow_changed_settings:
            self._folder.refuse_changes(checkpoint, self._identity)
        return checkpoint


def _final_evaluation(trainer: StepTrainer) -> dict[str, float]:
    """Of the weights that will be saved. If training has evaluated those already, it is not done again."""
    state = trainer.state
    has_best = trainer.args.load_best_model_at_end and state.best_model_checkpoint
    step = int(str(state.best_model_checkpoint).rpartition("-")[2]) if has_best else state.global_step
    for entry in reversed(state.log_history):
        if entry["step"] == step and "eval_loss" in entry:
            metrics = {key: value for key, value in entry.items() if key.startswith("eval_")}
            trainer.log(dict(metrics))  # The card and the reports take the last evaluation for the result.
            return metrics
    return trainer.evaluate()
