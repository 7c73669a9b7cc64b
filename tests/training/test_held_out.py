"""Nothing that is meant for evaluation is trained on, and nothing that was trained on is scored."""

import json
import random
import shutil
from pathlib import Path

import pytest
from datasets import Dataset

import hier_peft
from hier_peft import HierarchyWarning, HierPeftError
from hier_peft.cli import main
from hier_peft.data import prepare_dataset, read_examples, split_by_theorem
from hier_peft.lean import Statement
from hier_peft.proving.tactics.local import LocalGenerator
from hier_peft.study.settings import Study
from hier_peft.study.splits import write_steps
from hier_peft.training.run import Run
from tests.conftest import DEMO_STEPS
from tests.data.samples import write_rows
from tests.proving.tactics.serving import completions, serving
from tests.regularizer.setups import TOKENIZER, make_lora, make_trainer
from tests.tiny import make_steps

STEPS = make_steps(40)
NAMES = {step["theorem"] for step in STEPS}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def plan(tiny_base):
    def plan(train_data, **settings):
        usual = {"model": str(tiny_base), "output": "run", "use_cpu": True, "eval_fraction": 0}
        return Run("lora", usual | {"train_data": train_data} | settings)

    return plan


def file(name, rows):
    return str(write_rows(Path(name), rows))


def theorems(dataset):
    return set(dataset["theorem"])


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("found.jsonl", {"held_out": True}),
        ("table.jsonl", {"Held Out": "TRUE"}),
        ("old.held_out.jsonl", {}),
        ("miniF2F_proofs.jsonl", {}),
        ("traced.jsonl", {"file_path": "MiniF2F/Valid.lean"}),
        ("rows.jsonl", {"split": "test"}),
    ],
)
def test_a_theorem_that_one_source_holds_out_is_left_out_of_all(plan, name, more):
    held_out, steps = file(name, [STEPS[0] | more]), file("steps.jsonl", STEPS)
    run = plan([steps, held_out])
    assert theorems(run.corpus.train) == NAMES - {"t0"}
    assert any("Left out of training: 3 examples" in line for line in run.plan())
    assert len(plan([steps, held_out], train_on_held_out=True).corpus.train) == 41
    with pytest.raises(HierPeftError, match=r"Nothing is left.*--train_on_held_out"):
        plan(held_out)


def test_the_theorems_beside_the_steps_stay_out_of_other_data(plan):
    file("mine.theorems.jsonl", [{"format_version": 2, "name": "t19", "statement": "", "header": ""}])
    assert theorems(plan([file("mine.jsonl", STEPS[:4]), file("all.jsonl", STEPS)]).corpus.train) == NAMES - {"t19"}


@pytest.mark.parametrize(("name", "left"), [("t0", 38), (None, 39)])
def test_the_evaluation_data_is_not_trained_on(plan, name, left):
    evaluation = file("evaluation.jsonl", [STEPS[0] | {"theorem": name}])
    assert len(plan(file("steps.jsonl", STEPS), eval_data=evaluation).corpus.train) == left


def test_a_study_keeps_the_mark(plan, tmp_path):
    steps = file("steps.jsonl", [step | {"held_out": step["theorem"] < "t2"} for step in STEPS])
    write_steps(Study(data=[steps], arms={"plain": {}}, seeds=[1], held_out=0.2), tmp_path / "study")
    written = {step.theorem for step in read_examples("study/train.jsonl")}
    assert theorems(plan("study/train.jsonl").corpus.train) == {name for name in written if name >= "t2"} != written


def test_split_by_theorem_never_trains_on_a_marked_row():
    dataset = prepare_dataset([STEPS[0] | {"held_out": True}, *STEPS[1:]], TOKENIZER).dataset
    assert theorems(split_by_theorem(dataset, 0)[0]) == NAMES - {"t0"}


def nameless(examples):
    rows = [{"state": example.text, "tactic": example.target} for example in examples]
    dataset = prepare_dataset(rows, TOKENIZER, max_length=10**5).dataset
    return dataset.add_column("proof", [example.theorem for example in examples])


@pytest.mark.parametrize("source", ["demo", "mathlib"])
def test_no_nameless_proof_lies_on_both_sides(request, source):
    path = DEMO_STEPS if source == "demo" else request.getfixturevalue("shared_data") / "mathlib/leandojo.json"
    examples = [example for example in read_examples(path) if not example.is_held_out]
    dataset = nameless(examples)
    for fraction in (0.05, 0.1, 0.2, 0.4):
        train, held_out = split_by_theorem(dataset, fraction)
        assert not set(train["proof"]) & set(held_out["proof"])
        assert len(held_out) == len(dataset) - len(train) == pytest.approx(fraction * len(dataset), rel=0.6)
    random.Random(0).shuffle(examples)
    with pytest.warns(HierarchyWarning, match="none of them is held out"):
        assert len(split_by_theorem(nameless(examples), 0.1)[1]) == 0


def test_a_released_run_resumes_on_the_data_that_it_began_with(run_recipe):
    steps = file("steps.jsonl", [step | {"held_out": step["theorem"] == "t0"} for step in STEPS])
    flags = ["--train_data", steps, "--eval_fraction", 0, "--resume_from_checkpoint", "true"]
    run_recipe("lora", "run", *flags[:4], "--max_steps", 1, "--train_on_held_out")
    record = json.loads(Path("run/_run.json").read_text())
    del record["identity"]["data rules"]
    Path("run/_run.json").write_text(json.dumps(record))
    for steps_in_all in (2, 3):
        run_recipe("lora", "run", *flags, "--max_steps", steps_in_all)
    assert "t0" in LocalGenerator.load("run").seen_theorems


@pytest.fixture(scope="module")
def rounds(tmp_path_factory, run_recipe):
    """A first round on t0 to t4, a second on t5 to t9, and the second merged."""
    folder = tmp_path_factory.mktemp("rounds")
    flags = ["--max_steps", 1, "--eval_fraction", 0, "--train_data"]
    run_recipe("lora", folder / "first", *flags, file(folder / "a.jsonl", STEPS[:10]))
    run_recipe("lora", folder / "second", *flags, file(folder / "b.jsonl", STEPS[10:20]), "--model", folder / "first")
    hier_peft.merge_adapter(folder / "second", folder / "merged")
    return folder


def seen(folder):
    record = LocalGenerator.load(folder, "llmstep").seen_theorems
    return {int(name[1:]) for name in NAMES if name in record}


def test_the_record_survives_a_second_round_a_merge_and_a_trainer_of_ones_own(rounds):
    assert (seen(rounds / "first"), seen(rounds / "second"), seen(rounds / "merged")) == (
        set(range(5)),
        *[set(range(10))] * 2,
    )
    assert "t0" not in (rounds / "merged/seen_theorems.json").read_text()
    rows = prepare_dataset(STEPS[-2:], TOKENIZER).dataset
    trainer = make_trainer("own", hier_peft.load_prover(rounds / "second", trainable=True).model, rows.to_list())
    hier_peft.add_hierarchy_loss(trainer)
    trainer.train()
    trainer.save_model()
    assert seen("own") == {*range(10), 19}


def test_a_second_round_is_not_evaluated_on_what_the_first_saw(rounds, plan):
    steps, unseen = file("steps.jsonl", STEPS), {f"t{number}" for number in range(10, 20)}
    held_out = theorems(plan(steps, model=str(rounds / "second"), eval_fraction=0.3).corpus.eval)
    assert (len(held_out), held_out <= unseen) == (6, True)
    given = plan(file("new.jsonl", STEPS[-2:]), model=str(rounds / "second"), eval_data=file("e.jsonl", STEPS[:30]))
    assert theorems(given.corpus.eval) == {f"t{number}" for number in range(10, 15)}


def test_a_card_says_if_its_evaluation_was_trained_on():
    rows = Dataset.from_list(prepare_dataset(STEPS[:8], TOKENIZER).dataset.to_list())
    trainer = make_trainer("own", make_lora(), trainer_options={"train_dataset": rows, "eval_dataset": rows})
    hier_peft.add_hierarchy_loss(trainer)
    with pytest.warns(HierarchyWarning, match="flatter"):
        trainer.train()
    trainer.evaluate()
    trainer.save_model()
    assert "on theorems that were also trained on" in Path("own/README.md").read_text()


@pytest.mark.lean
def test_prove_and_compare_score_no_theorem_that_the_model_has_seen(rounds, capsys):
    # One is known by its row's name, and one only by the name that it declares.
    names = {"t0": "other", "row": "t7", "t15": "t15"}
    statements = [Statement(name, f"theorem {declared} : True") for name, declared in names.items()]
    options = {"k": 1, "workers": 1, "expansions": 1}
    with serving(lambda _: completions("trivial")) as (url, _):
        served = hier_peft.prove_all(
            statements, "served", server=url, model="m", tokenizer=rounds / "merged", **options
        )
    (summary,) = served.summaries
    assert (summary["theorems"], summary["proved"], summary["seen"]) == (1, 1, ["t0", "row"])
    fixed = hier_peft.prove_all(statements, "fixed", tactics=["fail"], workers=1)
    comparison = hier_peft.compare(fixed, served)
    assert (comparison["theorems"], comparison["budgets"][0]["won"]) == (1, ["t15"])

    rows = file("rows.jsonl", [{"name": "t0", "formal_statement": "theorem t0 : True"}])
    flags = ["--k=1", "--expansions=1", "--max-new-tokens=2", "--workers=1"]
    with pytest.raises(SystemExit) as ending:
        main(["prove", "--theorems", rows, "--model", str(rounds / "second"), "--output", "local", *flags])
    said = capsys.readouterr().out
    assert (ending.value.code, "no pass rate" in said, "%" in said) == (0, True, False)


@pytest.mark.lean
def test_extract_marks_what_it_holds_out_and_leaves_nothing_stale():
    Path("A.lean").write_text("".join(f"theorem t{n} : True := by\n  trivial\n" for n in range(8)))
    hier_peft.extract("A.lean", "steps.jsonl", held_out=0.5)
    renamed = shutil.copy("steps.held_out.jsonl", "renamed.jsonl")
    assert {step.is_held_out for step in read_examples(renamed)} == {True}
    assert hier_peft.extract("A.lean", "steps.jsonl").theorems == 8
    assert [path.name for path in Path().glob("steps.*")] == ["steps.jsonl"]

    Path("steps.theorems.jsonl").write_text("my own notes\n")
    rows = [{"full_proof": f"theorem {split} : True := by\n  trivial", "split": split} for split in ("train", "test")]
    hier_peft.extract(file("rows.jsonl", rows), "steps.jsonl")
    assert {step.theorem: step.is_held_out for step in read_examples("steps.jsonl")} == {"train": False, "test": True}
    assert Path("steps.theorems.jsonl").read_text() == "my own notes\n"
