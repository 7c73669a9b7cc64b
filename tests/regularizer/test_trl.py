import pytest
import torch
from datasets import Dataset

from hier_peft import add_hierarchy_loss
from tests.regularizer.setups import (
    ARGUMENTS,
    EVAL_ROWS,
    ROWS,
    TOKENIZER,
    WEIGHT,
    assert_expected_logs,
    assert_expected_weights,
    dense_losses,
    expected_run,
    in_order,
    weights,
)
from tests.tiny import make_model, make_steps, make_tokenizer

trl = pytest.importorskip("trl")
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def make_sft(folder, rows=ROWS, tokenizer=TOKENIZER, **arguments):
    args = trl.SFTConfig(str(folder), **{**ARGUMENTS, "bf16": False, **arguments})
    data = {"train_dataset": Dataset.from_list(rows), "eval_dataset": Dataset.from_list(EVAL_ROWS)}
    return in_order(trl.SFTTrainer(make_model(), args, processing_class=tokenizer, **data))


@pytest.mark.parametrize(
    "arguments",
    [{}, {"padding_free": True, "max_length": None, "pad_to_multiple_of": 64}, {"label_smoothing_factor": 0.1}],
    ids=["padded", "padding-free", "label smoothing"],
)
def test_same_update(tmp_path, arguments):
    trainer = make_sft(tmp_path, per_device_train_batch_size=2, gradient_accumulation_steps=4, **arguments)
    add_hierarchy_loss(trainer, weight=WEIGHT)
    trainer.train()
    smoothing = {"label_smoothing": arguments.get("label_smoothing_factor", 0.0)}
    assert_expected_weights(weights(trainer.model), **smoothing)
    assert_expected_logs(trainer.state.log_history, **smoothing)
    assert trainer.evaluate()["eval_flow_loss"] == pytest.approx(expected_run(**smoothing)[2], rel=1e-4)


def test_packing_counts_examples_one_by_one(tmp_path):
    """Packing reorders the examples, so here one step takes them all."""
    trainer = make_sft(
        tmp_path, packing=True, max_length=256, per_device_train_batch_size=2, gradient_accumulation_steps=20
    )
    assert len(trainer.train_dataset) < len(ROWS) / 2
    add_hierarchy_loss(trainer, weight=WEIGHT)
    trainer.train()
    model = make_model(attention="eager")
    lm_loss, flow = dense_losses(model, ROWS)
    (lm_loss + WEIGHT * flow).backward()
    torch.optim.SGD(model.parameters(), ARGUMENTS["learning_rate"]).step()
    torch.testing.assert_close(weights(trainer.model), weights(model), atol=1e-5, rtol=0)


@pytest.mark.parametrize("layout", ["text", "prompt-completion", "chat"])
def test_text_data_with_the_trainers_own_defaults(tmp_path, layout):
    layouts = {
        "text": lambda state, tactic: {"text": f"[GOAL]{state}[PROOFSTEP]{tactic}"},
        "prompt-completion": lambda state, tactic: {"prompt": f"[GOAL]{state}[PROOFSTEP]", "completion": tactic},
        "chat": lambda state, tactic: {
            "messages": [{"role": "user", "content": state}, {"role": "assistant", "content": tactic}]
        },
    }
    rows = [layouts[layout](step["state"], step["tactic"]) for step in make_steps(6)]
    trainer = make_sft(tmp_path, rows, make_tokenizer(chat_template=CHAT_TEMPLATE), bf16=True, num_train_epochs=4)
    add_hierarchy_loss(trainer, weight=300)
    trainer.train()
    first, *_, last = (entry for entry in trainer.state.log_history if "loss" in entry)
    assert first["limited_example_share"] == 4 / 6
    assert 0 < last["flow_loss"] < 0.8 * first["flow_loss"]
