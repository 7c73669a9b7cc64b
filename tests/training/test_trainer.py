"""The recipes' shortcuts give the plain update."""

import pytest
from datasets import Dataset
from transformers import TrainingArguments

from hier_peft import HierarchyWarning, add_hierarchy_loss
from hier_peft.training.packing import PackingCollator
from hier_peft.training.trainer import StepTrainer
from tests.regularizer import setups
from tests.regularizer.setups import ARGUMENTS, EVAL_ROWS, ROWS, TOKENIZER, TOLERANCE, WEIGHT, distance, weights
from tests.tiny import make_model


def train(folder, model, **arguments):
    args = TrainingArguments(str(folder), **{**ARGUMENTS, **arguments})
    data = {"train_dataset": Dataset.from_list(ROWS), "eval_dataset": Dataset.from_list(EVAL_ROWS)}
    trainer = setups.in_order(StepTrainer(model, args, TOKENIZER, **data))
    add_hierarchy_loss(trainer, weight=WEIGHT)
    trainer.try_shortcuts()
    trainer.train()
    return trainer


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("lora", [False, True])
def test_same_update(tmp_path, lora, smoothing):
    model, logit_counts = setups.make_lora() if lora else make_model(use_cache=True), []
    model.get_output_embeddings().register_forward_hook(
        lambda head, _, logits: logit_counts.append(logits.shape[:2].numel()) if head.training else None
    )
    trainer = train(tmp_path, model, label_smoothing_factor=smoothing)
    setups.assert_expected_weights(weights(model), lora=lora, label_smoothing=smoothing)
    assert logit_counts[0] == 1 + sum(label != -100 for row in ROWS[:8] for label in row["labels"])
    assert len(trainer.packer(ROWS[:8])["input_ids"]) < 8
    expected_flow = setups.expected_run(lora=lora, label_smoothing=smoothing)[2]
    assert trainer.evaluate()["eval_flow_loss"] == pytest.approx(expected_flow, rel=1e-4)


@pytest.mark.filterwarnings("ignore:.*attention interface")
@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("bloom", {"attention": "eager"}),
        ("lfm2", {"num_hidden_layers": 5, "layer_types": ["conv", *["full_attention"] * 4]}),
    ],
)
def test_a_model_that_mixes_packed_examples_gets_padded_ones(tmp_path, model_type, settings):
    with pytest.warns(HierarchyWarning, match="its batches are padded"):
        fast = train(tmp_path, make_model(model_type, **settings), max_steps=1)
    plain = setups.make_trainer(tmp_path, make_model(model_type, **settings), max_steps=1)
    add_hierarchy_loss(plain, weight=WEIGHT)
    plain.train()
    assert distance(weights(fast.model), weights(plain.model)) < TOLERANCE


def test_packed_rows():
    examples = [{"input_ids": [length] * length, "labels": [length] * length} for length in (2, 6, 3)]
    batch = {name: tensor.tolist() for name, tensor in PackingCollator(0, 8, packs=True)(examples).items()}
    assert batch == {
        "input_ids": [[6, 6, 6, 6, 6, 6], [3, 3, 3, 2, 2, 0]],
        "labels": [[-100, 6, 6, 6, 6, 6], [-100, 3, 3, -100, 2, -100]],
        "position_ids": [[0, 1, 2, 3, 4, 5], [0, 1, 2, 0, 1, 0]],
    }
