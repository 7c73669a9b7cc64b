import gc
import json
import os
import runpy
from pathlib import Path

import pytest

# Tests run side by side, a core each.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
# The processes that tests start keep freed memory, and so save most of their page faults.
os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", "1000000000")
os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", "1000000000")

ROOT = Path(__file__).parent.parent
DEMO_STEPS = ROOT / "hier_peft" / "demo_data" / "steps.jsonl"
STARTUP = ROOT / "tests" / "startup"


def python_path(*folders):
    """The PYTHONPATH of a process that a test starts."""
    return os.pathsep.join(str(folder) for folder in (*folders, STARTUP) if folder)


os.environ["PYTHONPATH"] = python_path(os.environ.get("PYTHONPATH"))
runpy.run_path(str(STARTUP / "sitecustomize.py"))


@pytest.fixture(autouse=True, scope="module")
def spare_the_collector():
    """Each `Trainer.train` collects garbage, and would scan all the libraries' objects for longer than it trains."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def lean_only_if_marked(request, monkeypatch, tmp_path_factory):
    """A test that uses our Lean without its mark fails here too, and not only on a machine that has none."""
    if not request.node.get_closest_marker("lean"):
        monkeypatch.setenv("HIER_PEFT_CACHE", str(tmp_path_factory.getbasetemp() / "no lean"))


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public sample data is not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def tiny_base(tmp_path_factory):
    """The folder of a tiny GPT-NeoX with its tokenizer."""
    from tests.tiny import make_model, make_tokenizer

    folder = tmp_path_factory.mktemp("tiny") / "base model"
    make_model("gpt_neox", hidden_size=64, intermediate_size=64, initializer_range=0.1).save_pretrained(folder)
    make_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def steps_file(tmp_path_factory):
    from tests.tiny import make_steps

    path = tmp_path_factory.mktemp("data") / "steps.jsonl"
    path.write_text("".join(json.dumps(step) + "\n" for step in make_steps(80)))
    return path


@pytest.fixture(scope="session")
def run_recipe(tiny_base, steps_file):
    """Runs a script's `train` in this process, on the tiny model and steps, and returns its metrics."""

    def run(recipe, output_dir, *flags):
        from hier_peft.training.run import Run

        inputs = ["--model_name_or_path", tiny_base, "--output_dir", output_dir]
        inputs += [] if "--train_data" in flags else ["--train_data", steps_file]
        argv = [*map(str, inputs), "--use_cpu", "--disable_tqdm", *map(str, flags)]
        return runpy.run_path(str(ROOT / "recipes" / f"{recipe}.py"))["train"](Run(recipe, argv))

    return run


def pytest_collection_modifyitems(items):
    """The files at the top hold long tests. At the end of a run, they would leave the other worker idle."""
    items.sort(key=lambda item: item.path.parent != ROOT / "tests")
