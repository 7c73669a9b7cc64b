"""Half precision is compared with float32 before a recipe trains in it."""

import json
import re
import runpy
import sys
import warnings
from types import SimpleNamespace

import psutil
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from hier_peft import HierPeftError
from hier_peft.training.hardware import Hardware
from hier_peft.training.run import Run
from tests.conftest import DEMO_STEPS, ROOT
from tests.launching import run_python, under_accelerate
from tests.tiny import make_rows

FIGURES = r"is (\S+) in b?float16 and ([\d.]*\d) in float32"
SHORT = ("--max_steps", 1, "--warmup_steps", 0, "--total_batch_size", 2, "--max_eval_samples", 2)


@pytest.fixture(scope="module")
def fragile(tmp_path_factory, tiny_base):
    """A model that has learnt a little, with an offset in its embeddings that rounds them away in half precision."""
    folder = tmp_path_factory.mktemp("fragile")
    model, tokenizer = AutoModelForCausalLM.from_pretrained(tiny_base), AutoTokenizer.from_pretrained(tiny_base)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for row in make_rows(tokenizer, 30):
        token_ids = torch.tensor([row["input_ids"]])
        model(token_ids, labels=token_ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.get_input_embeddings().weight.data += 4000  # Each layer norm takes it off again.
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def gpu_defaults(monkeypatch):
    """The settings are those for a GPU with bf16, and --use_cpu keeps the work here."""
    monkeypatch.setattr(Hardware, "find", lambda use_cpu: Hardware(1, "cuda", 2**34, has_bf16=True))


@pytest.fixture
def train(gpu_defaults, fragile, steps_file, tmp_path, capsys):
    """Returns all that a short run said, and the types in which its linear layers answered."""

    def run(recipe, *flags):
        inputs = ["--model_name_or_path", fragile, "--train_data", steps_file, "--output_dir", tmp_path, "--use_cpu"]
        types = set()

        def watch(module, _, output):
            if module.training and isinstance(module, torch.nn.Linear):
                types.add(output.dtype)
                types.add(getattr(module, "compute_dtype", output.dtype))

        with (
            warnings.catch_warnings(record=True) as warned,
            torch.nn.modules.module.register_module_forward_hook(watch),
        ):
            warnings.simplefilter("always")
            script = runpy.run_path(str(ROOT / "recipes" / f"{recipe}.py"))
            script["train"](Run(recipe, list(map(str, [*inputs, *SHORT, *flags]))))
        return "".join(capsys.readouterr()) + "".join(f"warning: {item.message}\n" for item in warned), types

    return run


@pytest.mark.parametrize("recipe", ["lora", "qlora"])
def test_a_harmful_default_becomes_float32(train, recipe):
    said, types = train(recipe)
    assert types == {torch.float32}
    half, exact = map(float, re.search(rf"Changed precision: bfloat16 → float32 .*{FIGURES}", said).groups())
    assert half > 1.2 * exact


@pytest.mark.parametrize("flags", [["--bf16"], ["--dtype", "bfloat16"]])
def test_a_harmful_choice_stays_with_a_warning(train, flags):
    said, types = train("lora", *flags)
    assert re.search(rf"warning: bfloat16 harms this model: .*{FIGURES}", said)
    assert types == {torch.bfloat16}


def test_a_harmless_default_stays(train):
    """Autocast over float32 weights does not round this model's embeddings."""
    said, types = train("lora", "--dtype", "float32")
    assert re.search(rf"bfloat16 suits this model: .*{FIGURES}", said)
    assert types == {torch.bfloat16}


def leave_no_room(patch):
    patch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000, total=1000))


@pytest.mark.parametrize("had_room", [True, False])
def test_a_resumed_run_keeps_its_precision_whatever_room_there_is(train, monkeypatch, had_room):
    runs = []
    for has_room, flags in ((had_room, []), (not had_room, ["--max_steps", 2, "--resume_from_checkpoint", "true"])):
        with monkeypatch.context() as patch:
            if not has_room:
                leave_no_room(patch)
            runs.append(train("lora", *flags))
    (first, first_types), (second, second_types) = runs
    assert first_types == second_types == {torch.float32 if had_room else torch.bfloat16}
    assert ("was not compared with float32: there is no room" in first) != had_room
    assert ("resumed trained in it" if had_room else "warning: bfloat16 harms") in second


def test_a_dry_run_measures_nothing(gpu_defaults, fragile, steps_file, tmp_path, monkeypatch, capsys):
    loads = []
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", lambda *args, **options: loads.append(args))
    flags = ["--model_name_or_path", fragile, "--train_data", steps_file, "--output_dir", tmp_path, "--use_cpu"]
    monkeypatch.setattr(sys, "argv", ["lora.py", *map(str, flags), "--dry_run"])
    runpy.run_path(str(ROOT / "recipes" / "lora.py"), run_name="__main__")
    assert "Changed bf16: False → True" in capsys.readouterr().out
    assert not loads


@pytest.mark.parametrize("half", ["--fp16", "--bf16"])
def test_the_advice_on_a_bad_loss_is_float32(tmp_path, run_recipe, half):
    advice = ""
    try:
        run_recipe("lora", tmp_path, half, *SHORT, "--learning_rate", 1e30, "--max_steps", 9)
    except HierPeftError as error:
        advice = str(error)
    assert "--bf16 false --fp16 false --dtype float32" in advice


@pytest.mark.ranks
def test_float32_reaches_deepspeed_on_all_ranks(tmp_path, fragile, steps_file):
    config = {"zero_optimization": {"stage": 3}, "fp16": {"enabled": "auto"}, "train_micro_batch_size_per_gpu": 1}
    (tmp_path / "ds.json").write_text(json.dumps(config))
    launcher = under_accelerate("--use_deepspeed", f"--deepspeed_config_file={tmp_path / 'ds.json'}")
    flags = ["--model_name_or_path", fragile, "--train_data", steps_file, "--output_dir", tmp_path, *SHORT]
    said = run_python(*launcher, "tests/training/as_on_gpus.py", "recipes/pythia_full.py", *flags)
    assert len(re.findall(rf"Changed precision: float16 → float32 .*{FIGURES}", said)) == 1
    assert {weights.dtype for weights in load_file(tmp_path / "model.safetensors").values()} == {torch.float32}
    assert len(list(tmp_path.glob("checkpoint-1/global_step1/zero_pp_rank_*_model_states.pt"))) == 2


@pytest.mark.downloads
@pytest.mark.parametrize(
    ("model", "expected"), [("EleutherAI/pythia-70m", torch.float32), ("HuggingFaceTB/SmolLM2-135M", torch.bfloat16)]
)
def test_real_models(gpu_defaults, tmp_path, model, expected):
    flags = ["--model_name_or_path", model, "--train_data", DEMO_STEPS, "--output_dir", tmp_path, "--use_cpu"]
    assert Run("lora", list(map(str, flags))).load_model().dtype == expected
