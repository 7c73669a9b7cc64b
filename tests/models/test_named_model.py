"""The model that answers is the one that was named, and its card is about it."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from hier_peft import HierPeftError, add_hierarchy_loss, load_prover, merge_adapter
from hier_peft.data import load_tokenizer
from tests.conftest import ROOT
from tests.launching import on_two_ranks, run_python
from tests.models.test_start_token import START, asking_base  # noqa: F401
from tests.regularizer.setups import make_trainer
from tests.tiny import VOCABULARY, make_model

PROMPT = torch.tensor([[5, 6, 7, 8]])


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def adapted(base, adapter_name="default", **options):
    config = LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", **options)
    return get_peft_model(AutoModelForCausalLM.from_pretrained(base), config, adapter_name)


def train(model, resume=None, **arguments):
    trainer = make_trainer("run", model, **{"optim": "adamw_torch", "learning_rate": 1e-2, "max_steps": 2} | arguments)
    add_hierarchy_loss(trainer, prompt_format="llmstep")
    trainer.train(resume)
    trainer.save_model()
    return trainer


def assert_same(one, other):
    with torch.no_grad():
        torch.testing.assert_close(one.eval()(PROMPT).logits, other.eval()(PROMPT).logits, atol=1e-4, rtol=0)


def on_card(label):
    return re.search(rf"(?m)^\| {label} \| (.*) \|$", Path("run/README.md").read_text())[1]


def rename_keys(file):
    save_file({f"_orig_mod.{key}": value for key, value in load_file(file).items()}, file, {"format": "pt"})


def test_weights_that_fit_no_layer_are_an_error(tiny_base, run_recipe):
    train(adapted(tiny_base))
    rename_keys("run/adapter_model.safetensors")
    rename_keys(shutil.copytree(tiny_base, Path("whole")) / "model.safetensors")
    for action, named in (
        (lambda: merge_adapter("run", "merged"), "lora_A"),
        (lambda: run_recipe("lora", "second", "--model", "run"), "lora_A"),
        (lambda: load_prover("whole"), "_orig_mod"),
    ):
        with pytest.raises(HierPeftError, match=named):
            action()
    assert not Path("merged").exists()


@pytest.mark.parametrize(
    "options", [{}, {"use_rslora": True, "rank_pattern": {"dense": 2}, "alpha_pattern": {"dense": 5}}]
)
def test_fast_pissa_loads_as_it_was_trained(tiny_base, options):
    model = adapted(tiny_base, init_lora_weights="pissa_niter_1", r=4, **options)
    train(model, eval_strategy="steps", save_strategy="steps", eval_steps=1, save_steps=1, load_best_model_at_end=True)
    assert_same(load_prover("run").model, model)
    assert_same(PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny_base), "run"), model)
    with pytest.raises(HierPeftError, match="loading cannot repeat"):
        load_prover("run/checkpoint-1")


def test_fast_pissa_that_was_trained_before_the_loss_was_added_is_refused(tiny_base):
    model = adapted(tiny_base, init_lora_weights="pissa_niter_1", r=4)
    make_trainer("before", model, optim="adamw_torch", learning_rate=1e-3, max_steps=1).train()
    train(model)
    with pytest.raises(HierPeftError, match="loading cannot repeat"):
        load_prover("run")


@pytest.mark.parametrize("beside_default", [False, True])
def test_an_adapter_with_a_name_of_its_own(tiny_base, run_recipe, beside_default):
    model = adapted(tiny_base, "tactics")
    if beside_default:
        model.add_adapter("default", LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False))
        model.set_adapter("tactics")
    train(model)
    assert_same(load_prover("run").model, model)
    assert_same(AutoModelForCausalLM.from_pretrained(merge_adapter("run", "merged")), model)
    code = re.search(r"```python\n(.*?)```", Path("run/README.md").read_text(), re.DOTALL)[1]
    exec(code.replace("this-folder-or-repository", "run"), names := {})
    assert_same(names["model"], model)
    run_recipe("lora", "second", "--model", "run", "--max_steps", 1, "--learning_rate", 0)
    assert_same(load_prover("second").model, model)
    if not beside_default:
        Path("run/active_adapter.json").unlink()  # As an earlier release saved it.
        assert_same(load_prover("run").model, model)


def test_an_adapter_that_transformers_added_is_saved_too(tiny_base):
    model = AutoModelForCausalLM.from_pretrained(tiny_base)
    model.add_adapter(LoraConfig(task_type="CAUSAL_LM"), "tactics")
    train(model)
    assert_same(load_prover("run").model, model)


def test_the_card_has_the_loss_of_the_best_checkpoint(tiny_base):
    steps = {"eval_strategy": "steps", "save_strategy": "steps", "eval_steps": 1, "save_steps": 1, "max_steps": 4}
    # The first checkpoint is the worst, which is what this run is told to keep.
    trainer = train(adapted(tiny_base), **steps, load_best_model_at_end=True, greater_is_better=True)
    assert on_card("Steps").startswith("1, the best")
    assert float(on_card("LM loss, last evaluation")) == pytest.approx(trainer.evaluate()["eval_loss"], rel=1e-3)


def test_the_card_of_a_resumed_run_says_what_its_figures_cover(tiny_base):
    train(adapted(tiny_base), save_strategy="steps", eval_strategy="steps", eval_steps=2)
    trainer = train(adapted(tiny_base), resume=True, max_steps=4, learning_rate=0.5)
    since = [entry["lm_loss"] for entry in trainer.state.log_history if "lm_loss" in entry][2:]
    assert float(on_card("LM loss, mean over steps 3 to 4")) == pytest.approx(sum(since) / 2, rel=1e-3)
    assert (on_card("Resumed"), on_card("Peak learning rate")) == ("after step 2", "0.01")
    assert on_card("LM loss, evaluation at step 2")


def test_the_start_token_is_that_of_the_last_round(asking_base, run_recipe):  # noqa: F811
    flags = ["--max_steps", 1, "--eval_fraction", 0]
    run_recipe("lora", "first", "--model", asking_base, *flags)
    prover = load_prover("first", trainable=True)
    prover.tokenizer.add_bos_token = False
    trainer = make_trainer("second", prover.model, trainer_options={"processing_class": prover.tokenizer}, max_steps=1)
    add_hierarchy_loss(trainer, prover.config)
    trainer.train()
    trainer.save_model()
    run_recipe("lora", "third", "--model", "second", *flags)
    for folder, has_start in (("first", True), ("second", False), ("third", False)):
        assert json.loads(Path(folder, "hierarchy_config.json").read_text())["start_token"] == has_start
        assert (load_tokenizer(folder).encode("a")[0] == START) == has_start


def test_suggest_shows_a_theorem_where_training_always_did(tiny_base):
    prover, read = load_prover(tiny_base, prompt_format="deepseek-prover-steps"), []
    prover.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: read.append(ids[0][0].tolist()))
    with pytest.warns(UserWarning, match="makes it up"):
        prover.suggest("case inl\np q : Prop\nh✝ :\n  p ∧ q\n⊢ q ∧\n    p\n\ncase inr\n⊢ True", 1, max_new_tokens=1)
    assert "\ntheorem goal (p q : Prop) (h : p ∧ q) : q ∧ p := by\n  /- tactic" in prover.tokenizer.decode(read[0])


def test_the_manuals_stock_example_loads_in_float32(tiny_base):
    AutoModelForCausalLM.from_pretrained(tiny_base).half().save_pretrained("half")
    adapted("half").save_pretrained("runs/demo-adapter")
    exec(re.search(r"```python\n(from peft .*?)```", (ROOT / "docs/sharing.md").read_text(), re.DOTALL)[1], names := {})
    assert {weight.dtype for weight in names["model"].parameters()} == {torch.float32}


@pytest.mark.ranks
def test_resized_embeddings_are_saved_from_sharded_weights(tmp_path):
    make_model().save_pretrained("base")
    run_python(*on_two_ranks(), "-m", "tests.models.sharded_worker", tmp_path)
    logits = load_prover("run").model(torch.tensor([[5, VOCABULARY, VOCABULARY + 1]])).logits
    torch.testing.assert_close(logits, load_file("logits.safetensors")["logits"], atol=1e-4, rtol=0)
