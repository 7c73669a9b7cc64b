"""The public functions: the manual's pipeline, and what they all have in common."""

import inspect
import json
import os
import re
import signal
from pathlib import Path

import pytest
import typer

import hier_peft
from hier_peft import HierPeftError
from hier_peft.cli import COMMANDS, build_app, main
from hier_peft.lean import FileTheorem, Statement
from hier_peft.training import arguments
from hier_peft.training.hardware import Hardware
from hier_peft.training.job import run_recipe
from hier_peft.training.run import Run
from hier_peft.training.trainer import StepTrainer
from tests.conftest import ROOT
from tests.launching import ENVIRONMENT

FUNCTION_OF = {"inspect": "inspect_data", "prove": "prove_all", "study": "run_study", "mcp": "serve_mcp"}
FUNCTION_OF |= {name: name for name in ("extract", "fill", "repair", "serve", "compare", "analyze")}


@pytest.fixture
def settings(tmp_path, tiny_base, steps_file):
    return {"model": tiny_base, "train_data": steps_file, "output": tmp_path / "run", "max_steps": 2, "use_cpu": True}


@pytest.mark.lean
@pytest.mark.downloads
def test_the_manuals_pipeline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("MyProject").mkdir()
    sums = (
        f"theorem t{n} (a : Nat) : a < a + {n} ∧ True := by\n  constructor\n  omega\n  trivial\n" for n in range(1, 80)
    )
    Path("MyProject/Sums.lean").write_text("".join(sums), encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1], names)
    (budget,) = names["comparison"]["budgets"]
    assert names["comparison"]["theorems"] == len(names["mine"].results[0]) > 0
    assert budget["baseline"]["proved"] == names["fixed"].summaries[0]["proved"] > 0
    assert names["comparison"]["ours"]["flow_loss"] > 0


@pytest.mark.parametrize("name", hier_peft.__all__)
def test_each_public_name_is_documented_and_typed(name):
    thing = getattr(hier_peft, name)
    text = inspect.getdoc(thing)
    assert "Example:\n    >>> " in text
    if inspect.isclass(thing) and issubclass(thing, BaseException | int):
        return
    signature, described = inspect.signature(thing), text.partition("Args:\n")[2]
    labels = " ".join(re.findall(r"(?m)^    ([\w, ]+):", described)).replace(",", "").split()
    assert [name for name in signature.parameters if name not in labels] == []
    assert ("Returns:" in text) == (inspect.isfunction(thing) and signature.return_annotation is not None)
    assert not any(re.fullmatch(r"(typing\.)?Any", str(one.annotation)) for one in signature.parameters.values())


@pytest.mark.parametrize("command", FUNCTION_OF)
def test_a_functions_keywords_are_its_commands_flags(command):
    flags = {parameter.name for parameter in typer.main.get_command(build_app()).commands[command].params}
    assert flags - {"as_json", "markdown", "verbose", "fail_on_open"} == set(
        inspect.signature(getattr(hier_peft, FUNCTION_OF[command])).parameters
    )


@pytest.mark.parametrize("command", [name for name in COMMANDS if name not in ("train", "install-lean")])
def test_every_flag_takes_underscores_too(command, capsys):
    for parameter in typer.main.get_command(build_app((command,))).commands[command].params:
        for flag in (flag for flag in parameter.opts if "-" in flag[2:]):
            value = [] if parameter.is_flag else ["2"]
            with pytest.raises(SystemExit) as ending:
                main([command, "--" + flag[2:].replace("-", "_"), *value, "--help"])
            assert ending.value.code == 0, capsys.readouterr().err


def test_a_recipe_takes_dashes_and_the_flags_that_all_commands_share():
    line = "--model m --output o --limit 3 --columns state=a,tactic=b --lora-r 2 --columns theorem=c --max-steps=7"
    values = arguments.parse_settings("lora", line.split()).values
    names = ("model_name_or_path", "output_dir", "max_train_samples", "columns", "lora_r", "max_steps")
    assert [values[name] for name in names] == ["m", "o", 3, ["state=a,tactic=b", "theorem=c"], 2, 7]
    assert arguments.parse_settings("lora", ["--columns", "state=a", "tactic=b"]).values["columns"] == [
        "state=a",
        "tactic=b",
    ]


def test_a_recipes_help_fits_a_screen_and_points_to_the_whole(capsys):
    said = []
    for flag in ("--help", "--help_all"):
        with pytest.raises(SystemExit) as ending:
            main(["train", "lora", flag])
        assert ending.value.code == 0
        said.append(capsys.readouterr().out)
    assert len(said[0].splitlines()) < 50
    assert all(f"--{name}" in said[0] for name in [*arguments.RecipeArguments.__dataclass_fields__, "help_all"])
    assert "--adam_epsilon" in said[1]


def test_train_returns_its_folder_and_uses_the_recipes_shortcuts(settings, monkeypatch):
    seen, compute_loss = [], StepTrainer.compute_loss

    def watched(trainer, model, inputs, *args, **kwargs):
        with model.get_output_embeddings().register_forward_hook(lambda _, __, logits: seen.append(logits.shape[1])):
            loss = compute_loss(trainer, model, inputs, *args, **kwargs)
        seen.append((len(inputs["input_ids"]), int((inputs["labels"] != -100).sum())))
        return loss

    monkeypatch.setattr(StepTrainer, "compute_loss", watched)
    folder = hier_peft.train(
        "lora", **settings, limit=None, columns={"state": "state"}, lora_target_modules=("query_key_value",)
    )
    logits, (rows, labels) = seen[:2]
    assert (rows < 8, logits) == (True, labels + 1)
    assert hier_peft.analyze(folder, settings["train_data"], limit=2)["trained_with"]["weight"] == "auto"


def test_train_raises_where_a_script_would_exit(settings, monkeypatch):
    with pytest.raises(HierPeftError, match="did you mean --hierarchy_weight"):
        hier_peft.train("lora", hierarchy_wieght=1)
    with pytest.raises(HierPeftError, match="no recipe 'dora'"):
        hier_peft.train("dora")
    step = StepTrainer.training_step
    with monkeypatch.context() as patch:
        patch.setattr(StepTrainer, "training_step", lambda *a: signal.raise_signal(signal.SIGINT) or step(*a))
        with pytest.raises(KeyboardInterrupt, match="The same call resumes"):
            hier_peft.train("lora", **settings)
    assert (settings["output"] / "checkpoint-1").is_dir()
    assert (hier_peft.train("lora", **settings) / "checkpoint-2").is_dir()


@pytest.fixture
def restarts(monkeypatch):
    """On a machine with two devices: the command lines that would have replaced this process."""
    replaced_by = []

    def replace_process(program, argv):
        replaced_by.append(argv)
        raise SystemExit(0)

    monkeypatch.setattr(Hardware, "find", lambda use_cpu: Hardware(2, "cpu"))
    monkeypatch.setattr(os, "execv", replace_process)
    return replaced_by


def test_only_a_script_restarts_under_torchrun(settings, restarts, monkeypatch):
    flags = [f"--{name}={value}" for name, value in settings.items()]
    Run("lora", flags)
    monkeypatch.setattr("sys.argv", ["mine.py", *flags, "--dry_run"])
    run_recipe("lora", print)
    assert restarts == []
    monkeypatch.setattr("sys.argv", ["mine.py", *flags])
    with pytest.raises(SystemExit):
        run_recipe("lora", print)
    assert restarts[0][1:] == ["-m", "torch.distributed.run", "--standalone", "--nproc_per_node=2", "mine.py", *flags]


@pytest.mark.ranks
def test_on_several_devices_train_starts_the_ranks_and_waits(settings, restarts, monkeypatch, capfd):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    folder = hier_peft.train("lora", **settings)
    said = "".join(capfd.readouterr())
    assert ("× 2 cpu" in said, said.count("hier_peft: "), restarts) == (True, 2, [])
    assert json.loads((folder / "_run.json").read_text())["finished"]


@pytest.mark.lean
def test_prove_takes_theorems_of_every_kind(tmp_path):
    header = "prelude\nimport Init.Core\n"
    (tmp_path / "A.lean").write_text(f"{header}theorem filed : True := sorry\n")
    theorems = [Statement("given", "theorem t : True", header), FileTheorem("filed", str(tmp_path / "A.lean"), 3)]
    for theorem in theorems:
        result = hier_peft.prove(theorem, tactics=["exact trivial"])
        assert (result.name, result.proved) == (theorem.name, True)
    with pytest.raises(HierPeftError, match="has its own"):
        hier_peft.prove(theorems[0], tactics=["rfl"], header=header)
    listed = hier_peft.prove_all(theorems, tmp_path / "listed", tactics=["skip", "exact trivial"], k=[1, 2], workers=1)
    assert [summary["proved"] for summary in listed.summaries] == [0, 2]

    (tmp_path / "own.jsonl").write_text(json.dumps({"claim": "theorem t : True", "top": header, "key": "mine"}))
    columns = "statement=claim,header=top,theorem=key"
    named = hier_peft.prove_all(tmp_path / "own.jsonl", tmp_path / "named", tactics=["exact trivial"], columns=columns)
    assert named.results[0]["mine"].proved


@pytest.mark.lean
def test_the_manuals_generator():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/search.md").read_text(), re.DOTALL)
    names = {}
    exec(next(block for block in blocks if "def generate" in block), names)
    assert names["result"].proof == ["constructor", "assumption", "omega"]
