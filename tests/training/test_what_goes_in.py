"""A recipe's sources and splits, the prompt that it saves, and an adapter as its starting point."""

import json
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
import torch

import hier_peft
from hier_peft import HierarchyConfig, HierarchyWarning, HierPeftError, add_hierarchy_loss, get_tagger, load_prover
from hier_peft.cli import main
from hier_peft.common.levels import Level, Span
from hier_peft.data import prepare_dataset
from hier_peft.training.run import Run
from tests.data.samples import write_rows
from tests.data.test_published_shapes import CASES, PLAIN
from tests.models.test_adapters import train as train_with_added_tokens
from tests.regularizer.setups import make_trainer
from tests.serving import serving
from tests.tiny import make_model, make_steps, make_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore:The flow loss", "ignore:.*name no theorem")
BRIEFLY = {"max_steps": 2, "use_cpu": True, "disable_tqdm": True}


@pytest.fixture
def plan(tiny_base, tmp_path):
    return lambda **flags: Run("lora", {"model": str(tiny_base), "output": str(tmp_path / "run"), **BRIEFLY, **flags})


def test_several_sources_of_different_layouts_are_each_counted(plan, steps_file, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("hier_peft.common.user_files.download.assets_cache", lambda: tmp_path / "assets")
    own = write_rows(tmp_path / "own.jsonl", [{"before": "⊢ p", "tactic": "simp", "name": "own"}])
    with serving(partial(SimpleHTTPRequestHandler, directory=CASES)) as url:
        sources = [str(steps_file), str(own), f"{url}/alpaca_no_input.json?key=secret"]
        run = plan(train_data=sources, columns="state=before", eval_fraction=0)
        with pytest.raises(SystemExit):
            main(["tag", "--tagger", "coq", f"{url}/coq_turnstile.txt"])
    assert "goal       |-length" in capsys.readouterr().out
    counts = [note.partition("\n")[0].rpartition("/")[2] for note in run.corpus.notes[:3]]
    assert counts == [
        "steps.jsonl: 80 examples from 80 rows",
        "own.jsonl: 1 examples from 1 rows",
        "alpaca_no_input.json: 1 examples from 1 rows",
    ]
    assert run.corpus.description == "`steps.jsonl`, `own.jsonl`, `alpaca_no_input.json`, 82 examples"
    with pytest.raises(HierPeftError, match="'befor', which the first row of no source has"):
        plan(train_data=sources[:2], columns="state=befor")


def test_test_rows_are_evaluated_and_never_trained_on(plan, tmp_path):
    data = str(CASES / "train_test.jsonl")
    corpus = plan(train_data=data, eval_data=data).corpus
    assert (len(corpus.train), len(corpus.eval)) == (4, 2)
    only_test = write_rows(tmp_path / "rows.jsonl", [{**step, "split": "test"} for step in make_steps(4)])
    with pytest.raises(HierPeftError, match="Nothing is left"):
        plan(train_data=str(only_test))


@pytest.mark.parametrize("are_named", [True, False])
def test_with_the_flag_training_warns_of_evaluation_theorems_that_it_trains_on(
    run_recipe, tmp_path, are_named, recwarn
):
    steps = [{**step, "theorem": step["theorem"] if are_named else None} for step in make_steps(12)]
    for name, start in (("apart", 8), ("shared", 6)):
        data = [write_rows(tmp_path / f"{side}.jsonl", rows) for side, rows in enumerate((steps[:8], steps[start:]))]
        run_recipe(
            "lora",
            tmp_path / name,
            "--train_data",
            data[0],
            "--eval_data",
            data[1],
            "--max_steps",
            1,
            "--train_on_held_out",
        )
    assert [str(one.message).partition(" are of")[0] for one in recwarn if "flatter the model" in str(one)] == [
        "2 of the 6 evaluation examples"
    ]


def test_a_run_on_finished_prompts_is_saved_with_their_format_or_none(plan, tiny_base, tmp_path):
    own = CASES / "own_prompts.jsonl"
    folder = hier_peft.train("lora", model=tiny_base, train_data=[own], output=tmp_path / "own", **BRIEFLY)
    assert load_prover(folder).prompt_format is None
    template = "STATE:\n{state}\nTACTIC:\n{tactic}"
    assert plan(train_data=str(own), prompt_format=template).hierarchy.prompt_format == template
    rows = [{"prompt": f"{step['state']}:::", "completion": step["tactic"]} for step in make_steps(6)]
    assert plan(train_data=str(write_rows(tmp_path / "bfs.jsonl", rows))).hierarchy.prompt_format == "bfs-prover"


def test_a_run_on_chats_is_saved_with_its_system_prompt(tmp_path):
    make_model().save_pretrained(tmp_path / "base")
    make_tokenizer(chat_template=PLAIN).save_pretrained(tmp_path / "base")
    rows = [{"system": "One {tactic}.", "instruction": s["state"], "output": s["tactic"]} for s in make_steps(6)]
    data = write_rows(tmp_path / "chats.jsonl", rows)
    prover = load_prover(
        hier_peft.train("lora", model=tmp_path / "base", train_data=data, output=tmp_path / "run", **BRIEFLY)
    )
    seen = prepare_dataset(data, prover.tokenizer).dataset[0]
    asked = prover.prompt_format.prompt_ids(rows[0]["instruction"])
    assert asked == seen["input_ids"][: seen["labels"].count(-100)]
    assert "One {tactic}." in prover.tokenizer.decode(asked)


def test_a_misspelt_format_is_refused_in_training_and_still_opens(tmp_path):
    trainer = make_trainer(tmp_path)
    add_hierarchy_loss(trainer, prompt_format="llmstepp")
    with pytest.raises(HierPeftError, match="'llmstepp' is not a prompt format"):
        trainer.train()
    trainer.save_model()
    with pytest.warns(HierarchyWarning, match="without the prompt format"):
        prover = load_prover(tmp_path)
    assert (prover.prompt_format, prover.config.prompt_format) == (None, "llmstepp")


class OneLevel:
    def __init__(self, level=Level.GOAL):
        self.level = level

    def tag(self, text):
        return [Span(0, len(text), self.level)]


def test_a_tagger_object_is_saved_under_a_name_that_gives_it_back(tmp_path, monkeypatch):
    monkeypatch.setattr("hier_peft.taggers.registry._registered", {})
    hier_peft.register_tagger("cases", OneLevel(Level.CASE))
    state = make_steps(2)[1]["state"]

    def saved_names(tagger):
        HierarchyConfig(tagger=tagger).save_pretrained(tmp_path / "alone")
        hier_peft.HierarchyRegularizer(tagger=tagger).save_pretrained(tmp_path / "attached")
        return [HierarchyConfig.from_pretrained(tmp_path / name).tagger for name in ("alone", "attached")]

    for tagger in (get_tagger("coq"), get_tagger("lean", ["case", "type"]), get_tagger("cases", ["case", "type"])):
        assert [get_tagger(name).tag(state) for name in saved_names(tagger)] == [tagger.tag(state)] * 2
    for name in (
        *saved_names(OneLevel()),
        *saved_names(OneLevel),
        *saved_names(get_tagger(OneLevel(), ["case", "type"])),
    ):
        with pytest.raises(HierPeftError, match=r"register_tagger\('tests.training.test_what_goes_in.OneLevel',"):
            get_tagger(name)


@pytest.mark.parametrize(("recipe", "on_embeddings"), [("lora", "both"), ("lora", "whole"), ("pythia_full", "both")])
def test_a_recipe_continues_from_an_adapter(recipe, on_embeddings, steps_file, tmp_path):
    trained, ids, _ = train_with_added_tokens(tmp_path, 1, on_embeddings, is_tied=True, adds_tokens=True)
    HierarchyConfig(weight=7, prompt_format="bfs-prover").save_pretrained(tmp_path / "adapter")
    flags = {"model": tmp_path / "adapter", "train_data": steps_file, **BRIEFLY}
    still, moved = (
        load_prover(hier_peft.train(recipe, output=tmp_path / str(rate), learning_rate=rate, **flags))
        for rate in (0, 1e-2)
    )
    expected = trained.eval()(ids).logits
    torch.testing.assert_close(still.model(ids).logits, expected, atol=1e-4, rtol=0)
    assert not torch.allclose(moved.model(ids).logits, expected, atol=1e-2)
    assert (moved.config.weight, moved.config.prompt_format, len(moved.tokenizer)) == (7, "bfs-prover", 342)
    assert "| Continued from | a local model, `adapter` |" in (tmp_path / "0" / "README.md").read_text()
    if recipe == "lora":
        config = json.loads((tmp_path / "0" / "adapter_config.json").read_text())
        assert config["base_model_name_or_path"] == str(tmp_path / "base")
        with pytest.raises(HierPeftError, match="--lora_r cannot change"):
            hier_peft.train(recipe, output=tmp_path / "wider", lora_r=64, **flags)


def test_qlora_continues_from_its_own_adapter(run_recipe, tmp_path):
    first = run_recipe("qlora", tmp_path / "first", "--max_steps", 4, "--learning_rate", 1e-2)
    again = run_recipe(
        "qlora", tmp_path / "again", "--model", tmp_path / "first", "--max_steps", 1, "--learning_rate", 0
    )
    assert again["eval_loss"] == pytest.approx(first["eval_loss"], abs=1e-5)
