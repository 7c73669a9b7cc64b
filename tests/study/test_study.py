import json
import re
from pathlib import Path

import pytest
import yaml

from hier_peft import HierPeftError
from hier_peft.cli import main
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.study.settings import read_study
from hier_peft.study.statistics import StudyReport
from tests.launching import preloaded

STUDIES = Path(__file__).parents[2] / "studies"
SMALLEST = {"data": ["steps.jsonl"], "seeds": [1], "arms": {"baseline": {"hierarchy_weight": 0}}}


def hier_peft(*argv):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, argv)))
    return stop.value.code


def theorems_in(path, key="theorem"):
    return {json.loads(line)[key] for line in path.read_text().splitlines()}


@pytest.mark.lean
def test_from_steps_to_report_with_real_lean(tmp_path, monkeypatch, tiny_base, steps_file, capsys):
    monkeypatch.chdir(tmp_path)
    for name, value in preloaded().items():
        monkeypatch.setenv(name, value)
    # These names are in the training data too. `omega` proves all but the last.
    goals = [f"n + {number} > n" for number in range(1, 5)] + ["[n].reverse = [n]"]
    Path("A.lean").write_text("".join(f"theorem t{i} (n : Nat) : {g} := by simp\n" for i, g in enumerate(goals)))
    assert hier_peft("extract", "A.lean", "--output", "a.jsonl", "--held-out", 1, "--workers", 1) == 0
    settings = {
        "data": [str(steps_file)],
        "held_out": 0.2,
        "seeds": [7],
        "train": {"model_name_or_path": str(tiny_base), "max_steps": 6, "learning_rate": 1e-2, "use_cpu": True},
        "arms": {"baseline": {"hierarchy_weight": 0}, "strong": {"hierarchy_weight": 100}},
        "search": {
            "theorems": "a.theorems.jsonl",
            "arms": ["baseline", "strong"],
            "fixed_tactics": ["omega"],
            "lookup": True,
            "together": True,
            "options": {"k": 1, "expansions": 1, "max_new_tokens": 3, "workers": 1, "tactic_timeout": 120},
        },
    }
    Path("study.yaml").write_text(yaml.safe_dump(settings))
    command = ("study", "study.yaml", "--output", "my study", "--split", "test")
    output = Path("my study")

    assert hier_peft(*command, "--arm", "baseline", "--stage", "train") == 0
    assert "7 of 9 parts are left" in capsys.readouterr().err
    assert hier_peft(*command, "--json") == 0
    printed = capsys.readouterr()
    assert "Training strong" in printed.err
    assert "Training baseline" not in printed.err

    train, validation, test = (
        theorems_in(output / f"_data/{split}.jsonl") for split in ("train", "validation", "test")
    )
    assert len(train) + len(validation) + len(test) == len(train | validation | test) == 40
    assert not train & theorems_in(Path("a.theorems.jsonl"), "name")
    searched = theorems_in(output / "strong/seed-7/_test-proofs/results.jsonl", "name")
    assert searched == theorems_in(output / "baseline/seed-7/_test-proofs/results.jsonl", "name")
    assert len(list(output.glob("*/seed-7/_test-proofs/_log.txt"))) == 1
    assert searched == test & {f"t{index}" for index in range(5)}

    report = json.loads(printed.out)
    assert report.keys() == StudyReport.__annotations__.keys() - {"parts"}
    assert report["differences"]["strong"]["limited_constrained"]["mean"] < 0
    assert report["search"]["fixed_list"]["proved"] == len(searched - {"t4"}) > 0
    assert f"| Fixed list | {len(searched - {'t4'})} (0) |" in (output / "report-test.md").read_text()
    assert "| strong | Each has one goal |" in (output / "report-test.md").read_text()
    # An earlier `simp` would prove any of them, but all are held out.
    assert (report["search"]["lookup"]["theorems"], report["search"]["lookup"]["proved"]) == (len(searched - {"t4"}), 0)
    assert "| Lookup | 0 (0) |" in (output / "report-test.md").read_text()

    # Further searches take the same models.
    further = {"search": {"fixed_tactics": None, "lookup": None}, "searches": {"wide": {"options": {"k": 2}}}}
    Path("changes.yaml").write_text(yaml.safe_dump(further))
    assert hier_peft(*command, "--changes", "changes.yaml") == 0
    printed = capsys.readouterr()
    assert "Training" not in printed.err
    assert re.search(r"\| wide \| strong \| \d", printed.out)
    assert json.loads((output / "strong/seed-7/_test-proofs-wide/manifest.json").read_text())["k"] == 2

    settings["train"]["max_steps"] = 7
    Path("study.yaml").write_text(yaml.safe_dump(settings))
    assert hier_peft(*command) == 2
    assert "max_steps was 6 and is now 7" in capsys.readouterr().err


def test_the_papers_study_has_its_settings_for_each_test_set():
    study = read_study(STUDIES / "paper.yaml")
    published = {
        ("minif2f", "test"): (0.1, 4),
        ("minif2f", "validation"): (0.1, 16),
        ("proofnet", "test"): (0.2, 16),
        ("proofnet", "validation"): (0.2, 4),
    }
    budgets = set()
    for search in study.searches.values():
        baseline, *others = (study.recipe_options(arm).hierarchy_config() for arm in search.arms)
        assert baseline.weight == 0
        assert {(one.weight, one.num_layers) for one in others} == {published[search.theorems, search.split]}
        options = {name: value for name, value in search.options.items() if name != "project"}
        settings = SearchSettings.create(**options)
        assert (settings.expansions, settings.time_limit) == (100, 600)
        budgets.add((search.theorems, search.split, settings.attempts, settings.samples, len(others)))
    assert budgets == {(*test_set, *budget) for test_set in published for budget in ((1, 64, 2), (64, 1, 1))}

    trial = read_study(STUDIES / "paper.yaml", STUDIES / "paper-trial.yaml")
    assert trial.searches["proofnet-test-sampling"].options.keys() == {"k", "expansions", "time_limit"} | {
        "strategy",
        "max_new_tokens",
    }
    assert trial.recipe_options("proofnet-test").hierarchy_config().num_layers == 4


def test_the_cpu_study_has_its_five_arms():
    study = read_study(STUDIES / "cpu.yaml")
    configs = [study.recipe_options(arm).hierarchy_config() for arm in study.arms]
    assert [(config.weight, config.schedule, config.tagger) for config in configs] == [
        (0, "linear", "lean"),
        (0.1, "linear", "lean"),
        ("auto", "linear", "lean"),
        ("auto", "uniform", "lean"),
        ("auto", "linear", "lean-shuffled"),
    ]


def test_the_test_of_structure_is_the_cpu_study_with_one_epoch():
    study, further = (read_study(STUDIES / "cpu.yaml", changes) for changes in (None, STUDIES / "cpu-structure.yaml"))
    assert {arm: further.train_settings(arm) for arm in further.arms} == {
        arm: study.train_settings(arm) | {"num_train_epochs": 1} for arm in ("baseline", "auto")
    }
    assert further.searches[""].options == study.searches[""].options | {"workers": 4}


def test_the_cpu_study_keeps_the_settings_that_it_was_tuned_with():
    study, tuning = (read_study(STUDIES / f"{name}.yaml") for name in ("cpu", "cpu-tuning"))
    for arm in ("baseline", "auto", "auto-all-layers"):
        assert study.train_settings(arm) == tuning.train_settings(arm)
    assert (study.data, study.held_out, study.searches[""].options) == (
        tuning.data,
        tuning.held_out,
        tuning.searches[""].options,
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": [1]}, "seed: Extra inputs are not permitted"),
        ({"seeds": [1, 1]}, "seeds: .*must be different"),
        ({"seeds": 3}, "seeds: Input should be a valid list"),
        ({"data": []}, "data: List should have at least 1"),
        ({"arms": {"../up": {}}}, "cannot name an arm"),
        ({"arms": {"a": {"hierarchy_wieght": 1}}}, "arm a.*did you mean --hierarchy_weight"),
        ({"arms": {"a": {"hierarchy_tagger": "leen"}}}, "no tagger named 'leen'"),
        ({"baselines": {"baseline": "other"}}, "baselines: 'baseline' and 'other' must be arms"),
        (
            {
                "arms": {"a": {}, "b": {}, "c": {}},
                "baselines": {"c": "b"},
                "search": {"theorems": "t.jsonl", "arms": ["a", "c"]},
            },
            "must include b, which is the baseline of c",
        ),
        ({"train": {"seed": 1}}, "sets seed itself"),
        ({"search": {"theorems": "t.jsonl", "arms": ["other"]}}, "arms must be out of"),
    ],
)
def test_bad_settings_are_refused_before_any_work(tmp_path, change, message):
    path = tmp_path / "study.yaml"
    path.write_text(yaml.safe_dump(SMALLEST | change))
    with pytest.raises(HierPeftError, match=rf"study\.yaml: .*{message}"):
        read_study(path)
