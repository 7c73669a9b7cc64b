"""Small DPO and GRPO problems, and the gradient that the dense formula adds to their first step."""

import torch
import trl
from datasets import Dataset
from transformers import TrainerCallback

from benchmarks.dense import dense_flow, gradients
from hier_peft import token_levels
from tests.regularizer.setups import ARGUMENTS, TOKENIZER, make_lora
from tests.tiny import make_model, make_steps

STEPS = make_steps(12)
PROMPTS = [{"prompt": f"[GOAL]{step['state']}[PROOFSTEP]", "name": step["theorem"]} for step in STEPS]
PAIRS = [row | {"chosen": step["tactic"], "rejected": "exact h1.2"} for row, step in zip(PROMPTS, STEPS, strict=True)]


def even_tokens(completion_ids, **_):
    return [sum(token % 2 for token in ids) / len(ids) for ids in completion_ids]


def make_policy(lora, attention="sdpa"):
    return make_lora(attention) if lora else make_model(attention=attention)


def make_trainer(kind, folder, model, **arguments):
    """A step has eight rows, which for DPO are sixteen sequences. Under ZeRO-3, `model` is a function that loads it."""
    arguments = {**ARGUMENTS, "bf16": False, "max_steps": 1, "gradient_checkpointing": False, **arguments}
    if kind == "dpo":
        rows, args = PAIRS, trl.DPOConfig(str(folder), **arguments)
    else:
        sampling = {"num_generations": 2, "max_completion_length": 12, "per_device_eval_batch_size": 2}
        rows, args = PROMPTS, trl.GRPOConfig(str(folder), **arguments | sampling)
    options = {
        "processing_class": TOKENIZER,
        "train_dataset": Dataset.from_list(rows),
        "eval_dataset": Dataset.from_list(rows[: 7 if kind == "dpo" else 3]).remove_columns("name"),
    }
    policy = model if isinstance(model, torch.nn.Module) else model()
    if kind == "grpo":
        return trl.GRPOTrainer(policy, even_tokens, args, **options)
    reference = None if policy is not model or hasattr(model, "peft_config") else make_model(seed=1)
    return trl.DPOTrainer(policy, reference, args, **options)


class Watch(TrainerCallback):
    """Keeps the sequences that the trainer computes its loss on, step by step."""

    def __init__(self, trainer):
        self.sequences, self.steps = [], []
        compute_loss = trainer.compute_loss

        def watched(model, inputs, *args, **kwargs):
            parts = ["prompt", "completion"] if "prompt_ids" in inputs else None
            ids = torch.cat([inputs[f"{part}_ids"] for part in parts], 1) if parts else inputs["input_ids"]
            mask = torch.cat([inputs[f"{part}_mask"] for part in parts], 1) if parts else inputs["attention_mask"]
            self.sequences += [row[real.bool()].tolist() for row, real in zip(ids, mask, strict=True)]
            return compute_loss(model, inputs, *args, **kwargs)

        trainer.compute_loss = watched
        trainer.add_callback(self)

    def on_step_end(self, *args, **kwargs):
        self.steps.append(self.sequences)
        self.sequences = []


def dense_mean_flow(model, sequences):
    flows = [
        dense_flow(
            model(input_ids=torch.tensor([ids]), output_attentions=True).attentions,
            torch.tensor([token_levels(ids, TOKENIZER)]),
        )
        for ids in sequences
    ]
    return sum(flows) / len(flows)


def dense_gradient(lora, sequences):
    model = make_policy(lora, "eager")
    return gradients(dense_mean_flow(model, sequences), model)


def added_gradient(plain, regularized, weight):
    """From the weights after one step of SGD, without the flow loss and with it."""
    return {name: (plain[name] - regularized[name]) / (weight * ARGUMENTS["learning_rate"]) for name in plain}
