"""The built wheel, away from the checkout, and the README's example."""

import json
import re
import zipfile

import pytest

from tests.conftest import ROOT, python_path
from tests.launching import run_python

# The wheel's first drills, with one answer to every state. A tiny model learns that in seconds, and it proves some.
EASY_DRILLS = """
import gzip, json, pathlib
from hier_peft.demo import settings

rows = [json.loads(line) for line in gzip.decompress(settings.DRILLS.read_bytes()).splitlines()]
rows = [row | {"tactic": "simp [*]"} for row in rows if int(row["theorem"].removeprefix("drill")) <= 60]
settings.DRILLS = pathlib.Path("easy.jsonl")
settings.DRILLS.write_text("".join(json.dumps(row) + "\\n" for row in rows))
settings.DRILL_FLAGS |= {"eval_fraction": 0.1, "learning_rate": 0.02, "per_device_train_batch_size": 4}
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs `hier-peft` from the unpacked wheel, with the checkout off the path."""
    folder = tmp_path_factory.mktemp("wheel")
    run_python("-m", "hatchling", "build", "--target", "wheel", "--directory", folder)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        assert {"hier_peft/py.typed", "hier_peft/training/settings/zero3.json"} < set(wheel.namelist())
        assert any(name.startswith("hier_peft/lean/") and name.endswith(".lean") for name in wheel.namelist())
        wheel.extractall(folder / "site")

    def run(cwd, *arguments, first=""):
        entry = f"import hier_peft.cli as cli; assert cli.__file__.startswith({str(folder)!r})\n{first}\ncli.main()"
        return run_python("-c", entry, *arguments, cwd=cwd, PYTHONPATH=python_path(folder / "site"))

    return run


def test_train_runs_from_the_wheel(installed, tmp_path, tiny_base, steps_file):
    installed(
        tmp_path, "train", "lora", "--model_name_or_path", tiny_base, "--train_data", steps_file, "--max_steps", 2
    )
    assert json.loads((tmp_path / "runs/lora/all_results.json").read_text())["train_flow_loss"] > 0


@pytest.mark.lean
def test_the_demo_runs_from_the_wheel(installed, tmp_path, tiny_base):
    said = installed(tmp_path, "demo", "--model", tiny_base, "--steps", 40, "--weight", 30, first=EASY_DRILLS)
    plain, ours = map(float, re.search(r"flow loss\) +│ +([\d.]+) │ +([\d.]+)", said).groups())
    assert 0 < ours < plain
    theorems, *proved = map(int, re.search(r"Proved in Lean, of (\d+) +│ +(\d+) │ +(\d+)", said).groups())
    assert 0 < proved[0] == proved[1] < theorems
    assert "suggests `simp [*]`, which is right" in said
    assert re.search(r"which Lean accepted:\s+theorem drill\d+ .*:= by\s+simp \[\*\]", said)
    assert (tmp_path / "runs/demo-adapter/adapter_model.safetensors").is_file()
    assert (tmp_path / "runs/demo-report.html").is_file()


@pytest.mark.downloads
def test_the_readmes_example(tmp_path, monkeypatch):
    example = re.search(r"## A whole script.*?```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    exec(example, names := {})
    flows = [entry["flow_loss"] for entry in names["trainer"].state.log_history if "flow_loss" in entry]
    assert 0 < flows[-1] < flows[0] / 2
