"""One small training problem, and the weights that the formula says it ends with."""

import functools

import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import DataCollatorForSeq2Seq, Trainer, TrainingArguments

from benchmarks.dense import dense_flow
from hier_peft import token_levels
from tests.tiny import make_model, make_rows, make_tokenizer

WEIGHT, LEARNING_RATE, STEP_SIZE = 20.0, 0.05, 8
TOLERANCE = 1e-5
TOKENIZER = make_tokenizer()
# Steps of 8, 8 and 4 examples. With 2 a device, the second of two ranks meets no limited pair in the first step.
ROWS = make_rows(TOKENIZER, 20, limited=lambda index: index % 4 < 2 if index < 8 else index % 3 > 0)
EVAL_ROWS = make_rows(TOKENIZER, 7, seed=1)
ARGUMENTS = {
    "optim": "sgd",
    "learning_rate": LEARNING_RATE,
    "lr_scheduler_type": "constant",
    "max_grad_norm": 0,
    "num_train_epochs": 1,
    "per_device_train_batch_size": STEP_SIZE,
    "per_device_eval_batch_size": 3,
    "logging_steps": 1,
    "save_strategy": "no",
    "report_to": "none",
    "use_cpu": True,
    "disable_tqdm": True,
}


def make_lora(attention="sdpa", **options):
    config = LoraConfig(
        **{"task_type": "CAUSAL_LM", "target_modules": "all-linear", "init_lora_weights": False, **options}
    )
    return get_peft_model(make_model(attention=attention), config)


def in_order(trainer):
    trainer._get_train_sampler = torch.utils.data.SequentialSampler
    return trainer


def make_trainer(folder, model=None, rows=ROWS, trainer_options=(), args=None, **arguments):
    options = {
        "model": model or make_model(),
        "args": args or TrainingArguments(str(folder), **{**ARGUMENTS, **arguments}),
        "train_dataset": Dataset.from_list(rows),
        "eval_dataset": Dataset.from_list(EVAL_ROWS),
        "data_collator": DataCollatorForSeq2Seq(TOKENIZER),
        "processing_class": TOKENIZER,
    }
    return in_order(Trainer(**{**options, **dict(trainer_options)}))


def weights(model):
    return {name: value.detach().clone() for name, value in model.named_parameters() if value.requires_grad}


def distance(first, second):
    assert first.keys() == second.keys()
    return max((first[name] - second[name]).abs().max().item() for name in first)


def dense_losses(model, rows, label_smoothing=0.0):
    """The LM loss, a mean over tokens, and the flow, a mean over examples."""
    lm_loss = flow = 0
    for row in rows:
        output = model(input_ids=torch.tensor([row["input_ids"]]), output_attentions=True)
        lm_loss += torch.nn.functional.cross_entropy(
            output.logits[0, :-1], torch.tensor(row["labels"][1:]), reduction="sum", label_smoothing=label_smoothing
        )
        flow += dense_flow(output.attentions, torch.tensor([token_levels(row["input_ids"], TOKENIZER)]))
    return lm_loss / sum(label != -100 for row in rows for label in row["labels"][1:]), flow / len(rows)


@functools.cache
def expected_run(weight=WEIGHT, lora=False, label_smoothing=0.0):
    """Plain SGD on the dense formula, an example at a time: the final weights, each step's losses, and eval's flow."""
    model, losses = make_lora("eager") if lora else make_model(attention="eager"), []
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)
    for start in range(0, len(ROWS), STEP_SIZE):
        lm_loss, flow = dense_losses(model, ROWS[start : start + STEP_SIZE], label_smoothing)
        optimizer.zero_grad()
        (lm_loss + weight * flow).backward()
        optimizer.step()
        losses.append((lm_loss.item(), flow.item()))
    return weights(model), losses, dense_losses(model, EVAL_ROWS)[1].item()


def assert_expected_weights(actual, **options):
    assert distance(actual, expected_run(**options)[0]) < TOLERANCE
    # The controls: the same comparison fails with no flow loss, and with four times too much.
    for wrong_weight in (0.0, 4 * WEIGHT):
        assert distance(actual, expected_run(wrong_weight, **options)[0]) > 100 * TOLERANCE


def assert_expected_logs(log_history, **options):
    logs = [entry for entry in log_history if "loss" in entry]
    for entry, (lm_loss, flow) in zip(logs, expected_run(**options)[1], strict=True):
        torch.testing.assert_close(
            [entry["lm_loss"], entry["flow_loss"], entry["loss"]],
            [lm_loss, flow, lm_loss + WEIGHT * flow],
            rtol=1e-4,
            atol=0,
        )
    assert [entry["limited_example_share"] for entry in logs] == [4 / 8, 5 / 8, 3 / 4]
