"""With no weight and no tagger named the loss acts, and no setting that is named is dropped."""

import json
from pathlib import Path

import pytest

import hier_peft
from hier_peft import HierarchyConfig, HierPeftError, add_hierarchy_loss, get_tagger
from hier_peft.cli import main
from hier_peft.data import prepare_dataset
from hier_peft.study.plan import Plan
from hier_peft.study.settings import read_study
from hier_peft.training.arguments import RecipeArguments, parse_settings
from hier_peft.training.yaml_files import read_yaml
from tests.data.samples import write_rows
from tests.regularizer.setups import TOKENIZER, make_lora, make_trainer
from tests.tiny import make_steps

STATES = {
    "lean": "/- ====================\n-/\nn : Nat\nα : Type\n⊢ n = n",
    "coq": "1 goal\n\n  n : nat\n  A : Set\n  ============================\n  n = n",
    "isabelle": "proof (prove)\nusing this:\n  Γ ⊢ e\n\ngoal (1 subgoal):\n 1. n = n",
}
COQ_STEPS = [{"theorem": f"c{number}", "state": STATES["coq"], "tactic": "auto."} for number in range(8)]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(folder):
    return HierarchyConfig.from_pretrained(folder)


def test_only_the_papers_recipe_has_the_papers_weight():
    weights = {
        name: parse_settings(name, []).build(RecipeArguments).hierarchy_weight for name in ("lora", "pythia_full")
    }
    assert (HierarchyConfig().weight, weights) == ("auto", {"lora": "auto", "pythia_full": "0.1"})


@pytest.mark.parametrize(("settings", "expected"), [({}, 0.1), ({"num_layers": 4}, 0.1), ({"weight": "auto"}, "auto")])
def test_a_trainer_resumes_with_the_weight_that_it_began_with(settings, expected):
    for steps, config in ((1, HierarchyConfig(weight=0.1, tagger="lean")), (2, HierarchyConfig(**settings))):
        trainer = make_trainer("run", make_lora(), max_steps=steps, save_strategy="steps")
        add_hierarchy_loss(trainer, config)
        trainer.train(resume_from_checkpoint=steps > 1)
    assert saved("run/checkpoint-2").weight == expected


def test_a_recipe_and_a_study_go_on_with_the_weight_that_they_began_with(run_recipe, steps_file):
    folder = Path("study/arm/seed-1")
    run_recipe("lora", folder, "--max_steps", 1, "--hierarchy_weight", 0.1, "--hierarchy_tagger", "lean")
    run_recipe("lora", folder, "--max_steps", 2, "--resume_from_checkpoint", "true")
    assert saved(folder).weight == 0.1
    Path("study.yaml").write_text(json.dumps({"data": [str(steps_file)], "seeds": [1, 2], "arms": {"arm": {}}}))
    Plan(read_study(Path("study.yaml")), Path("study"), "validation").trainings["arm", 2].start()
    assert read_yaml(Path("study/arm/seed-2/_settings.yaml"))["hierarchy_weight"] == 0.1


@pytest.mark.parametrize("prover", STATES)
def test_the_text_chooses_the_tagger(prover, capsys):
    text = f"[GOAL]{STATES[prover]}[PROOFSTEP]go"
    assert get_tagger().tag(text) == get_tagger(prover).tag(text)
    assert hier_peft.inspect_data([{"state": STATES[prover], "tactic": "go"}], TOKENIZER)["tagger"] == prover
    with pytest.raises(SystemExit):
        main(["tag", "--json", text])
    assert json.loads(capsys.readouterr().out)["tagger"] == prover


def test_every_public_state_gets_its_provers_tagger(shared_data):
    from hier_peft.data import read_examples
    from hier_peft.taggers.guess import prover_of

    for path, prover in (("mathlib/leandojo.json", "lean"), ("isabelle/states.jsonl", "isabelle")):
        steps = read_examples(shared_data / path)
        assert {prover_of(f"[GOAL]{step.text}[PROOFSTEP]{step.target}") for step in steps} - {None} == {prover}


@pytest.mark.parametrize(("more", "name"), [([], "coq"), (make_steps(8, limited=lambda _: True), "auto")])
def test_a_trainer_on_coq_needs_no_tagger(more, name):
    trainer = make_trainer("run", make_lora(), prepare_dataset(COQ_STEPS + more, TOKENIZER).dataset.to_list())
    add_hierarchy_loss(trainer)
    assert trainer.train().metrics["train_limited_example_share"] == 1
    trainer.save_model()
    assert saved("run").tagger == name


def test_a_recipes_default_tagger_gives_way_to_coq(run_recipe):
    flags = ["--train_data", write_rows(Path("coq.jsonl"), COQ_STEPS), "--max_steps", 1]
    run_recipe("pythia_full", "run", *flags)
    assert saved("run").tagger == "coq"


def test_a_list_flag_that_is_repeated_adds_up():
    flags = "--train_data a --train-data b c --eval_data=d --eval_data e --preset proofnet-test --preset uniform "
    flags += "--lora_target_modules q --lora_target_modules k"
    values = parse_settings("lora", flags.split()).values
    assert (values["train_data"], values["eval_data"]) == (["a", "b", "c"], ["d", "e"])
    assert (values["hierarchy_weight"], values["hierarchy_schedule"]) == ("0.2", "uniform")
    assert values["lora_target_modules"] == ["q", "k"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max_steps: 1\nseed: 1\nmax_steps: 2", "max_steps stands twice, on lines 1 and 3"),
        ("columns: {state: a, state: b}", "state stands twice"),
        ("max_steps: 1\nmax-steps: 2", "the same setting"),
        ("model: a\nmodel_name_or_path: b", "the same setting"),
    ],
)
def test_a_setting_that_stands_twice_in_a_file_is_an_error(text, cause):
    Path("run.yaml").write_text(text)
    with pytest.raises(HierPeftError, match=f"run.yaml.*{cause}"):
        parse_settings("lora", ["run.yaml"])


def test_a_study_has_no_arm_twice_and_a_role_no_second_column():
    Path("study.yaml").write_text("data: [a]\nseeds: [1]\narms:\n  plain: {}\n  plain: {hierarchy_weight: 1}")
    with pytest.raises(HierPeftError, match="plain stands twice"):
        read_study(Path("study.yaml"))
    with pytest.raises(HierPeftError, match="two columns"):
        hier_peft.inspect_data(COQ_STEPS, TOKENIZER, columns=["state=state", "state=theorem"])


def test_a_second_source_does_not_take_the_place_of_the_first(capsys):
    with pytest.raises(SystemExit):
        main(["prove", "--theorems", "a", "--theorems=b", "--tactics", "c", "--output", "run"])
    assert "--theorems takes one source" in capsys.readouterr().err
