import json

import pytest
from transformers import TrainingArguments

import hier_peft
from hier_peft import HierPeftError
from hier_peft.training.arguments import CHECKPOINTING, SETTINGS, RecipeArguments, parse_settings
from hier_peft.training.hardware import GIB, Hardware, fit_to_hardware


def fitted(hardware, *argv, recipe="pythia_full"):
    settings = parse_settings(recipe, list(argv))
    fit_to_hardware(settings, hardware)
    return settings


def gpus(count, memory=80):
    return Hardware(count, "cuda", memory * GIB, has_bf16=True)


def test_the_defaults_are_the_papers():
    settings = fitted(gpus(8))
    paper = {
        "model_name_or_path": "EleutherAI/pythia-2.8b",
        "train_data": "https://zenodo.org/record/8040110/files/leandojo_benchmark_4_v1.tar.gz",
        "train_split": "train",
        "eval_split": "val",
        "max_length": 1024,
        "deepspeed": "zero3",
        "fp16": True,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "num_train_epochs": 3,
        "learning_rate": 1e-5,
        "lr_scheduler_type": "cosine",
        "warmup_steps": 0.03,
        "weight_decay": 0,
        "seed": 42,
        "eval_strategy": "steps",
        "eval_steps": 500,
        "save_steps": 500,
        "save_total_limit": 3,
        "load_best_model_at_end": True,
    }
    assert {name: settings.values[name] for name in paper} == paper
    assert settings.changes == ["gradient_accumulation_steps: 1 → 2 (to come nearest to 32 examples a step)"]
    config = settings.build(RecipeArguments).hierarchy_config()
    assert (config.weight, config.num_layers, config.schedule) == (0.1, 4, "linear")
    assert (config.tagger, config.prompt_format) == ("lean-paper", "llmstep")
    zero3 = json.loads((SETTINGS / "zero3.json").read_text())
    assert zero3["zero_optimization"]["stage"] == 3
    assert "scheduler" not in zero3  # It would take the place of the cosine schedule.


@pytest.mark.parametrize(
    ("presets", "expected"),
    [
        ("minif2f-test", (0.1, 4, "linear")),
        ("minif2f-valid", (0.1, 16, "linear")),
        ("proofnet-test", (0.2, 16, "linear")),
        ("proofnet-valid uniform", (0.2, 4, "uniform")),
        ("baseline", (0, 4, "linear")),
    ],
)
def test_the_papers_presets(presets, expected):
    config = parse_settings("pythia_full", ["--preset", *presets.split()]).build(RecipeArguments).hierarchy_config()
    assert (config.weight, config.num_layers, config.schedule) == expected


@pytest.mark.parametrize(("devices", "batch"), [(1, 32), (2, 32), (3, 33), (6, 30), (16, 32), (32, 32), (64, 64)])
def test_the_batch_is_as_near_to_32_as_the_devices_allow(devices, batch):
    values = fitted(gpus(devices)).values
    assert values["per_device_train_batch_size"] * values["gradient_accumulation_steps"] * devices == batch


def test_what_is_adapted_is_said_and_what_the_user_chose_stays():
    on_cpu = fitted(Hardware(1, "cpu"))
    changed = [change.partition(":")[0] for change in on_cpu.changes]
    assert changed == ["fp16", "dataloader_pin_memory", "deepspeed", "use_cpu", "gradient_accumulation_steps"]
    assert fitted(gpus(1)).values["per_device_train_batch_size"] == 16
    chosen = fitted(gpus(1), "--deepspeed", "zero3", "--bf16", "--per_device_train_batch_size", "4").values
    assert (chosen["deepspeed"], chosen["fp16"], chosen["gradient_accumulation_steps"]) == ("zero3", False, 8)
    assert fitted(gpus(1), recipe="lora").values["dtype"] == "bfloat16"


def test_flags_win_over_a_file_and_the_file_over_presets(tmp_path):
    path = tmp_path / "run.yaml"
    text = "preset: deepseek-prover-v1.5\r\nlearning_rate: 1e-5\r\nlora_r: 4\r\nsave_strategy: no\r\n"
    text += "gradient_checkpointing: false\r\nlora_target_modules: [q_proj, k_proj]\r\nhierarchy_weight: auto\r\n"
    path.write_text(text, encoding="utf-8-sig")
    settings = parse_settings("lora", [str(path), "--lora_r", "8", "--use_cpu"])
    options, args = settings.build(RecipeArguments), settings.build(TrainingArguments)
    assert (options.prompt_format, options.lora_r) == ("deepseek-prover", 8)
    assert (options.lora_target_modules, options.hierarchy_config().weight) == (["q_proj", "k_proj"], "auto")
    assert (args.learning_rate, args.save_strategy, getattr(args, CHECKPOINTING)) == (1e-5, "no", False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hierarchy_wieght: 1", "did you mean --hierarchy_weight"),
        ("lora_r: many", "invalid int value"),
        ("lora_r: [", "line 1"),
        ("- a list", "setting: value"),
        ("#" * 200_000, "too large"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "run.yaml").write_text(text)
    with pytest.raises(HierPeftError, match=f"(?s)run.yaml.*{message}"):
        parse_settings("lora", [str(tmp_path / "run.yaml")])


def test_a_released_run_resumes_although_its_examples_are_now_shortened_otherwise(tmp_path, run_recipe):
    flags = ["--max_length", 50, "--save_steps", 1, "--max_steps"]
    run_recipe("lora", tmp_path, *flags, 1)
    record = json.loads((tmp_path / "_run.json").read_text())
    record["finished"] = False
    record["identity"]["training tokens"] += 1
    (tmp_path / "_run.json").write_text(json.dumps(record))
    with pytest.raises(HierPeftError, match="training tokens was"):
        run_recipe("lora", tmp_path, *flags, 2)
    assert record["identity"].pop("shortened examples") > 0
    (tmp_path / "_run.json").write_text(json.dumps(record))
    run_recipe("lora", tmp_path, *flags, 2)
    assert (tmp_path / "checkpoint-2").is_dir()


@pytest.mark.parametrize(("tracker", "message"), [("tensorboard", "pip install tensorboard"), ("tb", "not 'tb'")])
def test_a_tracker_that_cannot_work_is_refused_before_any_work(tmp_path, monkeypatch, tracker, message):
    monkeypatch.setattr("transformers.integrations.is_tensorboard_available", lambda: False)
    with pytest.raises(HierPeftError, match=message):
        hier_peft.train("lora", train_data="nowhere.jsonl", output_dir=tmp_path / "run", report_to=tracker)
