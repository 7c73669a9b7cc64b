"""Run under torchrun: resuming_worker.py STRATEGY FOLDER… makes a whole and a resumed full fine-tune in each folder."""

import json
import sys
from pathlib import Path

import torch
from accelerate.state import AcceleratorState
from transformers import TrainingArguments

from hier_peft import add_hierarchy_loss
from hier_peft.training.hardware import set_up_deepspeed
from tests.regularizer.broken_runs import PYTHIA, SCHEDULE, as_if_killed, load
from tests.regularizer.setups import ARGUMENTS, EVAL_ROWS, make_trainer

strategy, *folders = sys.argv[1:]


def train(base, output, resume):
    AcceleratorState._reset_state()  # It holds the last trainer's DeepSpeed settings.
    arguments = ARGUMENTS | SCHEDULE | {"per_device_train_batch_size": 2}
    if strategy == "zero3":
        arguments["deepspeed"] = "zero3"  # The recipe's own settings
        set_up_deepspeed(arguments, on_cpu=True)
    args = TrainingArguments(str(output), **arguments)
    trainer = make_trainer(output, load(base), args=args, trainer_options={"eval_dataset": EVAL_ROWS[:2]})
    add_hierarchy_loss(trainer, weight=1)
    trainer.train(resume_from_checkpoint=resume)
    trainer.save_model()
    is_partitioned = any(weights.numel() == 0 for weights in trainer.model.parameters())
    if args.should_save:
        (output / "facts.json").write_text(json.dumps([type(trainer.model_wrapped).__name__, is_partitioned]))


for folder in map(Path, folders):
    base = PYTHIA if folder.name == "pythia" else folder / "base"
    train(base, folder / "whole", resume=False)
    if torch.distributed.get_rank() == 0:
        as_if_killed(folder / "whole", folder / "resumed")
    torch.distributed.barrier()
    train(base, folder / "resumed", resume=True)
torch.distributed.barrier()
torch.distributed.destroy_process_group()
