"""We delete or replace only what we wrote, and only once its replacement is whole."""

import contextlib
import json
import resource
import shutil
import subprocess
import warnings
from pathlib import Path

import pytest
from peft import PeftModel
from transformers import Trainer

import hier_peft
from hier_peft import HierPeftError, add_hierarchy_loss
from hier_peft.cli import main
from hier_peft.lean import find_toolchain
from hier_peft.training.run import Run

WEIGHTS = "adapter_model.safetensors"
PROOF = "prelude\nimport Init.Core\ntheorem mine (p : Prop) : p → p := by\n  intro h\n  exact h\n"

pytestmark = pytest.mark.filterwarnings("ignore:.*did little")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outcome_of(job, *arguments, **options):
    """Our message; or the name of any other exception, which a user would see as a traceback; or "done"."""
    try:
        job(*arguments, **options)
    except HierPeftError as error:
        return str(error)
    except Exception as error:
        return f"traceback of {type(error).__name__}"
    return "done"


def contents(folder, pattern="**/*"):
    return {path: path.read_bytes() for path in Path(folder).glob(pattern) if path.is_file() and path.suffix != ".lock"}


@pytest.fixture
def command(capsys):
    def run(line):
        with pytest.raises(SystemExit) as ending:
            main(line.split())
        return ending.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, run_recipe):
    folder = tmp_path_factory.mktemp("first") / "run"
    run_recipe("lora", folder, "--max_steps", 4, "--save_steps", 2)
    return folder


@pytest.fixture
def finished(first_run):
    return Path(shutil.copytree(first_run, "run"))


@pytest.fixture
def interrupted(finished):
    shutil.rmtree(finished / "checkpoint-4")
    (finished / WEIGHTS).unlink()
    record = json.loads((finished / "_run.json").read_text())
    (finished / "_run.json").write_text(json.dumps(record | {"finished": False}))
    return finished


@pytest.fixture
def train_with(tiny_base, steps_file, monkeypatch):
    """Trains into `run`, and calls `during(steps_done)` between the steps."""
    take_step = Trainer.training_step

    def train(during, **settings):
        def watched(trainer, *arguments):
            if trainer.state.global_step:
                during(trainer.state.global_step)
            return take_step(trainer, *arguments)

        with monkeypatch.context() as patch:
            patch.setattr(Trainer, "training_step", watched)
            hier_peft.train("lora", model=tiny_base, train_data=steps_file, output="run", use_cpu=True, **settings)

    return train


def fail(*arguments, **options):
    raise HierPeftError("out of memory")


@contextlib.contextmanager
def disk_with_room_for(size):
    """The kernel really refuses to let a file grow beyond this."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("way", ["the same folder", "a link to the folder", "links to the files", "a checkpoint"])
def test_overwriting_spares_the_base_model(run_recipe, tiny_base, finished, way):
    holder = finished / "checkpoint-9" if way == "a checkpoint" else Path("base")
    base = Path(shutil.copytree(tiny_base, holder))
    if way == "a link to the folder":
        (base := Path("link")).symlink_to(holder)
    elif way == "links to the files":
        (base := Path("links")).mkdir()
        for file in holder.iterdir():
            (base / file.name).symlink_to(file.resolve())
    before, output = contents(holder), finished if way == "a checkpoint" else holder
    said = outcome_of(
        run_recipe, "lora", output, "--model_name_or_path", base, "--max_steps", 1, "--overwrite_output_dir"
    )
    assert contents(holder) == before
    assert "holds the base model" in said


def test_overwriting_spares_a_model_that_we_did_not_write(run_recipe, tiny_base):
    before = contents(shutil.copytree(tiny_base, "theirs"))
    said = outcome_of(run_recipe, "lora", "theirs", "--max_steps", 1, "--overwrite_output_dir")
    assert contents("theirs") == before
    assert "did not write" in said


@pytest.mark.parametrize("lists_its_files", [True, False])
def test_overwriting_spares_the_users_files_and_leaves_none_of_the_old_run(run_recipe, finished, lists_its_files):
    if not lists_its_files:
        record = json.loads((finished / "_run.json").read_text())
        (finished / "_run.json").write_text(json.dumps({key: record[key] for key in record if key != "files"}))
    for name in ("model-mine.safetensors", "adapter_model.notes", "config.json"):
        (finished / name).write_text(f"my {name}")
    flags = ["--max_steps", 1, "--overwrite_output_dir", "--total_batch_size", 2, "--load_best_model_at_end", "false"]
    run_recipe("pythia_full", finished, *flags)
    kept = contents(finished).values()
    assert all(
        f"my {name}".encode() in kept for name in ("model-mine.safetensors", "adapter_model.notes", "config.json")
    )
    assert not {WEIGHTS, "adapter_config.json", "checkpoint-4", "_replaced", "_saving"} & {
        p.name for p in finished.iterdir()
    }
    assert not isinstance(hier_peft.load_prover(finished).model, PeftModel)


@pytest.mark.parametrize("stage", ["create_optimizer", "training_step"])
def test_overwriting_spares_the_old_run_if_the_new_cannot_start(run_recipe, finished, monkeypatch, stage):
    before = contents(finished)
    monkeypatch.setattr(Trainer, stage, fail)
    assert outcome_of(run_recipe, "lora", finished, "--overwrite_output_dir") == "out of memory"
    assert contents(finished) == before


def test_overwriting_keeps_the_old_run_until_the_new_is_whole(run_recipe, train_with, finished):
    weights, checkpoint = contents(finished, "adapter_*"), (finished / "checkpoint-4/optimizer.pt").read_bytes()
    assert outcome_of(train_with, fail, overwrite_output_dir=True, seed=1) == "out of memory"
    assert contents(finished, "adapter_*") == weights
    assert checkpoint in contents(finished).values()
    assert "--overwrite_output_dir" in outcome_of(run_recipe, "lora", finished, "--max_steps", 1)


def test_a_home_folder_in_a_yaml_file_is_guarded(finished, tiny_base, steps_file, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("run.yaml").write_text(f"output_dir: ~/run\nmodel_name_or_path: {tiny_base}\ntrain_data: {steps_file}")
    assert "holds a finished run" in outcome_of(Run, "lora", ["run.yaml", "--use_cpu"])


def test_a_home_folder_in_a_yaml_file_is_resumed(interrupted, tiny_base, steps_file, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("run.yaml").write_text(f"output_dir: ~/run\nmodel_name_or_path: {tiny_base}\ntrain_data: {steps_file}")
    assert Run("lora", ["run.yaml", "--use_cpu"]).checkpoint == tmp_path / "run/checkpoint-2"


@pytest.mark.parametrize("source", ["an earlier step", "another run"])
def test_resuming_does_not_replace_a_finished_run_with_less(run_recipe, finished, first_run, source):
    checkpoint, steps = (finished, 3) if source == "an earlier step" else (first_run, 5)
    before = contents(finished)
    flags = ["--resume_from_checkpoint", checkpoint / "checkpoint-2", "--max_steps", steps]
    said = outcome_of(run_recipe, "lora", finished, *flags)
    assert contents(finished) == before
    assert "replace and not extend" in said


def test_a_finished_run_is_extended_aloud_and_keeps_its_weights_meanwhile(train_with, finished, capsys):
    before, meanwhile = (finished / WEIGHTS).read_bytes(), []
    train_with(lambda _: meanwhile.append((finished / WEIGHTS).read_bytes()), resume_from_checkpoint=True, max_steps=6)
    assert "holds a finished run" in capsys.readouterr().out
    assert meanwhile == [before, before]
    assert (finished / WEIGHTS).read_bytes() != before


def test_two_runs_cannot_share_a_folder(run_recipe, train_with):
    said = []

    def start_another(steps_done):
        said.append(outcome_of(run_recipe, "lora", "run", "--max_steps", 2))

    first = outcome_of(train_with, start_another, max_steps=2)
    assert ("Another run is training into run" in said[0], first) == (True, "done")


@pytest.mark.parametrize(("name", "value"), [("learning_rate", 0.1), ("lora_r", 4), ("lora_alpha", 1)])
def test_a_change_that_resuming_would_ignore_is_refused(run_recipe, interrupted, name, value):
    flags = ["--max_steps", 4, f"--{name}", value, "--allow_changed_settings"]
    assert f"{name} was" in outcome_of(run_recipe, "lora", interrupted, *flags)


@pytest.mark.lean
@pytest.mark.parametrize("breakage", ["import Nowhere\n", "prelude\n", PROOF.replace("exact h", "exact g")])
def test_a_failed_extraction_keeps_the_earlier_output(command, breakage):
    Path("A.lean").write_text(PROOF, encoding="utf-8")
    assert command("extract A.lean --output steps.jsonl --held-out 1")[0] == 0
    before = contents(".", "*.jsonl")
    Path("A.lean").write_text(breakage, encoding="utf-8")
    status, said = command("extract A.lean --output steps.jsonl --held-out 1")
    assert contents(".", "*.jsonl") == before
    assert (status, "stays as it was" in said) == (1, True)


@pytest.mark.lean
@pytest.mark.parametrize("name", ["steps.jsonl", "steps.theorems.jsonl", "steps.jsonl.parts/notes.json"])
def test_extraction_spares_files_that_are_not_ours(command, name):
    Path("A.lean").write_text(PROOF, encoding="utf-8")
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(mine := '{"state": "⊢ p", "tactic": "by hand"}\n', encoding="utf-8")
    status, said = command("extract A.lean --output steps.jsonl --held-out 0.5")
    assert contents(".").get(Path(name)) == mine.encode()
    assert (status, "did not write" in said) == ((0, False) if "parts" in name else (2, True))


@pytest.mark.parametrize("name", ["ours.jsonl", "thesis.html"])
def test_a_report_replaces_only_a_report(command, name):
    for path in ("base.jsonl", "ours.jsonl", "thesis.html"):
        Path(path).write_text(mine := '{"name": "t", "proved": false}\n')
    status, _ = command(f"compare base.jsonl ours.jsonl --report {name}")
    assert (Path(name).read_text(), status) == (mine, 2)
    assert [command("compare base.jsonl ours.jsonl --report new.html")[0] for _ in range(2)] == [0, 0]


@pytest.mark.lean
def test_a_search_does_not_resume_after_an_imported_file_changed(command):
    files = {
        "lakefile.toml": 'name = "mine"\ndefaultTargets = ["Mine"]\n'
        '[[lean_lib]]\nname = "Mine"\nroots = ["Mine", "Deep"]',
        "Mine.lean": "prelude\nimport Deep\n",
        "Deep.lean": "prelude\nimport Init.Core\ndef size : Nat := 1\n",
        "t.jsonl": json.dumps({"header": "prelude\nimport Mine", "statement": "theorem t : size = 1"}),
        "tactics.txt": "exact rfl",
    }
    toolchain = find_toolchain()

    def build_and_prove():
        for name, text in files.items():
            Path(name).write_text(text)
        subprocess.run([toolchain.sysroot / "bin/lake", "build"], env=toolchain.environment, check=True)
        return command("prove --theorems t.jsonl --tactics tactics.txt --output out --workers 1")

    assert "Proved 1 of 1" in build_and_prove()[1]
    files["Unrelated.lean"] = "def other := 0"
    assert build_and_prove()[0] == 0
    files["Deep.lean"] = files["Deep.lean"].replace("1", "2")
    status, said = build_and_prove()
    assert (status, "imported_files was" in said) == (2, True)


@pytest.mark.lean
def test_a_search_leaves_no_stale_proof(command):
    def prove(name, claim):
        row = {"name": name, "header": "prelude\nimport Init.Core", "statement": f"theorem t : {claim}"}
        Path("t.jsonl").write_text(json.dumps(row))
        assert command("prove --theorems t.jsonl --tactics tactics.txt --output out --workers 1")[0] == 0

    Path("tactics.txt").write_text("exact trivial")
    prove("old", "True")
    assert len(list(Path("out/proofs").glob("*old.lean"))) == 1
    Path("out/proofs/0002_mine.lean").write_text("mine")
    Path("out/results.jsonl").unlink()
    prove("new", "False")
    assert [path.name for path in Path("out/proofs").iterdir()] == ["0002_mine.lean"]


# The adapter has 170 kB and the optimizer's state 360 kB.
@pytest.mark.parametrize(("room", "strategy"), [(100_000, "no"), (100_000, "steps"), (250_000, "steps")])
def test_a_full_disk_in_training(run_recipe, finished, room, strategy):
    before, flags = contents(finished, "adapter_*"), ["--max_steps", 1, "--overwrite_output_dir"]
    with disk_with_room_for(room):
        said = outcome_of(run_recipe, "lora", finished, *flags, "--save_strategy", strategy)
    assert "If the disk is full" in said
    assert contents(finished, "adapter_*") == before


def test_a_full_disk_in_merging(finished):
    with disk_with_room_for(100_000):
        said = outcome_of(hier_peft.merge_adapter, finished, "merged")
    assert "Cannot write merged" in said
    assert outcome_of(hier_peft.merge_adapter, finished, "merged") == "done"


@pytest.mark.lean
def test_a_full_disk_in_extraction(command):
    Path("A.lean").write_text(PROOF, encoding="utf-8")
    assert command("extract A.lean --output steps.jsonl")[0] == 0
    before = contents(".", "*.jsonl")
    with disk_with_room_for(100):
        status, said = command("extract A.lean --output steps.jsonl")
    assert (status, "Cannot write" in said) == (2, True)
    assert contents(".", "*.jsonl") == before


@pytest.mark.skipif(not Path("/proc/self").is_dir(), reason="needs a folder in which not even root can write")
def test_a_read_only_folder(run_recipe, finished):
    assert "Cannot write /proc/self/run" in outcome_of(run_recipe, "lora", "/proc/self/run", "--max_steps", 1)
    assert "Cannot write /proc/self/run" in outcome_of(hier_peft.merge_adapter, finished, "/proc/self/run")


@pytest.mark.parametrize("which", ["base", "adapter", "checkpoint", "optimizer"])
def test_a_weights_file_that_is_cut_off(run_recipe, interrupted, tiny_base, which):
    base, checkpoint = Path(shutil.copytree(tiny_base, "base")), interrupted / "checkpoint-2"
    file = {"base": base / "model.safetensors", "optimizer": checkpoint / "optimizer.pt"}.get(
        which, checkpoint / WEIGHTS
    )
    file.write_bytes(file.read_bytes()[:50_000])
    if which == "base":
        assert "cut off" in outcome_of(run_recipe, "lora", "new", "--model_name_or_path", base)
    if which in ("base", "adapter"):
        assert "cut off" in outcome_of(hier_peft.load_prover, base if which == "base" else checkpoint)
    else:
        assert "If a checkpoint is damaged" in outcome_of(run_recipe, "lora", interrupted, "--max_steps", 4)


@pytest.mark.parametrize("readme", [b"---\ntags: [unclosed\n---\nMy notes", b"---\n- a list\n---\n", b"caf\xe9"])
def test_a_readme_that_cannot_be_parsed_costs_neither_itself_nor_the_save(run_recipe, readme):
    from tests.regularizer.setups import make_lora, make_trainer

    for folder in ("own", "recipe"):
        Path(folder).mkdir()
        Path(folder, "README.md").write_bytes(readme)
    trainer = make_trainer("own", make_lora())
    add_hierarchy_loss(trainer)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        outcomes = outcome_of(trainer.save_model), outcome_of(run_recipe, "lora", "recipe", "--max_steps", 1)
    assert (*outcomes, outcome_of(hier_peft.merge_adapter, "recipe", "merged")) == ("done",) * 3
    assert [Path(folder, "README.md").read_bytes() for folder in ("own", "recipe", "merged")] == [readme] * 3
    assert Path("own", WEIGHTS).is_file()
    assert any("front matter cannot be read" in str(warning.message) for warning in said)
