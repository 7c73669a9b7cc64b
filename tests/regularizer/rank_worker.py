"""Run under torchrun: trains the shared problem with one strategy, and leaves the result in a folder."""

import dataclasses
import json
import os
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from transformers import AutoModelForCausalLM, TrainingArguments

from hier_peft import add_hierarchy_loss
from hier_peft.training.hardware import set_up_deepspeed
from tests.regularizer.setups import ARGUMENTS, WEIGHT, make_trainer
from tests.tiny import make_model

strategy, folder = sys.argv[1], Path(sys.argv[2])
arguments = {**ARGUMENTS, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
arguments |= {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": {"use_reentrant": strategy == "zero2"}}
if strategy.startswith("zero"):
    arguments["deepspeed"] = {
        "zero_optimization": {"stage": int(strategy[-1]), "stage3_param_persistence_threshold": 0},
        **dict.fromkeys(["gradient_accumulation_steps", "train_micro_batch_size_per_gpu", "gradient_clipping"], "auto"),
    }
    set_up_deepspeed(arguments, on_cpu=True)
args = TrainingArguments(str(folder), **arguments)
model = AutoModelForCausalLM.from_pretrained(folder / "start") if strategy == "zero3" else make_model()
if strategy == "fsdp2":
    # accelerate turns FSDP into DDP on a CPU, so the model is sharded here and DDP is kept off it.
    mesh = torch.distributed.init_device_mesh("cpu", (2,))
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh)
trainer = make_trainer(folder, model, args=args)
if strategy == "fsdp2":
    trainer.accelerator.prepare_model = lambda model, **_: model
regularizer = add_hierarchy_loss(trainer, weight=WEIGHT)
trainer.train()

parameters = dict(trainer.model.named_parameters())
sample = parameters["model.layers.0.self_attn.q_proj.weight"]
is_partitioned = sample.numel() == 0 or isinstance(sample, DTensor)
if strategy == "zero3":
    from deepspeed.utils import safe_get_full_fp32_param as whole
else:

    def whole(parameter):
        return parameter.full_tensor() if isinstance(parameter, DTensor) else parameter


rank = os.environ["RANK"]
save_file({name: whole(value).detach().clone() for name, value in parameters.items()}, folder / f"{rank}.safetensors")
facts = {
    "ranks": torch.distributed.get_world_size(),
    "wrapper": type(trainer.model_wrapped).__name__,
    "zero_stage": trainer.model_wrapped.zero_optimization_stage() if trainer.is_deepspeed_enabled else None,
    "is_partitioned": is_partitioned,
    "steering": dataclasses.asdict(regularizer._steering),
    "log_history": trainer.state.log_history,
    "eval_flow_loss": trainer.evaluate()["eval_flow_loss"],
}
(folder / f"{rank}.json").write_text(json.dumps(facts))
torch.distributed.barrier()
torch.distributed.destroy_process_group()
