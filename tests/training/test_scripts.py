"""The real scripts, on small models."""

import io
import json
import math
import os
import signal
import tarfile

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from hier_peft import HierarchyConfig, HierPeftError
from hier_peft.cli import main
from hier_peft.training.trainer import StepTrainer
from tests.launching import on_two_ranks, run_python
from tests.serving import QuietHandler, serving
from tests.tiny import make_steps


def logs(folder):
    return json.loads((folder / "trainer_state.json").read_text())["log_history"]


def leandojo_tarball():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for seed, (split, count) in enumerate({"train": 192, "val": 6, "test": 2}.items()):
            theorems = [
                {"full_name": f"{split}{n}", "traced_tactics": [{"state_before": s["state"], "tactic": s["tactic"]}]}
                for n, s in enumerate(make_steps(count, seed))
            ]
            content = json.dumps(theorems).encode()
            member = tarfile.TarInfo(f"leandojo_benchmark_4/random/{split}.json")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.ranks)])
def test_pythia_full(tmp_path, tiny_base, ranks):
    class Zenodo(QuietHandler):
        def do_GET(self):
            self.reply(200, leandojo_tarball())

    output = tmp_path / "run"
    flags = ["--model_name_or_path", tiny_base, "--output_dir", output, "--num_train_epochs", 1, "--logging_steps", 1]
    flags += ["--eval_steps", 3, "--save_steps", 3, "--learning_rate", 1e-3]
    with serving(Zenodo) as address:
        flags += ["--train_data", f"{address}/leandojo_benchmark_4_v1.tar.gz"]
        launcher = on_two_ranks() if ranks == 2 else []
        said = run_python(*launcher, "recipes/pythia_full.py", *flags)
    assert f"Batch: 32 examples = 2 a device × {16 // ranks} accumulated × {ranks} cpu" in said
    assert "Changed fp16: True → False" in said
    assert ("Changed deepspeed" in said) == (ranks == 1)
    assert len(list(output.glob("checkpoint-6/global_step*/zero_pp_rank_*_model_states.pt"))) == (ranks == 2) * 2

    steps = [entry for entry in logs(output) if "loss" in entry]
    cosine = [0, *(1e-3 * (1 + math.cos(math.pi * step / 5)) / 2 for step in range(5))]
    assert [entry["learning_rate"] for entry in steps] == pytest.approx(cosine)
    assert all(entry["flow_loss"] > 0 for entry in steps)
    assert logs(output)[-1]["eval_flow_loss"] > 0
    assert HierarchyConfig.from_pretrained(output / "checkpoint-3").tagger == "lean-paper"
    trained, report = AutoModelForCausalLM.from_pretrained(output, output_loading_info=True)
    assert not any(report.values())
    start = AutoModelForCausalLM.from_pretrained(tiny_base).state_dict()
    assert all(0 < (value - start[name]).abs().max() < 0.01 for name, value in trained.state_dict().items())


@pytest.mark.parametrize(
    ("script", "preset", "model"),
    [
        ("lora", "deepseek-prover-v1.5", "HuggingFaceTB/SmolLM2-135M"),
        ("qlora", "deepseek-prover-v2-7b", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    ],
)
@pytest.mark.downloads
def test_the_deepseek_settings_on_smollm2(tmp_path, run_recipe, script, preset, model):
    data = tmp_path / "steps.jsonl"
    data.write_text("".join(json.dumps(step) + "\n" for step in make_steps(4, limited=lambda _: True)))
    flags = ["--model_name_or_path", model, "--train_data", data, "--total_batch_size", 2]
    run_recipe(script, tmp_path, "--preset", preset, *flags, "--warmup_steps", 0, "--max_eval_samples", 1)
    assert json.loads((tmp_path / "all_results.json").read_text())["train_flow_loss"] > 0
    adapter = load_file(tmp_path / "adapter_model.safetensors")
    for projection in ("q_proj", "k_proj"):
        assert adapter[f"base_model.model.model.layers.0.self_attn.{projection}.lora_B.weight"].abs().max() > 0
    assert (tmp_path / "base_quantization.json").is_file() == (script == "qlora")


def test_the_weight_acts_on_unseen_theorems(tmp_path, run_recipe):
    flags = ("--max_steps", 25, "--learning_rate", 1e-2, "--hierarchy_weight")
    baseline, ours = (run_recipe("lora", tmp_path / str(weight), *flags, weight) for weight in (0, 100))
    assert ours["eval_flow_loss"] < 0.3 * baseline["eval_flow_loss"]


def test_whole_proofs_are_said_to_give_little(tmp_path, run_recipe, shared_data):
    proofs = shared_data / "benchmarks" / "minif2f_whole_proofs.jsonl"
    flags = ("--train_data", proofs, "--prompt_format", "deepseek-prover", "--max_length", 2048, "--max_steps", 1)
    with pytest.warns(UserWarning, match="nothing to act on"):
        run_recipe(
            "lora", tmp_path, *flags, "--per_device_train_batch_size", 1, "--max_eval_samples", 1, "--train_on_held_out"
        )


def test_another_provers_data_is_noticed(tmp_path, run_recipe):
    state = "1 goal\n\n  n : nat\n  ============================\n  n = n"
    (tmp_path / "coq.jsonl").write_text(json.dumps({"state": state, "tactic": "reflexivity."}))
    with pytest.warns(UserWarning, match="looks like coq's"):
        run_recipe(
            "lora", tmp_path, "--train_data", tmp_path / "coq.jsonl", "--eval_fraction", 0, "--hierarchy_tagger", "lean"
        )


def test_a_dry_run_needs_no_weights_and_writes_nothing(tmp_path, tiny_base, steps_file, capsys):
    for path in tiny_base.glob("*.json"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    flags = ["--model_name_or_path", tmp_path, "--train_data", steps_file, "--output_dir", tmp_path / "out"]
    with pytest.raises(SystemExit) as ending:
        main(["train", "lora", *map(str, flags), "--dry_run"])
    said = capsys.readouterr().out
    assert ending.value.code == 0
    assert "for 9 steps on 72 examples" in said
    assert "of which 40,960 are trained" in said  # 4 layers × rank 16 × (64 + 192 + 3 × (64 + 64))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_same_command_resumes(
    tmp_path, run_recipe, tiny_base, steps_file, monkeypatch, capsys, number
):
    flags = ["--max_steps", "16", "--hierarchy_weight", "auto", "--logging_steps", "1", "--lora_dropout", "0.1"]
    inputs = ["--model_name_or_path", tiny_base, "--train_data", steps_file, "--output_dir", tmp_path / "broken"]
    take_step = StepTrainer.training_step

    def signalled(trainer, *arguments):
        if trainer.state.global_step == 5:
            os.kill(os.getpid(), number)
        return take_step(trainer, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(StepTrainer, "training_step", signalled)
        with pytest.raises(SystemExit) as ending:
            main(["train", "lora", "--use_cpu", *map(str, inputs), *flags])
    assert "The same command resumes" in capsys.readouterr().out
    assert ending.value.code == 128 + number
    (tmp_path / "broken" / "checkpoint-15").mkdir()  # As a kill in the middle of a save would leave it.

    with pytest.raises(
        HierPeftError, match=r"weight was 'auto' and is now 1\.0;.* seed was 42.*--allow_changed_settings"
    ):
        run_recipe("lora", tmp_path / "broken", *flags, "--hierarchy_weight", 1, "--seed", 7)
    for name in ("broken", "whole"):
        run_recipe("lora", tmp_path / name, *flags)
    resumed, whole = (load_file(tmp_path / name / "adapter_model.safetensors") for name in ("broken", "whole"))
    torch.testing.assert_close(resumed, whole, atol=1e-6, rtol=0)


def test_a_finished_run_is_overwritten_only_on_request(tmp_path, run_recipe):
    run_recipe("lora", tmp_path, "--max_steps", 2)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(HierPeftError, match=r"holds a finished run.*--overwrite_output_dir"):
        run_recipe("lora", tmp_path, "--max_steps", 1)
    with pytest.raises(HierPeftError, match=r"missing\.jsonl"):
        run_recipe("lora", tmp_path, "--overwrite_output_dir", "--train_data", tmp_path / "missing.jsonl")
    assert (tmp_path / "checkpoint-2").is_dir()
    run_recipe("lora", tmp_path, "--max_steps", 1, "--overwrite_output_dir")
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-1"]
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path, run_recipe):
    with pytest.raises(HierPeftError, match=r"not finite in step \d.*--learning_rate"):
        run_recipe("lora", tmp_path, "--learning_rate", 1e30, "--warmup_steps", 0, "--max_steps", 9)
    assert not list(tmp_path.glob("**/*.safetensors"))
