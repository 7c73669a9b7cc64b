"""One run of a recipe, from its command line to the saved result."""

import json
import math
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig
from transformers import AutoConfig, set_seed

from hier_peft.config import saved_config
from hier_peft.data.overlap import describe_overlap
from hier_peft.data.splitting import sample_rows
from hier_peft.errors import HierPeftError, Stopped, import_extra
from hier_peft.files import write_whole
from hier_peft.models.embeddings import merged
from hier_peft.models.precision import EXAMPLES
from hier_peft.models.saved import SavedModel, loading
from hier_peft.regularizer.account import opening_line
from hier_peft.regularizer.callback import HierarchyRegularizer
from hier_peft.seen import SeenTheorems
from hier_peft.terminal import handling_stop_signals, is_main_rank, warn
from hier_peft.training.arguments import CHECKPOINTING, RecipeArguments, Settings, parse_settings, settings_from
from hier_peft.training.continuing import EarlierAdapter
from hier_peft.training.corpus import fit_splits, fit_tagger, load_corpus
from hier_peft.training.estimate import estimate_memory, long_batch_tokens
from hier_peft.training.guard import Guard
from hier_peft.training.half_precision import Precision
from hier_peft.training.hardware import Hardware, fit_to_hardware
from hier_peft.training.launcher_settings import take_launcher_settings
from hier_peft.training.output_folder import OutputFolder
from hier_peft.training.pushing import Pusher
from hier_peft.training.resuming import (
    find_checkpoint,
    recorded_identity,
    refuse_changes,
    resumed_run,
    settings_that_a_checkpoint_keeps,
)
from hier_peft.training.saving import naming_file_errors, refuse_partial_weights, save_whole
from hier_peft.training.trainer import StepTrainer, final_evaluation, showing_steps
from hier_peft.training.training_arguments import build_training_arguments

Flags = list[str] | Mapping[str, Any]


class Run:
    """Settings, tokenizer and data, all checked before any weights are loaded. Making one writes no output.

    `recipe` names the defaults, and `argv` has the flags, or the settings by name.
    """

    def __init__(self, recipe: str, argv: Flags, description: str | None = None) -> None:
        self.recipe, self._pushes = recipe, False
        self._settings, self.hardware, self.options, self._folder = _checked_settings(recipe, argv, description)
        self._is_sharded = bool(self._settings.values.get("deepspeed"))
        self._saved = SavedModel.find(self.options.model_name_or_path, {})
        self._earlier = self._find_earlier_adapter()
        named_checkpoint = self._settings.values.get("resume_from_checkpoint")
        resumed, data_rules = resumed_run(self._folder, named_checkpoint, self.options.overwrite_output_dir)
        if resumed and self._settings.is_default("hierarchy_weight"):
            self._settings.change("hierarchy_weight", str(resumed.weight), "as the run that is resumed began")
        self.options = self._settings.build(RecipeArguments)
        self.args = build_training_arguments(self._settings, self.hardware, self.options.dry_run)
        self._precision = Precision(self._settings, self.options, self.args)
        trained_with = resumed or (self._earlier.trained_with if self._earlier else saved_config(self._saved.name))
        self.tokenizer = self._saved.load_tokenizer(self.options.trust_remote_code, trained_with)
        seen = SeenTheorems().read(*self._saved.seen_files())
        self.corpus = load_corpus(self.options, self.tokenizer, self.args.seed, seen, data_rules)
        named = self.options.hierarchy_config().updated(start_token=trained_with and trained_with.start_token)
        keeps_tagger = not self._settings.is_default("hierarchy_tagger") or bool(
            resumed and resumed.tagger == named.tagger
        )
        named = fit_tagger(self.corpus, self.tokenizer, named, keeps_tagger, self.args.seed)
        self.hierarchy = named.updated(prompt_format=self.corpus.prompt_format)
        if self.corpus.eval is None and self.args.eval_strategy != "no":
            raise HierPeftError(
                "Nothing is held out to evaluate on. Give --eval_data or an --eval_fraction above 0, or pass "
                "--eval_strategy no and --load_best_model_at_end false."
            )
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
            "data rules": data_rules,
            "batch size": self._batch_size,
            "seed": self.args.seed,
            **settings_that_a_checkpoint_keeps(recipe, self.args, self.options),
        }
        steps_an_epoch = math.ceil(len(self.corpus.train) / self._batch_size)
        epochs, steps = self.args.num_train_epochs, self.args.max_steps
        self._steps = steps if steps > 0 else math.ceil(epochs * steps_an_epoch)
        overwrites = self.options.overwrite_output_dir
        self.checkpoint = find_checkpoint(self._folder, self.args.resume_from_checkpoint, overwrites, self._steps)
        if self.checkpoint:
            # Earlier releases saved the format that was named, whatever the data was in.
            now = named if resumed and not named.differences(resumed) else self.hierarchy
            refuse_changes(self.checkpoint, now, self._identity, self.options.allow_changed_settings)

    @staticmethod
    def check(recipe: str, argv: Flags, description: str | None = None) -> tuple[int, Path]:
        """Make the checks that take no time. Returns how many processes are still to be started, and the folder."""
        _, hardware, options, folder = _checked_settings(recipe, argv, description)
        return 1 if options.dry_run or "WORLD_SIZE" in os.environ else hardware.processes, folder.path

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
        replacement = f"{self._folder.path} holds a finished run. It is replaced only once the new weights are whole."
        return [
            *self.corpus.notes,
            *(f"Changed {change}." for change in self._settings.changes),
            *self._settings.notes,
            *([f"Starting from the adapter's weights, on its base {self._base}."] if self._earlier else []),
            f"Training {self.options.model_name_or_path} for {self._steps:,} steps on {len(self.corpus.train):,} "
            f"examples ({self._identity['training tokens']:,} tokens).",
            f"Batch: {self._batch_size} examples = {args.per_device_train_batch_size} a device × "
            f"{args.gradient_accumulation_steps} accumulated × {devices} {self.hardware.kind}.",
            # In a real run, the regularizer says this itself.
            *([f"With the {opening_line(hierarchy, self._depth)}"] if self.options.dry_run else []),
            *filter(None, [describe_overlap(self.corpus.train, self.corpus.eval)] if self.options.dry_run else []),
            *([f"Resuming from {self.checkpoint}."] if self.checkpoint else []),
            *([replacement] if self._folder.holds_result else []),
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
        """The base model. `options` go to `from_pretrained`. Half precision is tried first, and may be given up."""
        examples = sample_rows(self.corpus.train, EXAMPLES, self.args.seed)
        resumed = recorded_identity(self.checkpoint) if self.checkpoint else None
        options = self._precision.settle(self._load, options, self.model_config, examples, resumed)
        set_seed(self.args.seed)  # An adapter is initialised next, before the Trainer has seeded.
        return self._load(dtype=self.dtype, **options)

    def _load(self, **options: Any) -> Any:
        options.setdefault("attn_implementation", self.options.attn_implementation)
        model = self._saved.load_base(**self._base_options | options)
        if self._earlier and self.recipe == "pythia_full":
            return merged(self._earlier.saved.with_adapter(model)).requires_grad_()
        if self._earlier:
            self._earlier.saved.fit_vocabulary(model)
        return model

    def lora_config(self) -> LoraConfig:
        """That of the flags, or of the adapter that is trained further. `make_trainer` loads that one's weights."""
        if self._earlier:
            config = self._earlier.peft_config()
            config.lora_dropout = self.options.lora_dropout
            return config
        targets = self.options.lora_target_modules
        return LoraConfig(
            task_type="CAUSAL_LM",
            r=self.options.lora_r,
            lora_alpha=self.options.lora_alpha,
            lora_dropout=self.options.lora_dropout,
            target_modules="all-linear" if targets in (None, ["all-linear"]) else targets,
        )

    def make_trainer(self, model: Any) -> StepTrainer:
        if self._earlier and self.recipe != "pythia_full":
            self._earlier.load_weights_into(model)
        # The Trainer would push the whole folder.
        self._pushes, self.args.push_to_hub = self._pushes or self.args.push_to_hub, False
        with self._claim():  # The Trainer would meet a read-only folder with a traceback.
            trainer = StepTrainer(
                model, self.args, self.tokenizer, train_dataset=self.corpus.train, eval_dataset=self.corpus.eval
            )
        if self._pushes:
            trainer.add_callback(Pusher(trainer))
        return trainer

    def train(self, trainer: StepTrainer) -> dict[str, float]:
        """Train or resume, evaluate, save, and push if asked to. Returns the final metrics."""
        regularizers = [c for c in trainer.callback_handler.callbacks if isinstance(c, HierarchyRegularizer)]
        for regularizer in regularizers:
            regularizer.data_description = self.corpus.description
            regularizer.earlier_adapter = self._earlier.saved.name if self._earlier else None
        if not regularizers:
            warn("Training without the flow loss: add_hierarchy_loss was not called.", stacklevel=2)
        self._identity["precision"] = self._precision.name  # Only now is it known, so it is never refused as a change.
        trainer.accelerator.wait_for_everyone()  # Each rank has now read the folder as it was.
        with self._claim(), naming_file_errors(self._folder.path):
            metrics = self._take_steps(trainer)
            if self.corpus.eval is not None:
                metrics |= final_evaluation(trainer)
            self._save(trainer, metrics)
        self.say(f"Saved to {self._folder.path}.")
        for pusher in (c for c in trainer.callback_handler.callbacks if isinstance(c, Pusher)):
            pusher.push_result(self._folder.path)
        if self.corpus.eval is not None:
            flow = f", flow loss {metrics['eval_flow_loss']:.3g}" if "eval_flow_loss" in metrics else ""
            self.say(f"On {len(self.corpus.eval):,} held-out examples: LM loss {metrics['eval_loss']:.4g}{flow}.")
        return metrics

    def _claim(self) -> AbstractContextManager[None]:
        return self._folder.claimed() if self.args.process_index == 0 else nullcontext()

    def _take_steps(self, trainer: StepTrainer) -> dict[str, float]:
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

    def _save(self, trainer: StepTrainer, metrics: dict[str, float]) -> None:
        draft = self._folder.draft
        if self.args.should_save:
            self._folder.start_draft()
        trainer.accelerator.wait_for_everyone()
        save_whole(trainer, draft)
        trainer.accelerator.wait_for_everyone()
        if self.args.should_save:
            refuse_partial_weights(trainer.accelerator.unwrap_model(trainer.model), draft)
            write_whole(draft / "all_results.json", json.dumps(metrics, indent=4, sort_keys=True))
            trainer.state.save_to_json(str(draft / "trainer_state.json"))
            self._folder.finish(self._identity)
        trainer.accelerator.wait_for_everyone()

    def _find_earlier_adapter(self) -> EarlierAdapter | None:
        if not self._saved.is_adapter:
            return None
        if self.recipe == "pythia_full" and self._is_sharded:
            raise HierPeftError("DeepSpeed cannot start from an adapter. Merge it first, with `hier-peft merge`.")
        earlier = EarlierAdapter(self._saved, saved_config(self._saved.name))
        earlier.pass_settings_on(self._settings, keeps_adapter=self.recipe != "pythia_full")
        return earlier

    @property
    def _base(self) -> str:
        return self._saved.base

    @property
    def _base_options(self) -> dict[str, Any]:
        return {"trust_remote_code": self.options.trust_remote_code, **self._saved.base_hub_options}

    def _checked_model_config(self) -> Any:
        name = self._base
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


def _checked_settings(
    recipe: str, argv: Flags, description: str | None
) -> tuple[Settings, Hardware, RecipeArguments, OutputFolder]:
    settings = (
        settings_from(recipe, dict(argv), "train()")
        if isinstance(argv, Mapping)
        else parse_settings(recipe, argv, description)
    )
    take_launcher_settings(settings)
    hardware = Hardware.find(settings.values.get("use_cpu", False))
    fit_to_hardware(settings, hardware)
    fit_splits(settings)
    options: RecipeArguments = settings.build(RecipeArguments)
    options.hierarchy_config()
    if settings.values.get("push_to_hub") and "checkpoint" in settings.values.get("hub_strategy", ""):
        raise HierPeftError(
            "A push holds the model alone, since a checkpoint has pickles with local paths. Use --hub_strategy "
            "every_save or end, and copy checkpoints yourself."
        )
    if recipe == "pythia_full" and (unused := sorted(name for name in settings.given if name.startswith("lora_"))):
        settings.notes.append(f"Not used: {', '.join(unused)}, since this recipe trains all weights.")
    folder = OutputFolder(Path(settings.values["output_dir"]))
    if is_main_rank():
        folder.refuse_if_busy()
    folder.refuse_others_work(options.model_name_or_path, options.overwrite_output_dir)
    if folder.holds_result and not options.overwrite_output_dir and not settings.values.get("resume_from_checkpoint"):
        raise HierPeftError(
            f"{folder.path} holds a finished run. Choose another --output_dir, or pass --overwrite_output_dir to "
            "replace it, or --resume_from_checkpoint true to extend it."
        )
    if recipe == "qlora":
        import_extra("bitsandbytes", "QLoRA")
    return settings, hardware, options, folder
