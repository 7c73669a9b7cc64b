"""What the flow loss costs on a CPU: plain LoRA, ours and `output_attentions`, side by side on Pythia-70M.

    python -m benchmarks.overhead --data leandojo.json

With --forms it also times the second call where ours would choose one wider call.
"""

import argparse
import statistics
import tempfile
from unittest.mock import patch

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, DataCollatorForSeq2Seq, TrainingArguments

from benchmarks.stepping import dense_loss, our_loss, plain_loss, random_batch, time_in_turn
from hier_peft import FlowLoss, add_hierarchy_loss, token_levels
from hier_peft.data import load_tokenizer, prepare_dataset
from hier_peft.training.trainer import StepTrainer, labelled_logits_only


def saved_bytes(compute_loss, model):
    """The activations that autograd keeps for the backward pass, each storage counted once."""
    weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    sizes = {}

    def note(tensor):
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        compute_loss()
    return sum(size for address, size in sizes.items() if address not in weights)


def time_ratio(seconds, name):
    """The median, and the range, of each step's time over that of the plain step beside it."""
    ratios = [own / plain for own, plain in zip(seconds[name], seconds["plain"], strict=True)]
    return f"{statistics.median(ratios):.3f}× ({min(ratios):.2f} to {max(ratios):.2f})"


def on_real_steps(model, tokenizer, data, count, prompt_format):
    """Through the Trainer's own methods, so that finding examples, tagging and logging are counted."""
    dataset = (
        prepare_dataset(data, tokenizer, prompt_format).dataset.select_columns(["input_ids", "labels"]).shuffle(seed=0)
    )
    collate = DataCollatorForSeq2Seq(tokenizer)
    batches = [collate([dataset[8 * step + row] for row in range(8)]) for step in range(count)]
    args = TrainingArguments(tempfile.gettempdir(), use_cpu=True, report_to="none")
    plain, ours = (StepTrainer(model, args, tokenizer) for _ in range(2))
    # All the logits would take most of the step, and vary by more than the cost that is being measured.
    plain.selects_logits = ours.selects_logits = True
    regularizer = add_hierarchy_loss(ours, prompt_format=prompt_format)

    def trainer_step(trainer, batch):
        trainer.current_gradient_accumulation_steps = 1
        _, tokens = trainer.get_batch_samples(iter([batch]), 1, "cpu")
        trainer.training_step(model, batch, tokens)

    def dense_step(batch):
        levels = torch.full_like(batch["input_ids"], -1)
        for row, is_real in enumerate(batch["attention_mask"].bool()):
            levels[row, is_real] = torch.tensor(token_levels(batch["input_ids"][row, is_real].tolist(), tokenizer))
        with labelled_logits_only(model, batch) as inputs:
            dense_loss(model, inputs, levels).backward()

    steps = {"plain": lambda batch: trainer_step(plain, batch), "ours": lambda batch: trainer_step(ours, batch)}
    seconds = time_in_turn({**steps, "dense": dense_step}, batches, warm_up=steps["plain"])
    regularizer.remove()
    print(
        f"{count} padded batches of 8 real steps: plain {statistics.median(seconds['plain']):.2f} s a step, "
        f"ours {time_ratio(seconds, 'ours')}, output_attentions {time_ratio(seconds, 'dense')}"
    )


def on_random_levels(model, length, repeats, with_forms):
    flow_loss, batch = FlowLoss(model), random_batch(1, length, model.config.vocab_size)
    flow_loss.check_trainable()

    def one_form(widens):
        with patch("hier_peft.attention.mass._widening_is_cheaper", return_value=widens):
            return our_loss(flow_loss, batch)

    losses = {
        "plain": lambda: plain_loss(model, batch),
        "ours": lambda: our_loss(flow_loss, batch),
        "output_attentions": lambda: dense_loss(model, batch, batch["hierarchy_levels"]),
    }
    if with_forms:
        losses |= {"second call only": lambda: one_form(False)}
    memory = {name: saved_bytes(loss, model) for name, loss in losses.items()}
    steps = {name: lambda _, loss=loss: loss().backward() for name, loss in losses.items()}
    seconds = time_in_turn(steps, range(repeats))
    flow_loss.remove()
    cells = [
        f"{name} {time_ratio(seconds, name)} time, {memory[name] / memory['plain']:.2f}× memory"
        for name in list(losses)[1:]
    ]
    print(
        f"{length} tokens, random levels: plain {statistics.median(seconds['plain']):.2f} s",
        *cells,
        sep="; ",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", help="Real proof steps. Without it, only random levels are timed.")
    parser.add_argument("--prompt-format", default="llmstep")
    parser.add_argument("--model", default="EleutherAI/pythia-70m")
    parser.add_argument("--batches", type=int, default=12)
    parser.add_argument("--lengths", type=int, nargs="*", default=[256, 1024, 2048, 4096])
    parser.add_argument("--forms", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32, use_cache=False)
    model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", r=16, target_modules="all-linear")).train()
    if args.data:
        on_real_steps(model, load_tokenizer(args.model), args.data, args.batches, args.prompt_format)
    for length in args.lengths:
        on_random_levels(model, length, max(3, 4096 // length), args.forms)


if __name__ == "__main__":
    main()
