"""Real tokens a second: the LoRA recipe with the flow loss, against stock trainers without it.

    python -m benchmarks.throughput --data leandojo.json

All train the same LoRA on the same examples, in steps of 8, on one CPU thread. Time is the process's own. The script
restarts itself with freed memory kept in the process, as a GPU's allocator keeps it. Otherwise a trainer that makes
large tensors of logits would also pay the system for fresh pages at every step.
"""

import argparse
import os
import runpy
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import torch
from peft import get_peft_model
from transformers import DataCollatorForSeq2Seq, Trainer, TrainerCallback, TrainingArguments
from trl import SFTConfig, SFTTrainer

from hier_peft.training.run import Run

MODELS = ["EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M"]
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": "4000000000", "MALLOC_MMAP_THRESHOLD_": "1000000000"}
# Its defaults of bf16 and checkpointing only slow a CPU down, so they are off in all of these.
SFT_SETTINGS = {
    "padded": {},
    "padding-free": {"padding_free": True, "max_length": None},
    "one example a pass": {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 8},
    "packing": {"packing": True, "per_device_train_batch_size": 1, "gradient_accumulation_steps": 1},
    "grouped by length": {"train_sampling_strategy": "group_by_length"},
}


class Stopwatch(TrainerCallback):
    def on_epoch_begin(self, *args, **kwargs):
        self.start = time.process_time()

    def on_epoch_end(self, *args, **kwargs):
        self.seconds = time.process_time() - self.start


def compare(model_name, data_file, examples):
    with tempfile.TemporaryDirectory() as folder:
        flags = {"model": model_name, "train_data": data_file, "max_train_samples": examples, "eval_fraction": 0}
        flags |= {"output_dir": folder, "disable_tqdm": True, "use_cpu": True}
        run = Run("lora", [f"--{name}={value}" for name, value in flags.items()])
        data, tokens = run.corpus.train.select_columns(["input_ids", "labels"]), int(run.corpus.lengths.sum())
        common = {"num_train_epochs": 1, "use_cpu": True, "disable_tqdm": True, "save_strategy": "no", "bf16": False}

        def stock(kind, arguments, **options):
            model = get_peft_model(run.load_model(), run.lora_config())
            kind(model, arguments, train_dataset=data, processing_class=run.tokenizer, **options).train()

        recipe = runpy.run_path(str(Path(__file__).parent.parent / "recipes" / "lora.py"))["train"]
        collator = DataCollatorForSeq2Seq(run.tokenizer)
        contenders = {
            "lora.py, with the flow loss": lambda: recipe(run),
            "Trainer, padded": lambda: stock(Trainer, TrainingArguments(folder, **common), data_collator=collator),
        }
        for name, settings in SFT_SETTINGS.items():
            config = SFTConfig(folder, gradient_checkpointing=False, **common, **settings)
            contenders[f"SFTTrainer, {name}"] = lambda config=config: stock(SFTTrainer, config)

        print(f"{model_name}: {len(data)} examples, {tokens:,} real tokens")
        ours = None
        for name, train in contenders.items():
            stopwatch = Stopwatch()
            # The recipe builds its own trainer, so the stopwatch takes the place of every trainer's printer.
            with patch("transformers.trainer.PrinterCallback", stopwatch):
                train()
            ours = ours or stopwatch.seconds
            print(
                f"{name:32} {tokens / stopwatch.seconds:6.0f} tokens/s; ours is {stopwatch.seconds / ours:.2f}×",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--examples", type=int, default=64)
    parser.add_argument("--models", nargs="+", default=MODELS)
    args = parser.parse_args()
    if not KEEP_FREED_MEMORY.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | KEEP_FREED_MEMORY)  # The C library reads them at start.
    torch.set_num_threads(1)
    for model in args.models:
        compare(model, args.data, args.examples)


if __name__ == "__main__":
    main()
