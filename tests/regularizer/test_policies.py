"""The flow loss under TRL's DPO and GRPO trainers."""

import json
from unittest.mock import patch

import pytest
import torch
import trl
from datasets import Dataset

from benchmarks.dense import relative_error
from hier_peft import HierarchyConfig, HierPeftError, add_hierarchy_loss
from hier_peft.attention import layers
from hier_peft.models.history import last_evaluation
from hier_peft.models.seen import SEEN_NAME, SeenTheorems
from tests.launching import on_two_ranks, run_python
from tests.regularizer.policies import (
    PAIRS,
    Watch,
    added_gradient,
    dense_gradient,
    dense_mean_flow,
    make_policy,
    make_trainer,
)
from tests.regularizer.setups import TOKENIZER, WEIGHT, distance, weights

pytestmark = pytest.mark.filterwarnings("ignore:The flow loss did little")
ACCUMULATING = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4}
CHECKPOINTING = {"gradient_checkpointing": True}
REENTRANT = CHECKPOINTING | {"gradient_checkpointing_kwargs": {"use_reentrant": True}}
both_trainers = pytest.mark.parametrize("kind", ["dpo", "grpo"])


def run(kind, folder, lora, weight, **arguments):
    trainer = make_trainer(kind, folder, make_policy(lora), **arguments)
    watch = Watch(trainer)
    if weight is not None:
        add_hierarchy_loss(trainer, weight=weight)
    trainer.train()
    return trainer, watch


def with_weights(lora, trained):
    model = make_policy(lora, "eager")
    model.load_state_dict(trained, strict=False)
    return model


@pytest.mark.parametrize(
    ("kind", "lora", "arguments"),
    [
        *((kind, lora, {}) for kind in ("dpo", "grpo") for lora in (True, False)),
        ("dpo", True, ACCUMULATING | CHECKPOINTING),
        ("dpo", True, ACCUMULATING | REENTRANT | {"loss_type": ["sigmoid", "sft"]}),  # the recipe's
        ("dpo", False, ACCUMULATING | {"loss_type": ["ipo", "sft"], "max_length": 90}),
        ("grpo", True, ACCUMULATING | CHECKPOINTING | {"beta": 0.1}),
        ("grpo", False, ACCUMULATING | REENTRANT | {"loss_type": "grpo"}),
        ("grpo", True, ACCUMULATING | {"steps_per_generation": 2}),
        ("grpo", True, ACCUMULATING | {"steps_per_generation": 6, "num_iterations": 2}),
        ("grpo", True, {"mask_truncated_completions": True, "pad_to_multiple_of": 16}),
    ],
)
def test_the_added_gradient_is_that_of_the_dense_formula(tmp_path, kind, lora, arguments):
    plain, _ = run(kind, tmp_path, lora, None, **arguments)
    trainer, watch = run(kind, tmp_path, lora, WEIGHT, **arguments)
    (sequences,) = watch.steps
    assert len(sequences) == (16 if kind == "dpo" else 8)
    added = added_gradient(weights(plain.model), weights(trainer.model), WEIGHT)
    assert relative_error(added, dense_gradient(lora, sequences)) < 1e-4

    log, own = trainer.state.log_history[0], plain.state.log_history[0]["loss"]
    flow = dense_mean_flow(make_policy(lora, "eager"), sequences).item()
    assert [log[f"{kind}_loss"], log["flow_loss"]] == pytest.approx([own, flow], rel=1e-4, abs=1e-6)
    assert log["loss"] == pytest.approx(own + WEIGHT * flow, rel=1e-4)
    assert "lm_loss" not in log


@pytest.mark.ranks
@pytest.mark.parametrize(("strategy", "kinds"), [("ddp", "dpo grpo"), ("zero3", "dpo"), ("zero3", "grpo")])
def test_the_same_on_two_ranks(tmp_path, strategy, kinds):
    lora = strategy == "ddp"
    make_policy(lora=False).save_pretrained(tmp_path / "start")
    run_python(*on_two_ranks(), "-m", "tests.regularizer.policy_worker", strategy, kinds, tmp_path)
    ranks = [torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1)]
    for kind in kinds.split():
        expected = dense_gradient(lora, [ids for results in ranks for ids in results[kind]["sequences"]])
        for facts in (results[kind] for results in ranks):
            assert facts["wrapper"] == ("DistributedDataParallel" if lora else "DeepSpeedEngine")
            added = added_gradient(facts["plain"] if lora else weights(make_policy(lora)), facts["weights"], WEIGHT)
            assert relative_error(added, expected) < 1e-4
    if "dpo" in kinds:
        # Seven pairs in batches of three on two ranks: five repeats must not count.
        prepared, facts = make_trainer("dpo", tmp_path, make_policy(lora)).eval_dataset, ranks[0]["dpo"]
        held_out = [row["prompt_ids"] + row[side] for row in prepared for side in ("chosen_ids", "rejected_ids")]
        flow = dense_mean_flow(with_weights(lora, facts["weights"]), held_out).item()
        assert facts["evaluation"]["eval_flow_loss"] == pytest.approx(flow, rel=1e-4)


@both_trainers
@pytest.mark.parametrize("lora", [True, False])
def test_at_weight_0_the_weights_are_stock_trls_and_the_flow_is_the_policys(tmp_path, kind, lora):
    arguments = ACCUMULATING | CHECKPOINTING | {"max_steps": 3, "learning_rate": 0.5}
    arguments |= {"beta": 0.1} if lora else {}  # The reference then runs through the policy's own layers.
    plain, _ = run(kind, tmp_path, lora, None, **arguments)
    trainer, watch = run(kind, tmp_path, lora, 0, **arguments)
    assert distance(weights(plain.model), weights(trainer.model)) == 0
    assert distance(weights(make_policy(lora)), weights(trainer.model)) > 1e-3

    before_last, _ = run(kind, tmp_path, lora, None, **arguments | {"max_steps": 2})
    flow = dense_mean_flow(with_weights(lora, weights(before_last.model)), watch.steps[2]).item()
    assert trainer.state.log_history[2]["flow_loss"] == pytest.approx(flow, rel=1e-4)
    metrics = trainer.evaluate()
    flow = dense_mean_flow(with_weights(lora, weights(trainer.model)), watch.sequences).item()
    assert metrics["eval_flow_loss"] == pytest.approx(flow, rel=1e-4)


@both_trainers
@pytest.mark.parametrize("weight", [0, WEIGHT])
def test_generation_and_the_reference_are_not_measured(tmp_path, kind, weight):
    trainer = make_trainer(kind, tmp_path, make_policy(lora=True), beta=0.1, max_steps=2)
    add_hierarchy_loss(trainer, weight=weight)
    trainer.train()  # with the probes of a run's start, which are not to be counted
    with patch.object(layers, "attend_and_measure", wraps=layers.attend_and_measure) as measured:
        trainer.add_callback(
            type("Start", (Watch.__base__,), {"on_train_begin": lambda *_, **__: measured.reset_mock()})
        )
        trainer.train()
    assert measured.call_count == 2 * 3  # steps × regularized layers


@both_trainers
def test_auto_acts_and_a_resumed_run_is_the_same_run(tmp_path, kind):
    arguments = {"max_steps": 24, "optim": "adamw_torch", "learning_rate": 2e-2, "save_strategy": "steps"}
    if kind == "grpo":
        arguments |= {"shuffle_dataset": False}  # TRL resumes with its first epoch's order.
        # `auto` keeps below a full reward's gradient, and so would need far more steps against one.
        arguments |= {"scale_rewards": "none", "reward_weights": [0.05]}
    trainer, _ = run(kind, tmp_path, True, "auto", save_steps=12, **arguments)
    logs = [entry for entry in trainer.state.log_history if "loss" in entry]
    first, last = (sum(entry["flow_loss"] for entry in part) for part in (logs[:6], logs[-6:]))
    assert last < 0.5 * first
    assert 0.05 < logs[6]["hierarchy_weight"] * first / 6 / {"dpo": 1, "grpo": 0.1}[kind] < 1

    trainer.evaluate()
    trainer.save_model(tmp_path / "saved")
    trainer.state.save_to_json(tmp_path / "saved" / "trainer_state.json")
    assert HierarchyConfig.from_pretrained(tmp_path / "saved") == HierarchyConfig(weight="auto", tagger="lean")
    assert "t0" in SeenTheorems().read(tmp_path / "saved" / SEEN_NAME)
    card = (tmp_path / "saved" / "README.md").read_text()
    assert f"| {kind.upper()} loss, last evaluation |" in card
    assert ("| Reward, last" if kind == "grpo" else "| Share of pairs ranked rightly, last") in card
    assert "LM loss" not in card
    assert last_evaluation(tmp_path / "saved")["lm_loss"] is None

    resumed = make_trainer(kind, tmp_path / "resumed", make_policy(lora=True), save_steps=12, **arguments)
    add_hierarchy_loss(resumed)
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-12"))
    assert distance(weights(resumed.model), weights(trainer.model)) < 1e-6
    states = [(folder / "checkpoint-24" / "hierarchy_state.json") for folder in (tmp_path, tmp_path / "resumed")]
    assert json.loads(states[0].read_text()) == pytest.approx(json.loads(states[1].read_text()))


def test_what_cannot_be_exact_is_refused_by_name(tmp_path):
    options = {"processing_class": TOKENIZER, "train_dataset": Dataset.from_list(PAIRS)}
    other = trl.KTOTrainer(make_policy(lora=True), args=trl.KTOConfig(tmp_path, bf16=False, use_cpu=True), **options)
    with pytest.raises(HierPeftError, match=r"KTOTrainer of trl\S+ is not supported"):
        add_hierarchy_loss(other)

    trainer = make_trainer("grpo", tmp_path, make_policy(lora=True))
    rows = trainer.train_dataset
    trainer.train_dataset = rows.add_column("hierarchy_levels", [[0]] * len(rows))
    with pytest.raises(HierPeftError, match="column cannot serve under GRPO"):
        add_hierarchy_loss(trainer)

    trainer.train_dataset, prepare = rows, trainer._prepare_inputs
    trainer._prepare_inputs = lambda batch: {key: one[:6] if one.ndim else one for key, one in prepare(batch).items()}
    add_hierarchy_loss(trainer)
    with pytest.raises(HierPeftError, match="trained on 6 sequences, where its batches promised 8"):
        trainer.train()
