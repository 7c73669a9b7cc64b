"""The recipes under deepspeed and accelerate launch, and what they say that they have changed and saved."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

import pytest
import torch
import yaml
from accelerate.commands import launch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, Trainer

from hier_peft import HierPeftError
from hier_peft.training.run import Run
from tests.launching import on_two_ranks, run_python, under_accelerate, under_deepspeed

SCRIPT = "recipes/pythia_full.py"
FIXED_CONFIG = {
    "zero_optimization": {"stage": 3},
    "fp16": {"enabled": False},
    "train_micro_batch_size_per_gpu": 4,
    "gradient_accumulation_steps": 2,
    "gradient_clipping": 0.5,
}


@pytest.fixture
def run_yaml(tmp_path, tiny_base, steps_file):
    settings = {
        "model_name_or_path": str(tiny_base),
        "train_data": str(steps_file),
        "output_dir": str(tmp_path / "out"),
    }
    settings |= {"max_steps": 2, "warmup_steps": 0, "learning_rate": 1e-3, "total_batch_size": 8, "max_eval_samples": 2}
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(settings))
    return tmp_path / "run.yaml"


def loaded(folder):
    assert (folder / "model.safetensors").is_file()
    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return model.state_dict()


def accelerate_config(folder, **deepspeed):
    config = {"compute_environment": "LOCAL_MACHINE", "distributed_type": "DEEPSPEED", "num_processes": 2}
    (folder / "accelerate.yaml").write_text(yaml.safe_dump(config | {"deepspeed_config": deepspeed}))
    return f"--config_file={folder / 'accelerate.yaml'}"


@pytest.mark.ranks
def test_three_launchers_give_the_same_weights(tmp_path, run_yaml, tiny_base):
    # As `accelerate config` writes it, with an accumulation that is not ours and no gathering of the weights.
    config = accelerate_config(tmp_path, zero_stage=3, gradient_accumulation_steps=1, zero3_save_16bit_model=False)
    launchers = {"accelerate": under_accelerate(config), "deepspeed": under_deepspeed(), "torchrun": on_two_ranks()}
    for name, launcher in launchers.items():
        said = run_python(*launcher, SCRIPT, run_yaml, "--output_dir", tmp_path / name, LOCAL_SIZE="2")
        assert "2 a device × 2 accumulated × 2 cpu" in said
        assert len(list((tmp_path / name).glob("checkpoint-2/global_step2/zero_pp_rank_*_model_states.pt"))) == 2
    expected, start = loaded(tmp_path / "torchrun"), loaded(tiny_base)
    assert all((value - start[name]).abs().max() > 1e-4 for name, value in expected.items())
    for name in ("deepspeed", "accelerate"):
        torch.testing.assert_close(loaded(tmp_path / name), expected, atol=1e-5, rtol=0)


@pytest.mark.ranks
def test_fsdp2_with_a_sharded_state_saves_whole_weights(tmp_path, run_yaml, tiny_base, run_recipe):
    options = ["--use_fsdp", "--fsdp_version=2", "--fsdp_state_dict_type=SHARDED_STATE_DICT"]
    options += ["--fsdp_auto_wrap_policy=TRANSFORMER_BASED_WRAP", "--fsdp_cpu_ram_efficient_loading=false"]
    flags = ["--optim", "sgd", "--learning_rate", 0.1]  # Adam would magnify the rounding in gradients near zero.
    run_python(*under_accelerate(*options), "tests/training/as_on_gpus.py", SCRIPT, run_yaml, *flags)
    assert len(list((tmp_path / "out").glob("checkpoint-2/pytorch_model_fsdp_0/*.distcp"))) == 2
    run_recipe("pythia_full", tmp_path / "alone", "--config", run_yaml, *flags)
    torch.testing.assert_close(loaded(tmp_path / "out"), loaded(tmp_path / "alone"), atol=1e-5, rtol=0)


def plan_or_error(recipe, *flags):
    try:
        return "\n".join(Run(recipe, list(map(str, flags))).plan())
    except HierPeftError as error:
        return str(error)


@pytest.mark.parametrize("rank", ["--local_rank=0", "--local-rank=0"])
def test_the_rank_may_come_before_the_file(run_yaml, rank):
    assert "for 2 steps" in plan_or_error("pythia_full", rank, run_yaml, "--use_cpu")


@pytest.fixture
def as_launched(monkeypatch, tiny_base, steps_file, tmp_path):
    """Gives this process the variables that accelerate launch gives a rank. Returns flags for a recipe."""

    def take_variables(args):
        prepare = launch.prepare_deepspeed_cmd_env if args.use_deepspeed else launch.prepare_simple_launcher_cmd_env
        _, variables = prepare(args)
        for name, value in variables.items() - os.environ.items():
            if name.startswith("ACCELERATE_"):
                monkeypatch.setenv(name, value)

    def start(*options):
        launch.launch_command(launch.launch_command_parser().parse_args([*under_accelerate(*options)[2:], SCRIPT]))
        return ["--model_name_or_path", tiny_base, "--train_data", steps_file, "--output_dir", tmp_path, "--use_cpu"]

    monkeypatch.setattr(launch, "deepspeed_launcher", take_variables)
    monkeypatch.setattr(launch, "simple_launcher", take_variables)
    return start


def test_accelerates_deepspeed_options_are_taken(as_launched):
    flags = as_launched(
        "--use_deepspeed", "--zero_stage=2", "--gradient_accumulation_steps=4", "--gradient_clipping=0.5"
    )
    plan = plan_or_error("pythia_full", *flags, "--dry_run")
    assert "deepspeed: zero3 → ZeRO stage 2 (from accelerate launch)" in plan
    assert "max_grad_norm: 1.0 → 0.5" in plan
    assert "2 a device × 4 accumulated" in plan
    plan = plan_or_error("pythia_full", *flags, "--dry_run", "--total_batch_size", 16, "--max_grad_norm", 2)
    assert "2 a device × 8 accumulated" in plan
    assert "Not used: gradient_accumulation_steps 4" in plan
    assert "Not used: max_grad_norm 0.5" in plan


@pytest.mark.parametrize("recipe", ["lora", "pythia_full"])
def test_accelerates_deepspeed_file_is_taken(as_launched, tmp_path, recipe):
    (tmp_path / "ds.json").write_text(json.dumps(FIXED_CONFIG))
    flags = as_launched(accelerate_config(tmp_path, deepspeed_config_file=str(tmp_path / "ds.json")))
    plan = plan_or_error(recipe, *flags, "--dry_run")
    assert "ds.json (from accelerate launch)" in plan
    assert "4 a device × 2 accumulated" in plan
    assert "max_grad_norm: 1.0 → 0.5" in plan
    assert "stage3_gather_16bit_weights_on_model_save: False → True" in plan


@pytest.mark.parametrize("content", ["{", "[]", '{"fp16": true}'])
def test_a_bad_deepspeed_file_is_named(run_yaml, tmp_path, content):
    (tmp_path / "ds.json").write_text(content)
    assert "ds.json" in plan_or_error("lora", run_yaml, "--deepspeed", tmp_path / "ds.json", "--dry_run")


@pytest.mark.parametrize(("flags", "expected"), [([], "bf16"), (["--bf16", "false"], "no")])
def test_accelerates_precision_is_ours_unless_a_flag_differs(as_launched, flags, expected):
    run = Run("pythia_full", list(map(str, [*as_launched("--mixed_precision=bf16"), *flags])))
    assert (run.args.mixed_precision, run.args.bf16) == (expected, expected == "bf16")
    assert ("Not used: mixed_precision bf16" in "\n".join(run.plan())) == bool(flags)


@pytest.mark.parametrize(
    ("recipe", "flags", "expected"),
    [
        ("lora", [], "dtype dataloader_pin_memory use_cpu"),
        (
            "pythia_full",
            ["--per_device_train_batch_size", 5],
            "fp16 dataloader_pin_memory deepspeed use_cpu gradient_accumulation_steps total_batch_size train_split "
            "eval_split",
        ),
    ],
)
def test_every_adapted_default_is_printed(tmp_path, tiny_base, steps_file, monkeypatch, recipe, flags, expected):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: None)
    inputs = ["--model_name_or_path", tiny_base, "--train_data", steps_file, "--output_dir", tmp_path]
    assert re.findall(r"Changed (\w+):", plan_or_error(recipe, *inputs, *flags)) == expected.split()


def without_the_last_tensor(path):
    save_file(dict(list(load_file(path).items())[:-1]), path)


def cut_off(path):
    path.write_bytes(path.read_bytes()[:-100])


@pytest.mark.parametrize(
    ("recipe", "name", "damage"),
    [
        ("pythia_full", "model.safetensors", os.remove),
        ("pythia_full", "model.safetensors", without_the_last_tensor),
        ("pythia_full", "config.json", os.remove),
        ("lora", "adapter_model.safetensors", without_the_last_tensor),
        ("lora", "adapter_model.safetensors", cut_off),
    ],
)
def test_saved_is_not_said_without_weights_that_load(tmp_path, run_recipe, monkeypatch, capsys, recipe, name, damage):
    save = Trainer.save_model

    def save_badly(trainer, folder=None, **options):
        folder = folder or trainer.args.output_dir
        save(trainer, folder, **options)
        if "checkpoint" not in Path(folder).name:
            damage(Path(folder, name))

    monkeypatch.setattr(Trainer, "save_model", save_badly)
    with suppress(HierPeftError):
        run_recipe(recipe, tmp_path, "--max_steps", 1, "--total_batch_size", 2, "--max_eval_samples", 1)
    assert "Saved" not in capsys.readouterr().out
    monkeypatch.undo()
    run_recipe(recipe, tmp_path, "--max_steps", 1, "--total_batch_size", 2, "--max_eval_samples", 1)
    assert "Saved" in capsys.readouterr().out
