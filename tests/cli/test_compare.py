import json
import math

import pytest

from hier_peft.cli import main
from hier_peft.study.analysis.results import Budget, Comparison, Score, Side
from tests.launching import run_python


def write_run(folder, lengths, attempts=1, samples=4, found_in=None, digest="d", generator=(), **search):
    """`lengths` has each theorem's steps, or 0 where it was not proved."""
    folder.mkdir(parents=True)
    lengths = lengths if isinstance(lengths, dict) else {f"t{index}": length for index, length in enumerate(lengths)}
    rows = [
        {"name": name, "proved": length > 0, "proof": ["simp"] * length, "attempt": attempt}
        for (name, length), attempt in zip(lengths.items(), found_in or [1] * len(lengths), strict=True)
    ]
    (folder / "results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    manifest = {
        "format_version": 1,
        "search": {"attempts": attempts, "samples": samples, **search},
        "theorems": {"count": len(rows), "digest": digest},
        "generator": dict(generator),
        "versions": {},
    }
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.fixture
def compare(tmp_path, capsys):
    def run(*options, status=0):
        with pytest.raises(SystemExit) as ending:
            main(["compare", str(tmp_path / "base"), str(tmp_path / "ours"), *map(str, options)])
        output, errors = capsys.readouterr()
        assert ending.value.code == status, errors
        return errors if status else json.loads(output) if "--json" in options else output

    return run


def test_the_papers_lengths_give_its_ratio(tmp_path, compare):
    write_run(tmp_path / "base", [2] * 6 + [3, 3, 1, 2] + [1] * 30 + [9, 0, 0])
    write_run(tmp_path / "ours", [1] * 6 + [1, 2, 3, 4] + [1] * 30 + [0, 5, 0])
    (budget,) = compare("--json")["budgets"]
    assert (budget["baseline"]["mean_length"], budget["ours"]["mean_length"]) == pytest.approx((2.10, 1.60))
    assert round(budget["ratio_of_means"], 2) == 0.76
    assert budget["mean_of_ratios"] == pytest.approx((6 / 2 + 1 / 3 + 2 / 3 + 3 + 2) / 10)
    assert (budget["diff"], budget["both_proved"], budget["shorter"], budget["longer"]) == (0.25, 40, 8, 2)
    assert budget["length_p_value"] == pytest.approx(2 * (1 + 10 + 45) / 1024)
    assert budget["baseline"]["mean_length_of_all"] == pytest.approx(60 / 41)
    assert (budget["k"], budget["won"], budget["lost"], budget["p_value"]) == (4, ["t41"], ["t40"], 1)
    assert "| 4 | 2.10 | 1.60 | 0.76 | 0.90 | 25.00 | 40 | 8/2 | 0.11 |" in compare("--markdown")
    assert "4 2.10 1.60 0.76 0.90 25.00 40 8/2 0.11" in " ".join(compare().split())


@pytest.mark.parametrize(
    ("won", "lost", "p_value", "words"),
    [
        (5, 0, 2 / 32, "5 more (5 won, 0 lost). That could be chance"),
        (6, 0, 2 / 64, "unlikely to be chance"),
        (1, 9, 22 / 1024, "8 fewer (1 won, 9 lost). That is unlikely"),
        (0, 0, 1, "the same theorems"),
    ],
)
def test_the_paired_test_and_the_interval(tmp_path, compare, won, lost, p_value, words):
    rest = [0] * (172 - won - lost)
    write_run(tmp_path / "base", [1] * 72 + [0] * won + [1] * lost + rest)
    write_run(tmp_path / "ours", [1] * 72 + [1] * won + [0] * lost + rest)
    (budget,) = compare("--json")["budgets"]
    assert budget["p_value"] == pytest.approx(p_value)
    assert words in budget["verdict"]
    assert (budget["ratio_of_means"], budget["mean_of_ratios"], budget["diff"]) == (None, None, 0)
    rate = budget["ours"]["pass_rate"]
    assert rate == (72 + won) / 244
    # Wilson's limits are the rates from which the observed one lies 1.96 standard errors away.
    distances = [(rate - limit) / math.sqrt(limit * (1 - limit) / 244) for limit in budget["ours"]["interval"]]
    assert distances == pytest.approx([1.95996, -1.95996], abs=1e-4)


def test_several_k_from_folders_of_runs_and_from_the_attempts_of_one(tmp_path, compare):
    for k, lengths in {1: [0, 0, 0], 2: [1, 0, 0], 16: [1, 1, 1]}.items():
        write_run(tmp_path / "base" / f"k{k}", lengths, samples=k)
    write_run(tmp_path / "ours", [1, 1, 1], attempts=4, samples=1, found_in=[1, 2, 3])
    comparison = compare("--json")
    table = [(budget["k"], budget["baseline"]["proved"], budget["ours"]["proved"]) for budget in comparison["budgets"]]
    assert table == [(1, 0, 1), (2, 1, 2)]
    assert "Ours has no run at K = 16, so that K is left out." in comparison["notes"]
    assert [budget["k"] for budget in compare("--json", "--k", "2")["budgets"]] == [2]
    assert "The baseline has no run at K = 4" in compare("--k", "1,4", status=2)
    assert "Verdict at K = 2" in compare()


def test_unequal_settings_are_pointed_out(tmp_path, compare):
    write_run(tmp_path / "base", [1], samples=5, expansions=10)
    write_run(tmp_path / "ours", [1], samples=8, expansions=100)
    assert compare("--json")["notes"] == [
        "The budgets differ: K is 5 for the baseline and 8 for ours.",
        "The runs differ in expansions: 10 for the baseline, 100 for ours.",
    ]


@pytest.mark.parametrize(
    ("ours", "message"),
    [({"lengths": {"t0": 1, "u": 1}}, "has 't1'"), ({"lengths": [1, 1], "digest": "e"}, "a statement or a header")],
)
def test_runs_on_different_theorems_are_refused(tmp_path, compare, ours, message):
    write_run(tmp_path / "base", [1, 1])
    write_run(tmp_path / "ours", **ours)
    assert message in compare(status=2)


@pytest.mark.parametrize(
    ("second_row", "message"),
    [
        ("", "has 1 rows for 2 theorems"),
        ('{"name": "t1", "pro', "line 2: not valid JSON"),
        ('{"name": "t0", "proved": false}', "line 2: 't0' has a row already"),
        ('{"name": "t1", "proved": "false"}', "line 2: `proved`"),
        ('{"name": "t1", "proved": true, "proof": "simp"}', "line 2: `proof`"),
        ('{"format_version": 2}', "line 2: format_version is 2"),
    ],
)
def test_damaged_results_are_refused(tmp_path, compare, second_row, message):
    write_run(tmp_path / "base", [1, 1])
    write_run(tmp_path / "ours", [1, 1])
    (tmp_path / "ours/results.jsonl").write_text('{"name": "t0", "proved": false}\n' + second_row)
    assert message in compare(status=2)


def test_bare_results_from_windows_are_read(tmp_path, compare):
    write_run(tmp_path / "base", [2, 0])
    rows = '\ufeff{"name": "t1", "proved": false}\r\n\r\n{"name": "t0", "proved": true, "proof": ["rfl"]}\r\n'
    (tmp_path / "ours").write_bytes(rows.encode())
    assert compare("--json")["budgets"][0]["ratio_of_means"] == 0.5


def test_names_stay_text(tmp_path, compare):
    name = "[bold]a|b\x1b[2J<script>:smile:"
    write_run(tmp_path / "base", {name: 0})
    write_run(tmp_path / "ours", {name: 1})
    assert r"[bold]a|b\x1b[2J<script>:smile:" in compare()
    assert "\n\n    " + r"[bold]a|b\x1b[2J<script>:smile:" in compare("--markdown")


def test_it_opens_with_what_was_compared_and_lists_the_proofs_that_differ(tmp_path, compare):
    training = {"trained_with": {"weight": "auto", "num_layers": 4, "schedule": "linear"}, "lm_loss": 1.25}
    model = {"kind": "model", "location": "runs/a_b", "training": training | {"flow_loss": 0.002}}
    write_run(tmp_path / "base", {"lost": 1, "won": 0}, generator={"kind": "tactics", "tactics": ["simp", "rfl"]})
    write_run(tmp_path / "ours", {"lost": 0, "won": 2}, generator=model)
    said = compare()
    assert said.splitlines()[:4] == [
        "Baseline: base. Tactics: a fixed list of 2 tactics.",
        "Ours: ours. Tactics: runs/a_b (λ = auto, L = 4, linear α). "
        "Held out in training: LM loss 1.25, flow loss 0.002.",
        "Theorems: 2.",
        "Verdict at K = 4: Both prove as many theorems (1 won, 1 lost). Which ones could well be chance.",
    ]
    assert "Won at K = 4:\n  won\n    simp\n    simp\n\nLost at K = 4:\n  lost\n    simp\n" in said
    assert r"runs/a\_b" in compare("--markdown")


def test_two_runs_that_prove_nothing(tmp_path, compare):
    write_run(tmp_path / "base", [0, 0])
    write_run(tmp_path / "ours", [0, 0])
    assert ("Neither proves any theorem." in compare(), "Ratio" in compare()) == (True, False)


def test_the_report_gets_what_json_prints(tmp_path, compare, monkeypatch):
    calls = []
    monkeypatch.setattr("hier_peft.study.analysis.report.draw_comparison", lambda *call: calls.append(call))
    write_run(tmp_path / "base", [2, 0])
    write_run(tmp_path / "ours", [1, 1])
    printed = compare("--json", "--plots", tmp_path, "--plot-format", "svg")
    ((drawn, drawings),) = calls
    assert (drawn, drawings.report, drawings.plots, drawings.plot_format) == (printed, None, tmp_path, "svg")
    (budget,) = printed["budgets"]
    for kind, value in ((Comparison, printed), (Side, printed["ours"]), (Budget, budget), (Score, budget["ours"])):
        assert value.keys() == kind.__annotations__.keys()


def test_neither_command_imports_torch():
    names = ("cli.prove", "cli.compare", "study.analysis.comparison", "proving.runs.one_theorem")
    modules = ", ".join(f"hier_peft.{name}" for name in names)
    run_python("-c", f"import sys, {modules}; assert not {{'torch', 'datasets'}} & set(sys.modules)", fresh=True)
