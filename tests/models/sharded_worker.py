"""Run under torchrun: trains LoRA on a resized model whose weights are sharded, and saves it with its logits."""

import sys
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, TrainingArguments

from hier_peft import add_hierarchy_loss
from hier_peft.training.hardware import set_up_deepspeed
from tests.regularizer.setups import ARGUMENTS, make_trainer
from tests.tiny import VOCABULARY

folder = Path(sys.argv[1])
zero = {"stage": 3, "stage3_param_persistence_threshold": 0, "stage3_gather_16bit_weights_on_model_save": True}
arguments = {**ARGUMENTS, "max_steps": 1, "deepspeed": {"zero_optimization": zero}}
arguments["deepspeed"] |= dict.fromkeys(["train_micro_batch_size_per_gpu", "gradient_clipping"], "auto")
set_up_deepspeed(arguments, on_cpu=True)
args = TrainingArguments(str(folder / "run"), **arguments)

model = AutoModelForCausalLM.from_pretrained(folder / "base")
model.resize_token_embeddings(VOCABULARY + 2, mean_resizing=False)
model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM"))
trainer = make_trainer(folder, model, args=args)
add_hierarchy_loss(trainer)
trainer.train()
trainer.save_model()
assert model.get_input_embeddings().weight.numel() == 0
with torch.no_grad():
    logits = trainer.model_wrapped(torch.tensor([[5, VOCABULARY, VOCABULARY + 1]])).logits
if args.should_save:
    save_file({"logits": logits}, folder / "logits.safetensors")
torch.distributed.barrier()
torch.distributed.destroy_process_group()
