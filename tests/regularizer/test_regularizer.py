"""It never fails silently, and it touches nothing that is not its own."""

import copy
import warnings

import pytest
import torch
from transformers import AttentionInterface, AutoModelForCausalLM, MambaConfig, TrainerCallback, default_data_collator

from hier_peft import (
    FlowLoss,
    HierarchyConfig,
    HierarchyRegularizer,
    HierarchyWarning,
    HierPeftError,
    Level,
    Span,
    add_hierarchy_loss,
)
from tests.regularizer.setups import ROWS, TOKENIZER, WEIGHT, assert_expected_weights, make_lora, make_trainer, weights
from tests.tiny import make_model, make_rows


def test_no_tokenizer(tmp_path):
    trainer = make_trainer(tmp_path, trainer_options={"processing_class": None, "data_collator": default_data_collator})
    with pytest.raises(HierPeftError, match="processing_class=tokenizer"):
        add_hierarchy_loss(trainer)


def test_no_tokenizer_behind_a_collator_of_the_users(tmp_path):
    options = {"processing_class": None, "data_collator": lambda features: default_data_collator(features[:1])}
    trainer = make_trainer(tmp_path, trainer_options=options)
    add_hierarchy_loss(trainer)
    with pytest.raises(HierPeftError, match="processing_class=tokenizer"):
        trainer.train()
    assert trainer.state.global_step == 0


def test_a_model_without_attention(tmp_path):
    model = AutoModelForCausalLM.from_config(MambaConfig(vocab_size=340, hidden_size=16, num_hidden_layers=4))
    with pytest.raises(HierPeftError, match="MambaForCausalLM has no attention"):
        add_hierarchy_loss(make_trainer(tmp_path, model))


def test_a_refusal_leaves_the_trainer_as_it_was(tmp_path):
    trainer = make_trainer(tmp_path)
    with pytest.raises(HierPeftError, match=r"only 4 layers with attention\. Use num_layers=4 or fewer"):
        add_hierarchy_loss(trainer, num_layers=16)
    add_hierarchy_loss(trainer, weight=WEIGHT)
    trainer.train()
    assert_expected_weights(weights(trainer.model))


@pytest.mark.parametrize(
    ("lora", "num_layers"),
    [
        ({"target_modules": ["v_proj", "o_proj", "up_proj"]}, 2),
        ({"target_modules": ["q_proj", "k_proj"], "layers_to_transform": [3]}, 4),
        ({"target_modules": ["lm_head"]}, 4),
    ],
)
def test_nothing_trainable_reaches_the_regularized_attention(tmp_path, lora, num_layers):
    model = make_lora(**lora)
    model.enable_input_require_grads()
    with pytest.raises(HierPeftError, match=r"No trainable parameter.*all-linear"):
        add_hierarchy_loss(make_trainer(tmp_path, model), num_layers=num_layers)


def test_values_of_an_earlier_layer_do_move_attention(tmp_path):
    assert add_hierarchy_loss(make_trainer(tmp_path, make_lora(target_modules=["v_proj"])), num_layers=3)


def test_freezing_after_the_call_is_noticed(tmp_path):
    trainer = make_trainer(tmp_path)
    add_hierarchy_loss(trainer)
    trainer.model.model.requires_grad_(False)
    with pytest.raises(HierPeftError, match="No trainable parameter"):
        trainer.train()


def test_a_second_regularizer(tmp_path):
    trainer = make_trainer(tmp_path)
    add_hierarchy_loss(trainer)
    with pytest.raises(HierPeftError, match=r"already has.*\.remove\(\)"):
        add_hierarchy_loss(trainer)
    trainer.add_callback(HierarchyRegularizer())
    with pytest.raises(HierPeftError, match="cannot reach the loss"):
        trainer.train()


def test_a_regularizer_in_callbacks_stops_training_until_it_is_adopted(tmp_path):
    regularizer = HierarchyRegularizer(HierarchyConfig(weight=WEIGHT))
    trainer = make_trainer(tmp_path, trainer_options={"callbacks": [regularizer]})
    with pytest.raises(HierPeftError, match=r"add_hierarchy_loss\(trainer\)"):
        trainer.train()
    with pytest.raises(HierPeftError, match=r"weight was 20\.0 and is now 5\.0"):
        add_hierarchy_loss(trainer, weight=5)
    assert add_hierarchy_loss(trainer) is regularizer
    trainer.train()
    assert_expected_weights(weights(trainer.model))


def test_a_step_that_goes_round_compute_loss_stops_before_the_update(tmp_path):
    trainer = make_trainer(tmp_path)
    add_hierarchy_loss(trainer)
    trainer.compute_loss = lambda model, inputs, **_: model(**inputs).loss
    with pytest.raises(HierPeftError, match="went round the flow loss"):
        trainer.train()
    assert torch.equal(trainer.model.lm_head.weight, make_model().lm_head.weight)


def test_a_new_trainer_on_the_same_model(tmp_path):
    """As when a notebook's cell is run again."""
    model = make_model()
    for weight in (100, WEIGHT):
        trainer = make_trainer(tmp_path, model)
        add_hierarchy_loss(trainer, weight=weight)
    trainer.train()
    assert_expected_weights(weights(model))
    model.save_pretrained(tmp_path)
    assert HierarchyConfig.from_pretrained(tmp_path).weight == WEIGHT


def test_data_parallel_is_refused_with_the_launch_command(tmp_path):
    trainer = make_trainer(tmp_path)
    trainer.args._n_gpu = 4
    with pytest.raises(HierPeftError, match="torchrun --nproc_per_node 4"):
        add_hierarchy_loss(trainer)
    with pytest.raises(HierPeftError, match="torchrun"):
        FlowLoss(torch.nn.DataParallel(make_model()))


def test_levels_of_the_wrong_length(tmp_path):
    trainer = make_trainer(tmp_path, rows=[{**row, "hierarchy_levels": [0, 1]} for row in ROWS])
    add_hierarchy_loss(trainer)
    with pytest.raises(HierPeftError, match="but 2 `hierarchy_levels`"):
        trainer.train()


@pytest.mark.parametrize(("limited", "steps", "step_of_warning"), [(False, 60, 25), (False, 2, 2), (True, 8, None)])
def test_data_with_no_limited_pair_draws_one_early_warning(tmp_path, limited, steps, step_of_warning):
    rows = make_rows(TOKENIZER, 8, limited=lambda index: limited and index == 7)
    trainer = make_trainer(tmp_path, make_model(num_hidden_layers=2), rows, max_steps=steps)
    add_hierarchy_loss(trainer, num_layers=2)
    said = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", ".*nothing to act on", HierarchyWarning)
        warnings.showwarning = lambda *_, **__: said.append(trainer.state.global_step)
        trainer.train()
    assert said == ([] if limited else [step_of_warning])
    assert trainer.state.log_history[-1]["train_limited_example_share"] == limited / 8


def test_logs_reach_the_reporters_that_come_first(tmp_path):
    seen = []

    class Reporter(TrainerCallback):
        def on_log(self, args, state, control, logs, **kwargs):
            seen.append(dict(logs))

    trainer = make_trainer(tmp_path, logging_steps=2, trainer_options={"callbacks": [Reporter]})
    add_hierarchy_loss(trainer, weight=WEIGHT)
    trainer.train()
    assert seen[0]["loss"] == pytest.approx(seen[0]["lm_loss"] + WEIGHT * seen[0]["flow_loss"])
    assert seen[-1]["train_loss"] == pytest.approx(seen[-1]["train_lm_loss"] + WEIGHT * seen[-1]["train_flow_loss"])


def test_remove_restores_model_and_trainer(tmp_path):
    trainer = make_trainer(tmp_path)
    owners = [trainer, *trainer.model.modules()]
    before = [{name for name, value in vars(owner).items() if callable(value)} for owner in owners]
    callbacks, get_interface = list(trainer.callback_handler.callbacks), AttentionInterface.get_interface
    regularizer = add_hierarchy_loss(trainer)
    trainer.evaluate()
    regularizer.remove()
    regularizer.remove()
    after = [{name for name, value in vars(owner).items() if callable(value)} for owner in owners]
    assert [
        new - old - {"gather_function"}
        for old, new in zip(before, after, strict=True)
        if new - old - {"gather_function"}
    ] == []
    assert trainer.callback_handler.callbacks == callbacks
    assert AttentionInterface.get_interface is get_interface
    assert "eval_flow_loss" not in trainer.evaluate()


def test_generation_other_models_and_copies_are_untouched(tmp_path):
    prompt, other = torch.tensor([ROWS[0]["input_ids"]]), make_model(seed=1)
    other_logits, tokens = other(prompt).logits, make_model().generate(prompt, max_new_tokens=5, use_cache=True)
    trainer, matches = make_trainer(tmp_path, learning_rate=0.0), []
    trainer.model.model.layers[0].self_attn.q_proj.register_forward_hook(
        lambda *_: matches.append(torch.equal(other(prompt).logits, other_logits))
    )
    add_hierarchy_loss(trainer)
    trainer.train()
    assert matches
    assert all(matches)
    assert torch.equal(trainer.model.generate(prompt, max_new_tokens=5, use_cache=True), tokens)
    clone = copy.deepcopy(trainer.model)
    clone.load_state_dict(other.state_dict())
    assert torch.equal(clone(prompt).logits, other_logits)


def test_a_tagger_object_is_used_and_saved_by_name(tmp_path):
    class Backwards:
        def tag(self, text):
            return [Span(0, 10, Level.GOAL), Span(10, len(text), Level.CONTEXT)]

    trainer = make_trainer(tmp_path)
    add_hierarchy_loss(trainer, tagger=Backwards())
    assert trainer.train().metrics["train_limited_example_share"] == 1
    trainer.save_model()
    assert HierarchyConfig.from_pretrained(tmp_path).tagger.endswith("Backwards")


def test_resuming_with_other_settings_is_said(tmp_path):
    trainer = make_trainer(tmp_path, save_strategy="steps", max_steps=1)
    add_hierarchy_loss(trainer)
    trainer.train()
    trainer = make_trainer(tmp_path, max_steps=2)
    add_hierarchy_loss(trainer, num_layers=3)
    with pytest.warns(HierarchyWarning, match="num_layers was 4 and is now 3"):
        trainer.train(resume_from_checkpoint=True)
