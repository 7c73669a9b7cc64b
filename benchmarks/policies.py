"""What the flow loss adds to a step of TRL's DPO and GRPO trainers, with LoRA on a CPU.

    python -m benchmarks.policies --data leandojo.json

Both sides train a copy of the model on the same batches, in turn. GRPO samples the same completions on both, and its
reward takes no time. Its last line leaves out the sampling too, which the flow loss does not touch.
"""

import argparse
import statistics
import tempfile

import torch
import trl
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM

from benchmarks.overhead import time_ratio
from benchmarks.stepping import clock, time_in_turn
from hier_peft import add_hierarchy_loss
from hier_peft.data import get_prompt_format, load_tokenizer, read_examples

BATCH, MOST_CHARACTERS = 4, 600


def make_trainer(kind, name, rows):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    settings = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": "none"}
    settings |= {"output_dir": tempfile.gettempdir(), "per_device_train_batch_size": BATCH}
    lora = LoraConfig(task_type="CAUSAL_LM", r=16, target_modules="all-linear")
    shared = {"train_dataset": Dataset.from_list(rows), "processing_class": load_tokenizer(name), "peft_config": lora}
    if kind == "DPO":
        return trl.DPOTrainer(model, args=trl.DPOConfig(**settings), **shared)

    def length(completions, **_):
        return [float(len(text)) for text in completions]

    args = trl.GRPOConfig(num_generations=2, max_completion_length=24, **settings)
    return trl.GRPOTrainer(model, length, args, **shared)


def measure(kind, name, rows, count):
    trainers = {side: make_trainer(kind, name, rows) for side in ("plain", "ours")}
    regularizer, sampling = add_hierarchy_loss(trainers["ours"]), {side: [] for side in trainers}
    batches = [batch for batch, _ in zip(trainers["plain"].get_train_dataloader(), range(count + 1), strict=False)]

    def step_of(side):
        trainer, prepare = trainers[side], trainers[side]._prepare_inputs

        def timed_preparation(batch):
            start, inputs = clock(), prepare(batch)
            sampling[side].append(clock() - start)
            return inputs

        def step(batch):
            torch.manual_seed(0)
            trainer.current_gradient_accumulation_steps = 1
            trainer.training_step(trainer.model, batch, trainer.get_batch_samples(iter([batch]), 1, "cpu")[1])

        trainer._prepare_inputs = timed_preparation
        return step

    seconds = {
        side: times[1:] for side, times in time_in_turn({side: step_of(side) for side in trainers}, batches).items()
    }
    totals = regularizer._step.totals
    print(
        f"{kind}, {count} steps: plain {statistics.median(seconds['plain']):.2f} s, "
        f"ours {time_ratio(seconds, 'ours')}; "
        f"the loss acted on {totals.limited_examples / totals.examples:.0%} of the sequences"
    )
    if kind == "GRPO":
        rest = {side: [a - b for a, b in zip(seconds[side], sampling[side][1:], strict=True)] for side in trainers}
        print(f"Without the sampling: ours {time_ratio(rest, 'ours')}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--data", required=True, help=f"Real proof steps. Those of up to {MOST_CHARACTERS} characters are used."
    )
    parser.add_argument("--model", default="EleutherAI/pythia-70m")
    parser.add_argument("--steps", type=int, default=16)
    args = parser.parse_args()
    torch.set_num_threads(1)
    steps = [step for step in read_examples(args.data) if len(step.text + step.target) <= MOST_CHARACTERS]
    prompt = get_prompt_format("llmstep").prompt
    rows = [{"prompt": prompt(step.text), "chosen": step.target, "rejected": "simp_all"} for step in steps]
    for kind in ("DPO", "GRPO"):
        measure(kind, args.model, rows, args.steps)


if __name__ == "__main__":
    main()
