"""The model card: whose text it keeps, which run it describes, and that its example runs."""

import json
import re

import pytest
import torch
from datasets import Dataset
from huggingface_hub import EvalResult, ModelCard, ModelCardData
from transformers.modelcard import TrainingSummary
from trl import SFTConfig, SFTTrainer

from hier_peft import HierarchyWarning, add_hierarchy_loss, load_prover, merge_adapter
from hier_peft.data.prompts.examples import ProofContext
from hier_peft.taggers.guess import prover_of
from tests.launching import run_python
from tests.models.test_adapters import train
from tests.regularizer.setups import ARGUMENTS, ROWS, TOKENIZER, make_lora, make_trainer
from tests.tiny import make_rows

STATE = "p q : Prop\nh : p ∧ q\n⊢ q ∧ p"
RUN_EXAMPLES = """
import json, re, sys
sys.modules["hier_peft"] = None
for folder in sys.argv[1:]:
    code = re.search("```python\\n(.*?)```", open(folder + "/README.md").read(), re.DOTALL)[1]
    said = []
    scope = {"print": said.append}
    exec(code.replace("this-folder-or-repository", folder), scope)
    print("RESULT", json.dumps([scope["ids"][0].tolist(), scope["output"][0].tolist(), said]))
"""


def card_in(folder):
    return (folder / "README.md").read_text()


def test_the_example_gives_with_stock_libraries_what_we_give(run_recipe, tmp_path):
    run_recipe("lora", tmp_path / "ntp", "--prompt_format", "ntp", "--max_steps", 2)
    run_recipe("pythia_full", tmp_path / "whole", "--max_steps", 60, "--learning_rate", 1e-2, "--total_batch_size", 2)
    train(tmp_path, 0, "whole", is_tied=True, adds_tokens=True)
    merged = merge_adapter(tmp_path / "adapter", tmp_path / "merged")
    folders = [tmp_path / "ntp", tmp_path / "adapter", merged, tmp_path / "whole"]
    results = re.findall("RESULT (.*)", run_python("-c", RUN_EXAMPLES, *folders))
    for folder, (ids, output, _) in zip(folders, map(json.loads, results), strict=True):
        prover = load_prover(folder)
        assert ids == prover.prompt_format.at(ProofContext()).prompt_ids(STATE)
        assert f"```text\n{prover.prompt_format.prompt(STATE).rstrip()}\n```" in card_in(folder)
        assert output == prover.model.generate(input_ids=torch.tensor([ids]), max_new_tokens=64)[0].tolist()
    assert json.loads(results[-1])[2] == prover.suggest(STATE, count=1)


@pytest.mark.parametrize("kind", ["Trainer", "SFTTrainer"])
def test_the_users_text_outlives_every_kind_of_save(tmp_path, kind):
    trainer = make_trainer(tmp_path, make_lora(), save_strategy="steps", save_steps=1)
    if kind == "SFTTrainer":
        arguments = SFTConfig(tmp_path, bf16=False, **ARGUMENTS | {"save_strategy": "steps", "save_steps": 1})
        trainer = SFTTrainer(make_lora(), arguments, train_dataset=Dataset.from_list(ROWS), processing_class=TOKENIZER)
    own = ["# Model Card for Model ID\n\nI filled the form in.", 'model = AutoModel.from_pretrained("mine")']
    (tmp_path / "README.md").write_text(f"---\nlicense: mit\ntags: [lean]\n---\n{own[0]}\n\n{own[1]}\n")
    add_hierarchy_loss(trainer)
    trainer.train()

    def save():
        trainer.save_model()
        trainer.create_model_card()
        return ModelCard.load(tmp_path / "README.md")

    first = save()
    assert str(save()) == str(first)
    assert "time machine" not in first.text
    assert "[GOAL]p q : Prop" in first.text
    assert (first.data.license, "lean" in first.data.tags) == ("mit", True)

    own += ["Above it all.", "Inside our section.", "Inside the trainer's."]
    edited = card_in(tmp_path).replace("<!-- hier_peft: start", f"{own[2]}\n<!-- hier_peft: start")
    edited = edited.replace("## How to load", f"{own[3]}\n## How to load")
    (tmp_path / "README.md").write_text(edited.replace("<!-- trainer: end", f"{own[4]}\n<!-- trainer: end"))
    with pytest.warns(HierarchyWarning, match="was edited"):
        save()
    assert [save().text.count(words) for words in own] == [1] * 5
    assert card_in(tmp_path).index(own[2]) < card_in(tmp_path).index("# A theorem-proving")


def test_the_users_results_stay_and_a_failed_save_leaves_the_card_alone(tmp_path, monkeypatch):
    results = [EvalResult("text-generation", "minif2f", "miniF2F", "pass@1", 0.3)]
    ModelCard(f"---\n{ModelCardData(model_name='mine', eval_results=results)}\n---\nMine.").save(tmp_path / "README.md")
    trainer = make_trainer(tmp_path, make_lora())
    add_hierarchy_loss(trainer)
    trainer.save_model()
    trainer.create_model_card()
    data = ModelCard.load(tmp_path / "README.md").data
    assert (data.model_name, data.eval_results, "lora" in data.tags) == ("mine", results, True)
    before = card_in(tmp_path)
    monkeypatch.setattr(TrainingSummary, "to_model_card", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        trainer.create_model_card()
    assert [path.read_text() for path in tmp_path.glob("*.md")] == [before]


def test_the_card_describes_the_run_that_trained_the_weights_last(tmp_path):
    model = make_lora()
    first, second = (make_trainer(tmp_path / str(steps), model, max_steps=steps) for steps in (1, 2))
    add_hierarchy_loss(first, weight=1)
    add_hierarchy_loss(second, weight=2)
    for trainer, steps in ((first, 1), (second, 2)):
        trainer.train()
        for save in (first.save_model, second.save_model, model.save_pretrained):
            save(str(tmp_path / "saved"))
            assert f"| Steps | {steps} |" in card_in(tmp_path / "saved")
            assert json.loads((tmp_path / "saved" / "hierarchy_config.json").read_text())["weight"] == steps
    plain = make_trainer(tmp_path / "saved", model, max_steps=3)
    plain.train()
    plain.save_model()
    assert "last trained without `hier_peft`" in card_in(tmp_path / "saved")
    assert "| Steps" not in card_in(tmp_path / "saved")


@pytest.mark.filterwarnings("ignore:The flow loss")
@pytest.mark.parametrize("has_pairs", [False, True])
def test_the_card_says_when_the_loss_had_nothing_to_act_on(tmp_path, has_pairs):
    trainer = make_trainer(tmp_path, make_lora(), make_rows(TOKENIZER, 8, limited=lambda _: has_pairs))
    add_hierarchy_loss(trainer)
    trainer.train()
    trainer.save_model()
    assert ("had nothing to act on" in card_in(tmp_path)) != has_pairs


@pytest.mark.parametrize("tagger", ["coq", "isabelle"])
def test_the_example_is_in_the_models_own_proof_language(tmp_path, tagger):
    trainer = make_trainer(tmp_path, make_lora())
    add_hierarchy_loss(trainer, tagger=tagger, prompt_format="llmstep")
    trainer.save_model()
    assert prover_of(re.search("```text\n(.*?)```", card_in(tmp_path), re.DOTALL)[1]) == tagger
    assert "Lean" not in card_in(tmp_path)
