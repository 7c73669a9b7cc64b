"""Set-ups that should be equal end with the weights of plain SGD on the dense formula."""

import gc
import os
import signal

import psutil
import pytest
import torch
from datasets import Dataset
from peft import PrefixTuningConfig, PromptTuningConfig, get_peft_model
from safetensors.torch import load_file
from transformers import DataCollatorForSeq2Seq, DataCollatorWithFlattening, TrainerCallback

from hier_peft import add_hierarchy_loss, token_levels
from tests.launching import run_python
from tests.regularizer.setups import (
    EVAL_ROWS,
    ROWS,
    TOKENIZER,
    TOLERANCE,
    WEIGHT,
    assert_expected_logs,
    assert_expected_weights,
    dense_losses,
    distance,
    expected_run,
    make_lora,
    make_trainer,
    weights,
)
from tests.tiny import make_model, make_rows, make_tokenizer

ACCUMULATING = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4}


def checkpointing(reentrant):
    return {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": {"use_reentrant": reentrant}}


def token_mean_loss(outputs, labels, num_items_in_batch):
    total = torch.nn.functional.cross_entropy(outputs.logits[:, :-1].mT, labels[:, 1:], reduction="sum")
    return total / num_items_in_batch


SETUPS = {
    "batch 8": {},
    "2×4 with a short last window": ACCUMULATING,
    "1×8": {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 8},
    "left padding": {"trainer_options": {"data_collator": DataCollatorForSeq2Seq(make_tokenizer(padding_side="left"))}},
    "packed": {**ACCUMULATING, "trainer_options": {"data_collator": DataCollatorWithFlattening()}},
    "checkpointing": {**ACCUMULATING, **checkpointing(False)},
    "reentrant checkpointing": {**ACCUMULATING, **checkpointing(True)},
    "compute_loss_func": {**ACCUMULATING, "trainer_options": {"compute_loss_func": token_mean_loss}},
    # Without accumulation: transformers 5.17 takes no step for a stream's short last window.
    "streaming": {
        "max_steps": 3,
        "trainer_options": {"train_dataset": Dataset.from_list(ROWS).to_iterable_dataset()},
    },
}


@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
@pytest.mark.parametrize("setup", SETUPS)
def test_same_update(tmp_path, setup, lora):
    trainer = make_trainer(tmp_path, make_lora() if lora else make_model(), **SETUPS[setup])
    add_hierarchy_loss(trainer, weight=WEIGHT)
    trainer.train()
    assert_expected_weights(weights(trainer.model), lora=lora)
    assert_expected_logs(trainer.state.log_history, lora=lora)
    assert trainer.evaluate()["eval_flow_loss"] == pytest.approx(expected_run(lora=lora)[2], rel=1e-4)


def test_model_init(tmp_path):
    trainer = make_trainer(tmp_path, trainer_options={"model": None, "model_init": lambda: make_model()})
    add_hierarchy_loss(trainer, weight=WEIGHT)
    for _ in range(2):
        trainer.train()
        assert_expected_weights(weights(trainer.model))


def test_label_smoothing(tmp_path):
    trainer = make_trainer(tmp_path, label_smoothing_factor=0.1, **ACCUMULATING)
    add_hierarchy_loss(trainer, weight=WEIGHT)
    trainer.train()
    assert_expected_weights(weights(trainer.model), label_smoothing=0.1)


def test_a_trainer_that_divides_by_the_accumulation_steps(tmp_path):
    """It weights the LM loss by batch, not by token, so here the flow is all there is."""
    results = []
    for arguments in ({}, ACCUMULATING):
        trainer = make_trainer(tmp_path, **arguments)
        trainer.model_accepts_loss_kwargs = False
        trainer.compute_loss = lambda model, inputs, **_: 0 * model(**inputs).loss
        add_hierarchy_loss(trainer, weight=WEIGHT)
        trainer.train()
        results.append(weights(trainer.model))
    assert distance(*results) < TOLERANCE < distance(results[0], weights(make_model())) / 100


def test_torch_compile(tmp_path):
    trainer = make_trainer(tmp_path, torch_compile_backend="eager", **checkpointing(False))
    add_hierarchy_loss(trainer, weight=WEIGHT)
    trainer.train()
    torch.compiler.reset()
    assert_expected_weights(weights(trainer.model))


@pytest.mark.parametrize("kind", [PrefixTuningConfig, PromptTuningConfig])
def test_virtual_tokens_train(tmp_path, kind):
    results = []
    for weight, arguments in ((WEIGHT, {}), (WEIGHT, ACCUMULATING), (0, {})):
        model = get_peft_model(make_model(), kind(task_type="CAUSAL_LM", num_virtual_tokens=4))
        trainer = make_trainer(tmp_path, model, learning_rate=1.0, **arguments)
        add_hierarchy_loss(trainer, weight=weight)
        trainer.train()
        results.append(weights(model))
    assert distance(results[0], results[1]) < TOLERANCE < distance(results[0], results[2]) / 10


def test_the_experts_own_loss_is_kept(tmp_path):
    def first_log(balance):
        model = make_model("mixtral", num_local_experts=4, output_router_logits=True, router_aux_loss_coef=balance)
        trainer = make_trainer(tmp_path, model, max_steps=1)
        add_hierarchy_loss(trainer, weight=WEIGHT)
        trainer.train()
        return trainer.state.log_history[0]

    without, with_balance = first_log(0.0), first_log(1.0)
    assert with_balance["flow_loss"] == without["flow_loss"] > 0
    assert with_balance["loss"] > without["loss"] + 0.5


@pytest.mark.parametrize("collator", ["right", "left", "flattening", "own"])
@pytest.mark.parametrize("as_list", [False, True])
def test_the_users_own_levels_are_kept_padded_and_used(tmp_path, collator, as_list):
    rows = [{**row, "hierarchy_levels": token_levels(row["input_ids"], TOKENIZER)} for row in ROWS]

    def own(features):
        levels = [torch.tensor(feature.pop("hierarchy_levels")) for feature in features]
        padded = torch.nn.utils.rnn.pad_sequence(levels, batch_first=True, padding_value=-1)
        return {**DataCollatorForSeq2Seq(TOKENIZER)(features), "hierarchy_levels": padded}

    collators = {side: DataCollatorForSeq2Seq(make_tokenizer(padding_side=side)) for side in ("left", "right")}
    collators |= {"flattening": DataCollatorWithFlattening(), "own": own}
    options = {"data_collator": collators[collator], "processing_class": None}
    options["train_dataset"] = rows if as_list else Dataset.from_list(rows)
    trainer = make_trainer(tmp_path, trainer_options=options)
    add_hierarchy_loss(trainer, weight=WEIGHT, tagger="isabelle")  # Which would find nothing in Lean.
    trainer.train()
    assert_expected_weights(weights(trainer.model))


@pytest.mark.parametrize("how", ["weight 0", "removed"])
def test_training_without_it_is_plain_training_to_the_last_bit(tmp_path, how):
    results = []
    for is_plain in (True, False):
        trainer = make_trainer(tmp_path, make_lora(lora_dropout=0.1), optim="adamw_torch", **checkpointing(False))
        if not is_plain:
            regularizer = add_hierarchy_loss(trainer, weight=0 if how == "weight 0" else WEIGHT)
            if how == "removed":
                regularizer.remove()
        trainer.train()
        results.append(weights(trainer.model))
    assert distance(*results) == 0
    assert (trainer.state.log_history[0].get("flow_loss", 0) > 0) == (how == "weight 0")


def test_eval_loss_is_the_lm_loss_alone(tmp_path):
    trainer = make_trainer(tmp_path, per_device_eval_batch_size=len(EVAL_ROWS))
    add_hierarchy_loss(trainer, weight=1000)
    lm_loss, flow = (loss.item() for loss in dense_losses(make_model(attention="eager"), EVAL_ROWS))
    metrics = trainer.evaluate({"held": trainer.eval_dataset})
    assert (metrics["eval_held_loss"], metrics["eval_held_flow_loss"]) == pytest.approx((lm_loss, flow), rel=1e-5)
    assert trainer.state.log_history[-1]["eval_held_flow_loss"] == metrics["eval_held_flow_loss"]
    assert trainer.predict(trainer.eval_dataset).metrics["test_flow_loss"] == pytest.approx(flow, rel=1e-5)


def train_with_checkpoints(folder, die_in_step=None, resume=False):
    class Killer(TrainerCallback):
        def on_substep_end(self, args, state, control, **kwargs):
            if state.global_step + 1 == die_in_step:
                os.kill(os.getpid(), signal.SIGKILL)

    arguments = {"optim": "adamw_torch", "learning_rate": 1e-3, "num_train_epochs": 2, "save_strategy": "steps"}
    trainer = make_trainer(folder, make_lora(lora_dropout=0.1), save_steps=2, **arguments, **ACCUMULATING)
    del trainer._get_train_sampler
    trainer.add_callback(Killer)
    add_hierarchy_loss(trainer, weight=WEIGHT)
    trainer.train(resume_from_checkpoint=resume)
    return load_file(f"{folder}/checkpoint-6/adapter_model.safetensors")


def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    code = f"from tests.regularizer.test_same_update import *; train_with_checkpoints({str(tmp_path / 'a')!r}, 6)"
    run_python("-c", code, status=-signal.SIGKILL)
    assert sorted(path.name for path in (tmp_path / "a").iterdir()) == ["checkpoint-2", "checkpoint-4"]
    assert distance(train_with_checkpoints(tmp_path / "a", resume=True), train_with_checkpoints(tmp_path / "b")) == 0


def test_memory_stays_flat_over_500_steps(tmp_path):
    samples = {}

    class Sampler(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step in (100, 500):
                tensors = sum(type(thing) is torch.Tensor for thing in gc.get_objects())
                samples[state.global_step] = tensors, psutil.Process().memory_info().rss

    rows = make_rows(TOKENIZER, 10, limited=lambda _: True)
    arguments = {"max_steps": 500, "per_device_train_batch_size": 1, "logging_steps": 1000, "learning_rate": 1e-3}
    trainer = make_trainer(tmp_path, make_model(num_hidden_layers=2), rows, **arguments, **checkpointing(True))
    trainer.add_callback(Sampler)
    add_hierarchy_loss(trainer, num_layers=2)
    gc.collect()
    gc.disable()  # A reference cycle would hold a GPU's memory until the collector happened to run.
    try:
        trainer.train()
    finally:
        gc.enable()
    assert samples[500][0] <= samples[100][0]
    assert samples[500][1] - samples[100][1] < 20 * 2**20
