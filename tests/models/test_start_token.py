"""Training, the local generator and a server see the same ids: one start token where the tokenizer asks for it."""

import json
import shutil

import pytest
from transformers import AutoTokenizer

from hier_peft import HierarchyWarning, add_hierarchy_loss, load_prover, merge_adapter
from hier_peft.data import load_tokenizer, prepare_dataset
from hier_peft.proving import Request
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.tactics.local import LocalGenerator
from hier_peft.proving.tactics.remote import ServerGenerator
from tests.proving.tactics.serving import completions, serving
from tests.regularizer.setups import make_lora, make_trainer
from tests.tiny import make_steps

STEP = make_steps(1)[0]
START = 1


@pytest.fixture
def asking_base(tiny_base, tmp_path):
    """As DeepSeek-Prover-V1.5's files are: `add_bos_token`, and a post-processor that adds nothing."""
    folder = shutil.copytree(tiny_base, tmp_path / "asking")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    rules = json.loads((folder / "tokenizer.json").read_bytes())
    rules["post_processor"] = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": False, "use_regex": True}
    (folder / "tokenizer.json").write_text(json.dumps(rules))
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    settings |= {"add_bos_token": True, "bos_token": tokenizer.convert_ids_to_tokens(START)}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def trained_prompt(tokenizer):
    row = prepare_dataset([STEP], tokenizer).dataset[0]
    return row["input_ids"][: row["labels"].count(-100)]


def searched_prompts(folder):
    read, request = [], Request(STEP["state"], 1, 0, SearchSettings(decoding="sample", max_new_tokens=1))
    generator = LocalGenerator.load(folder, "llmstep")
    generator.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: read.append(ids[0][0].tolist()))
    generator.generate(request)
    with serving(lambda _: completions("rfl")) as (url, requests):
        ServerGenerator(url, "prover", generator.format).generate(request)
    return [read[0], requests[0]["prompt"]]


@pytest.mark.parametrize("asks", [True, False])
def test_all_see_the_same_ids(asking_base, tiny_base, run_recipe, tmp_path, asks):
    base, adapter = asking_base if asks else tiny_base, tmp_path / "adapter"
    trained = trained_prompt(load_tokenizer(base))
    assert (trained[0] == START, trained.count(START)) == (asks, asks)
    run_recipe("lora", adapter, "--model_name_or_path", base, "--max_steps", 1, "--eval_fraction", 0)
    assert json.loads((adapter / "hierarchy_config.json").read_bytes()).get("start_token") == (asks or None)
    for folder in (base, adapter, merge_adapter(adapter, tmp_path / "merged")):
        assert searched_prompts(folder) == [trained, trained]
    assert (AutoTokenizer.from_pretrained(adapter).encode("a")[0] == START) == asks


@pytest.mark.parametrize("has_tokenizer", [True, False])
def test_a_released_adapter_keeps_the_ids_that_it_was_trained_on(asking_base, run_recipe, tmp_path, has_tokenizer):
    adapter = tmp_path / "adapter"
    run_recipe("lora", adapter, "--model_name_or_path", asking_base, "--max_steps", 1, "--eval_fraction", 0)
    (adapter / "hierarchy_config.json").write_text('{"format_version": 1, "prompt_format": "llmstep"}')
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(asking_base / name, adapter) if has_tokenizer else (adapter / name).unlink()
    assert START not in load_prover(adapter).prompt_format.prompt_ids(STEP["state"])


def test_a_released_run_resumes_without_the_start_token(asking_base, run_recipe, tmp_path, monkeypatch):
    flags = ["--model_name_or_path", asking_base, "--eval_fraction", 0, "--save_steps", 1]
    with monkeypatch.context() as as_released:
        as_released.setattr("hier_peft.data.prompts.tokenizer._asks_for_start", lambda *_, **__: False)
        run_recipe("lora", tmp_path / "run", *flags, "--max_steps", 1)
    run_recipe("lora", tmp_path / "run", *flags, "--max_steps", 2, "--resume_from_checkpoint", "true")
    assert START not in load_prover(tmp_path / "run").prompt_format.prompt_ids(STEP["state"])


def test_a_users_data_without_the_start_token_is_saved_as_that(asking_base, tmp_path):
    trainer = make_trainer(tmp_path, make_lora())
    trainer.processing_class = load_tokenizer(asking_base)
    add_hierarchy_loss(trainer)
    trainer.train()
    trainer.save_model()
    assert load_tokenizer(tmp_path).encode("a")[0] != START


def test_a_tokenizer_that_has_lost_its_start_token_draws_a_warning(asking_base):
    with pytest.warns(HierarchyWarning, match="ask for a start token"):
        trained_prompt(AutoTokenizer.from_pretrained(asking_base))
