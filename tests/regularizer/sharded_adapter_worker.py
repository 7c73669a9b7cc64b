"""Run under torchrun: trains LoRA on a resized model under ZeRO-3, and resumes it in two models that differ from it."""

import sys
from pathlib import Path

import torch
from accelerate.state import AcceleratorState
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, TrainingArguments

from hier_peft import HierPeftError, add_hierarchy_loss
from hier_peft.training.hardware import set_up_deepspeed
from tests.regularizer.setups import ARGUMENTS, make_trainer
from tests.tiny import VOCABULARY

folder = Path(sys.argv[1])


def train(run, seed, targets, checkpoint=None):
    AcceleratorState._reset_state()  # It holds the last trainer's DeepSpeed settings.
    arguments = ARGUMENTS | {"max_steps": 2, "save_strategy": "steps", "save_steps": 1, "deepspeed": "zero3"}
    set_up_deepspeed(arguments, on_cpu=True)
    args = TrainingArguments(str(folder / run), **arguments)
    model = AutoModelForCausalLM.from_pretrained(folder / "base")
    torch.manual_seed(seed)  # For the new tokens' rows
    model.resize_token_embeddings(VOCABULARY + 2, mean_resizing=False)
    model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", target_modules=targets))
    trainer = make_trainer(folder, model, args=args)
    add_hierarchy_loss(trainer, weight=1)
    trainer.train(resume_from_checkpoint=checkpoint)
    trainer.save_model()


train("whole", 0, ["q_proj", "v_proj"])
train("resumed", 1, ["q_proj", "v_proj"], str(folder / "whole/checkpoint-1"))
try:
    # K has the shape of V, and DeepSpeed restores values by their position.
    train("other", 0, ["q_proj", "k_proj"], str(folder / "whole/checkpoint-1"))
except HierPeftError as error:
    if torch.distributed.get_rank() == 0:
        (folder / "refusal.txt").write_text(str(error))
torch.distributed.barrier()
torch.distributed.destroy_process_group()
