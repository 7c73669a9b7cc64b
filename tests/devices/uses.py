"""The package at work on a given device. Each use returns numbers that must not depend on the device."""

import os
from functools import partial
from types import SimpleNamespace
from unittest import mock

import torch
from torch.utils.checkpoint import set_checkpoint_early_stop

import hier_peft
from hier_peft.proving import Request
from hier_peft.proving.tactics.local import LocalGenerator
from hier_peft.regularizer.meters import Totals
from tests.attention.test_exactness import ours, pack
from tests.proving.tactics.asking import ask
from tests.regularizer.setups import ROWS, TOKENIZER, make_lora, make_trainer, weights
from tests.tiny import make_batch, make_model, make_steps, model_inputs

STEPS = make_steps(3)


def flow_loss(device, folder, attention="sdpa", model_type="llama", packed=False, checkpointing=None):
    model, batch = make_model(model_type, attention).to(device), make_batch(sparse=not packed)
    if checkpointing:
        model.train().gradient_checkpointing_enable({"use_reentrant": checkpointing == "reentrant"})
    # Stopping early raises inside the backward pass, which this device does not survive.
    with set_checkpoint_early_stop(False):
        return ours(model, {key: value.to(device) for key, value in (pack(batch) if packed else batch).items()})


def flow_loss_of_a_batch_elsewhere(device, folder):
    """As in a model that is spread over devices, whose layers are not where the batch is."""
    model, batch = make_model().to(device), pack(make_batch())
    with hier_peft.FlowLoss(model).record(batch) as flow:
        model(**{key: value.to(device) for key, value in model_inputs(batch).items()})
    return flow.per_example


def callback(device, folder):
    with mock.patch.dict(os.environ, ACCELERATE_TORCH_DEVICE=str(device)):
        arguments = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "dataloader_pin_memory": False}
        trainer = make_trainer(folder, make_lora(), ROWS[:4], use_cpu=device.type == "cpu", **arguments)
        hier_peft.add_hierarchy_loss(trainer, weight="auto")
        trainer.train()
        evaluation = trainer.evaluate()
    assert trainer.model.device == device
    return weights(trainer.model), trainer.state.log_history[0]["flow_loss"], evaluation["eval_flow_loss"]


def sums_over_ranks(device, folder):
    two_ranks = SimpleNamespace(num_processes=2, device=device, gather=lambda own: own.repeat(2, 1))
    return vars(Totals(lm_loss=torch.ones((), device=device), examples=3).over_ranks(two_ranks))


def generator(device, folder, decoding, **model_options):
    model = make_model("mistral", num_hidden_layers=1, **model_options)
    local = LocalGenerator(model.to(device), TOKENIZER, "llmstep", batch_size=4)
    settings = ask(decoding=decoding, max_new_tokens=3, top_p=0.9 if decoding == "sample" else 1).settings
    requests = [Request(step["state"], count, 0, settings) for step, count in zip(STEPS, (2, 2, 5), strict=True)]
    return [[(*tokens, total) for tokens, total in found] for found in local.decode(requests)]


def suggest(device, folder):
    prover = load_prover(device, saved_model(folder), prompt_format="deepseek-prover")
    return [
        list(tactic.encode())
        for tactic in prover.suggest(STEPS[0]["state"], 2, 3, declaration="theorem t : p", proof_so_far=[])
    ]


def analyze(device, folder):
    with mock.patch("hier_peft.study.analysis.attention_job.load_prover", partial(load_prover, device)):
        analysis = hier_peft.analyze(saved_model(folder), STEPS[1:])
    return [analysis[key] for key in ("lm_loss", "token_accuracy", "flow_loss", "mass")]


def saved_model(folder):
    make_model().save_pretrained(folder / "model")
    TOKENIZER.save_pretrained(folder / "model")
    return folder / "model"


def load_prover(device, name, **options):
    prover = hier_peft.load_prover(name, **options)
    prover.model.to(device)
    return prover


USES = {
    "flow loss": flow_loss,
    "flow loss, packed": partial(flow_loss, packed=True, checkpointing="non-reentrant"),
    "flow loss, eager": partial(flow_loss, attention="eager", checkpointing="reentrant"),
    "flow loss, by softmax": partial(flow_loss, attention="eager", model_type="bloom"),
    "flow loss, batch elsewhere": flow_loss_of_a_batch_elsewhere,
    "callback": callback,
    "sums over ranks": sums_over_ranks,
    "beam in a tree": partial(generator, decoding="beam", sliding_window=None),
    "beam in rows": partial(generator, decoding="beam", sliding_window=8),
    "samples in a tree": partial(generator, decoding="sample", sliding_window=None),
    "samples in rows": partial(generator, decoding="sample", sliding_window=8),
    "suggest": suggest,
    "analyze": analyze,
}
