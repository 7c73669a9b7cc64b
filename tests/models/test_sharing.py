"""What is saved opens for people who never heard of us, and goes through the hub and back."""

import json
import os
import re
from unittest.mock import patch

import pytest
import torch
from bitsandbytes.nn import Linear4bit
from huggingface_hub import ModelCard
from safetensors.torch import load_file

from hier_peft import HierarchyConfig, HierPeftError, add_hierarchy_loss, load_prover, merge_adapter
from tests.launching import run_python
from tests.regularizer.setups import ROWS, make_lora, make_trainer
from tests.serving import hub_handler, serving
from tests.tiny import make_steps

PROMPT = ROWS[0]["input_ids"]
TRAINING = ("--max_steps", 30, "--save_steps", 15, "--learning_rate", 1e-2, "--hierarchy_weight", 0.1)
STOCK_LOADING = """
import sys, torch, peft, transformers
from safetensors.torch import save_file
sys.modules["hier_peft"] = None
adapter, merged, output = sys.argv[1:]
transformers.AutoTokenizer.from_pretrained(adapter)
models = {
    "adapter": peft.AutoPeftModelForCausalLM.from_pretrained(adapter),
    "merged": transformers.AutoModelForCausalLM.from_pretrained(merged),
}
save_file({name: model(torch.tensor([%s])).logits for name, model in models.items()}, output)
"""
PUSHING = """
import sys, torch, hier_peft
from tests.regularizer.setups import make_trainer
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM
folder, prompt = sys.argv[1], torch.tensor([[5, 6, 7]])

model = get_peft_model(AutoModelForCausalLM.from_pretrained("me/base"), LoraConfig(task_type="CAUSAL_LM"))
trainer = make_trainer(folder, model, hub_model_id="me/by-trainer", save_strategy="steps")
hier_peft.add_hierarchy_loss(trainer, weight=3, prompt_format="llmstep")
trainer.train()
trainer.push_to_hub()
model.push_to_hub("me/by-model")
hier_peft.push_folder(folder + "/checkpoint-3", "me/by-folder")
for name in ("me/by-trainer", "me/by-model", "me/by-folder"):
    assert hier_peft.HierarchyConfig.from_pretrained(name).weight == 3
    assert torch.equal(hier_peft.load_prover(name).model(prompt).logits, model.eval()(prompt).logits)
pushing = {"push_to_hub": True, "hub_model_id": "me/by-recipe", "max_steps": 3, "save_steps": 2, "use_cpu": True}
trained = hier_peft.train("lora", model="me/base", train_data=sys.argv[2], output=folder + "-recipe", **pushing)
assert torch.equal(*(hier_peft.load_prover(name).model(prompt).logits for name in (trained, "me/by-recipe")))
try:
    hier_peft.HierarchyConfig.from_pretrained("me/base")
except hier_peft.HierPeftError as error:
    print(error)
"""


def logits(model):
    with torch.no_grad():
        return model(torch.tensor([PROMPT])).logits


@pytest.fixture(scope="module")
def adapter(tmp_path_factory, run_recipe):
    folder = tmp_path_factory.mktemp("adapter")
    with patch.dict(os.environ):
        run_recipe("lora", folder, *TRAINING, "--hub_token", "hf_secret")
    return folder


def test_every_save_is_whole_and_its_card_gives_nothing_away(adapter):
    for folder in (adapter, adapter / "checkpoint-15"):
        assert {"adapter_model.safetensors", "tokenizer.json"} < {path.name for path in folder.iterdir()}
        assert HierarchyConfig.from_pretrained(folder).prompt_format == "llmstep"
        assert not any(b"hf_secret" in path.read_bytes() for path in folder.iterdir() if path.is_file())
        card = (folder / "README.md").read_text()
        assert "a local model, `base model`" in card
        assert "`steps.jsonl`, 72 examples" in card
        assert card.count("How to load") == 1
        assert not re.search(f"hf_secret|More Information Needed|{re.escape(str(adapter.parent))}", card)
    flow = json.loads((adapter / "all_results.json").read_text())["eval_flow_loss"]
    assert f"| Flow loss, last evaluation | {flow:.4g} |" in (adapter / "README.md").read_text()


def test_a_card_keeps_the_users_text_and_a_template_stays_text(tmp_path):
    (tmp_path / "README.md").write_text("---\nlicense: mit\n---\nMy own words.\n")
    trainer = make_trainer(tmp_path, make_lora())
    add_hierarchy_loss(trainer, prompt_format="`|<img>\n<!-- hier_peft: end -->{state}")
    for _ in range(2):
        trainer.save_model()
    card = ModelCard.load(tmp_path / "README.md")
    assert (card.data.license, card.text.count("My own words."), card.text.count("{state}")) == ("mit", 1, 1)
    assert '| `prompt_format` | `` "`\\|<img>\\n<!-- hier_peft: end -- >{state}" `` |' in card.text


def test_stock_libraries_give_the_same_logits(adapter, tiny_base, tmp_path):
    expected = logits(load_prover(adapter).model)
    assert not torch.allclose(expected, logits(load_prover(tiny_base).model), atol=0.1)
    merged = merge_adapter(adapter, tmp_path / "merged")
    run_python("-c", STOCK_LOADING % PROMPT, adapter, merged, tmp_path / "logits.safetensors")
    stock = load_file(tmp_path / "logits.safetensors")
    torch.testing.assert_close(stock["adapter"], expected)
    torch.testing.assert_close(stock["merged"], expected, atol=1e-4, rtol=0)
    assert "AutoPeft" not in (merged / "README.md").read_text()
    with pytest.raises(HierPeftError, match="not empty"):
        merge_adapter(adapter, merged)


def test_a_loaded_adapter_suggests_tactics_and_trains_on(adapter, tmp_path):
    tactics = load_prover(adapter).suggest(make_steps(1)[0]["state"], count=4, max_new_tokens=12)
    assert tactics[0] in {step["tactic"] for step in make_steps(20)}
    prover = load_prover(adapter, trainable=True)
    trainer = make_trainer(tmp_path, prover.model)
    add_hierarchy_loss(trainer, prover.config)
    assert trainer.train().metrics["train_flow_loss"] > 0


def test_qlora_has_real_4_bit_weights_and_merges(run_recipe, tmp_path):
    assert run_recipe("qlora", tmp_path / "adapter", *TRAINING, "--max_steps", 5)["train_flow_loss"] > 0
    model = load_prover(tmp_path / "adapter", trainable=True).model
    layers = [module for module in model.modules() if isinstance(module, Linear4bit)]
    assert {(layer.weight.dtype, layer.weight.quant_type) for layer in layers} == {(torch.uint8, "nf4")}
    for layer in layers:
        layer.support_avx512bf16_for_cpu = True  # As on CPUs where a pass in eval mode would repack the weights.
    add_hierarchy_loss(make_trainer(tmp_path, model))
    assert not any(getattr(layer.weight.quant_state, "packing_format_for_cpu", False) for layer in layers)

    merged = load_prover(merge_adapter(tmp_path / "adapter", tmp_path / "merged")).model
    assert not any(isinstance(module, Linear4bit) for module in merged.modules())
    torch.testing.assert_close(logits(merged), logits(model), atol=1e-4, rtol=0)
    assert not torch.allclose(
        logits(load_prover(tmp_path / "adapter", quantized=False).model), logits(model), atol=1e-2
    )


def test_push_and_load_back(tiny_base, steps_file, tmp_path):
    repositories = {"me/base": {path.name: path.read_bytes() for path in tiny_base.iterdir()}}
    with serving(hub_handler(repositories)) as address:
        hub = {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "home"), "HF_TOKEN": "hf_secret"}
        said = run_python(
            "-c", PUSHING, tmp_path / "run", steps_file, **hub, HF_HUB_DISABLE_XET="1", HF_HUB_DISABLE_TELEMETRY="1"
        )
    assert "me/base is neither a folder nor a hub repository with a hierarchy_config.json" in said
    for name in ("me/by-trainer", "me/by-folder", "me/by-recipe"):
        files = repositories[name]
        assert not [path for path in files if path.startswith("_")]
        assert {"adapter_model.safetensors", "tokenizer.json", "hierarchy_config.json"} < files.keys()
        card = ModelCard(files["README.md"].decode())
        assert card.data.base_model == "me/base"
        assert f'AutoPeftModelForCausalLM.from_pretrained("{name}")' in card.text
        assert "Flow loss" in card.text
        assert not re.search(f"hf_secret|{re.escape(str(tmp_path))}", card.content)
    assert not [path for path in repositories["me/by-folder"] if path.endswith((".bin", ".pt", ".pth"))]
