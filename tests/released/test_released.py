"""What the first release stored still opens. That release wrote `files/`; only a path in them was made relative."""

import importlib
import json
import shutil
from pathlib import Path

import pytest

import hier_peft
from hier_peft.data import read_examples
from hier_peft.lean import FileTheorem, read_held_out


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "files", tmp_path / "files"))


@pytest.mark.parametrize("package", ["", ".data", ".lean", ".proving"])
def test_every_exported_name_imports(package):
    module = importlib.import_module(f"hier_peft{package}")
    assert all(getattr(module, name) for name in module.__all__)


def test_extracted_data():
    rows = [json.loads(line) for line in Path("steps.jsonl").read_bytes().splitlines()]
    steps = [(step.theorem, step.text, step.target) for step in read_examples("steps.jsonl")]
    assert steps == [(row["theorem"], row["state"], row["tactic"]) for row in rows]
    assert read_held_out("steps.theorems.jsonl") == [
        FileTheorem("pair1", "Pairs.lean", 7),
        FileTheorem("pair3", "Pairs.lean", 15),
    ]


@pytest.mark.lean
def test_extracted_data_may_be_extracted_again():
    assert hier_peft.extract("Pairs.lean", "steps.jsonl", held_out=0.4).held_out_theorems == 2


@pytest.mark.lean
def test_a_search_resumes_and_compares():
    shutil.copytree("search", "finished")
    first, _ = Path("search/results.jsonl").read_bytes().splitlines(keepends=True)
    Path("search/results.jsonl").write_bytes(first)
    resumed = hier_peft.prove_all("steps.theorems.jsonl", "search", tactics="tactics.txt", workers=1)
    kept = json.loads(Path("search/results.jsonl").read_bytes().splitlines()[0])
    assert kept.items() >= (json.loads(first) | {"rules": 2}).items()
    (budget,) = hier_peft.compare("finished", resumed)["budgets"]
    assert (budget["both_proved"], budget["diff"]) == (2, 0)


@pytest.mark.filterwarnings("ignore:.*did little")
def test_a_training_run_loads_and_resumes(tiny_base, capsys):
    shutil.copytree(tiny_base, "base")
    settings = {"model": "base", "train_data": "steps.jsonl", "hierarchy_weight": "auto", "use_cpu": True}
    settings |= {"prompt_format": "deepseek-prover", "per_device_train_batch_size": 2, "output": "mine"}
    # Weights are not kept in the repository, so a run of today's supplies them.
    folder = hier_peft.train("qlora", **settings, max_steps=2)
    for place in (folder, folder / "checkpoint-2"):
        shutil.copytree("run", place, dirs_exist_ok=True)
    prover = hier_peft.load_prover(folder)
    assert (prover.config.weight, prover.prompt_format.name) == ("auto", "deepseek-prover-bare")
    assert prover.model.get_base_model().is_quantized

    record = json.loads(Path("run/_run.json").read_text())
    (folder / "_run.json").write_text(json.dumps(record | {"finished": False}))
    hier_peft.train("qlora", **settings, max_steps=3, lora_alpha=1)  # That release did not record alpha.
    assert "Resuming from mine/checkpoint-2" in capsys.readouterr().out
    before, after = (json.loads(Path(run, "hierarchy_state.json").read_text()) for run in ("run", folder))
    assert after["start_lm_loss"] > before["start_lm_loss"] > 0
    assert not list(folder.glob("_yours*"))
