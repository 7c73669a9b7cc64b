"""Run under torchrun: one step of DPO or GRPO with the flow loss, and under DDP one without it."""

import os
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from hier_peft import add_hierarchy_loss
from hier_peft.training.hardware import set_up_deepspeed
from tests.regularizer.policies import Watch, make_policy, make_trainer
from tests.regularizer.setups import WEIGHT, weights

strategy, kinds, folder = sys.argv[1], sys.argv[2].split(), Path(sys.argv[3])
arguments = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "gradient_checkpointing": True}
if strategy == "zero3":
    # A process can have only one DeepSpeed trainer, so its own loss is silenced: the whole step is then ours.
    arguments["loss_weights" if kinds == ["dpo"] else "reward_weights"] = [0.0]
    arguments["deepspeed"] = {
        "zero_optimization": {"stage": 3, "stage3_param_persistence_threshold": 0},
        **dict.fromkeys(["gradient_accumulation_steps", "train_micro_batch_size_per_gpu", "gradient_clipping"], "auto"),
    }
    set_up_deepspeed(arguments, on_cpu=True)


def step(kind, weight):
    if strategy == "ddp":
        trainer = make_trainer(kind, folder, make_policy(lora=True), **arguments)
    else:
        trainer = make_trainer(
            kind, folder, lambda: AutoModelForCausalLM.from_pretrained(folder / "start"), **arguments
        )
    watch = Watch(trainer)
    if weight:
        add_hierarchy_loss(trainer, weight=weight)
    trainer.train()
    if strategy == "zero3":
        from deepspeed.utils import safe_get_full_fp32_param

        trained = {name: safe_get_full_fp32_param(one).clone() for name, one in trainer.model.named_parameters()}
    return {
        "wrapper": type(trainer.model_wrapped).__name__,
        "weights": weights(trainer.model) if strategy == "ddp" else trained,
        "sequences": watch.steps[0],
        "evaluation": trainer.evaluate(),
    }


results = {kind: step(kind, WEIGHT) for kind in kinds}
for kind in kinds if strategy == "ddp" else ():
    results[kind]["plain"] = step(kind, None)["weights"]
torch.save(results, folder / f"{os.environ['RANK']}.pt")
torch.distributed.barrier()
torch.distributed.destroy_process_group()
