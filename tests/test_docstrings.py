"""Every example in a docstring gives what it shows, in a folder with small versions of the files that it names."""

import doctest
import functools
import importlib
import json
import shutil
import warnings
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import yaml

import hier_peft
from hier_peft.taggers import registry
from tests.conftest import ROOT
from tests.launching import preloaded, run_python
from tests.regularizer.setups import ROWS, TOKENIZER, make_trainer
from tests.serving import hub_handler, serving
from tests.tiny import make_model

THEOREMS = "".join(f"theorem mine{n} (a : Nat) : a < a + {n} := by omega\n" for n in range(1, 40))
NEED_LEAN = ("extract", "fill", "repair", "prove", "prove_all", "check", "LeanReward", "verdicts", "compare_sources")


def examples():
    for path in sorted((ROOT / "hier_peft").rglob("*.py")):
        if ">>> " in path.read_text(encoding="utf-8"):
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
            for example in doctest.DocTestFinder().find(importlib.import_module(name)):
                if example.examples:
                    short_name = example.name.rpartition(".")[2]
                    yield pytest.param(example, id=short_name, marks=[pytest.mark.lean] * (short_name in NEED_LEAN))


@pytest.fixture(scope="module")
def files(tmp_path_factory, run_recipe, tiny_base, steps_file):
    folder = tmp_path_factory.mktemp("examples")
    run_recipe("lora", folder / "runs/mine", "--max_steps", 1, "--save_strategy", "no")
    shutil.copytree(folder / "runs/mine", folder / "runs/plain")
    train = {"model_name_or_path": str(tiny_base), "max_steps": 1, "use_cpu": True}
    study = {"data": ["steps.jsonl"], "held_out": 0.2, "seeds": [1], "train": train, "arms": {"baseline": {}}}
    texts = {
        **dict.fromkeys(("steps.jsonl", "steps.held_out.jsonl"), steps_file.read_text()),
        "steps.theorems.jsonl": json.dumps({"statement": "theorem mine : True", "header": "prelude\nimport Init.Core"}),
        "answers.jsonl": json.dumps({"formal_statement": "theorem mine : True", "answer": "trivial"}),
        "studies/cpu.yaml": yaml.safe_dump(study),
        "MyProject/MyProject.lean": THEOREMS + "example : True := by sorry\n",
    }
    for name, text in texts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize("example", list(examples()))
def test_the_example_runs(example, files, tiny_base, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    source = "".join(line.source for line in example.examples)
    if "push_folder" in source:  # The hub's client reads its address as it is imported.
        with serving(hub_handler(repositories := {})) as address:
            hub = {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path), "HF_TOKEN": "", "HF_HUB_DISABLE_XET": "1"}
            run_python("-c", f"import hier_peft\n{source}", cwd=Path.cwd(), HF_HUB_DISABLE_TELEMETRY="1", **hub)
        assert "adapter_model.safetensors" in repositories["your-name/your-prover"]
        return
    if "extract" in source:  # It replaces only what it wrote itself.
        for path in Path().glob("steps.*"):
            path.unlink()
    if "install_tactic" in source:
        Path("MyProject/lakefile.toml").write_text('name = "mine"\n[[lean_lib]]\nname = "MyProject"\n')
    if "repair" in source:
        Path("MyProject/MyProject.lean").write_text("example : True := by trivial; rfl\n")
    if "compare_sources" in source:
        Path("MyProject/MyProject.lean").write_text(THEOREMS.partition("\n")[0])
    elif "compare" in source:
        Path("proofs").mkdir()
        Path("proofs/fixed").write_text('{"name": "two_mul", "proved": false}\n')
        Path("proofs/mine").write_text('{"name": "two_mul", "proved": true, "proof": ["omega"]}\n')
    if "run_study" in source:
        for name, value in preloaded().items():
            monkeypatch.setenv(name, value)
    # The defaults would download a large model, and take a fixed port until Ctrl-C.
    small = {"model_name_or_path": tiny_base, "max_steps": 1, "use_cpu": True, "overwrite_output_dir": True}
    monkeypatch.setattr(hier_peft, "train", functools.partial(hier_peft.train, **small))
    monkeypatch.setattr(hier_peft, "serve", functools.partial(hier_peft.serve, port=0))
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    monkeypatch.setattr("mcp.server.MCPServer.run", lambda *_: None)
    tokens = torch.tensor([ROWS[0]["input_ids"]])
    example.globs |= {
        "hier_peft": hier_peft,
        "model": make_model(),
        "tokenizer": TOKENIZER,
        "batch": {"input_ids": tokens, "labels": tokens},
        "trainer": make_trainer(tmp_path, max_steps=1),
        "warnings": warnings,
        "AgdaTagger": lambda: SimpleNamespace(tag=hier_peft.get_tagger("lean").tag),
    }
    report = []
    with warnings.catch_warnings(), mock.patch.dict(registry._registered):
        failed, _ = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example, out=report.append)
    assert not failed, "".join(report)
