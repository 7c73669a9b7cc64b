from collections import Counter

import numpy as np
import pytest
from scipy.stats import multinomial, ttest_rel

from hier_peft.common.files import write_record
from hier_peft.data import read_examples
from hier_peft.proving.runs.metrics import difference_interval
from hier_peft.proving.search.result import Result
from hier_peft.study.analysis.runs import StoredRun
from hier_peft.study.plan import Plan
from hier_peft.study.report import as_markdown
from hier_peft.study.settings import Study
from hier_peft.study.splits import steps_file, write_steps
from hier_peft.study.statistics import by_states, paired_difference, pooled, spread, summarize
from tests.conftest import DEMO_STEPS


def test_a_difference_is_paired_by_seed():
    baseline, ours = [3.0, 2.0, 2.5], [3.1, 2.12, 2.59]
    difference, reference = paired_difference(baseline, ours), ttest_rel(ours, baseline)
    assert difference["p_value"] == pytest.approx(reference.pvalue)
    assert difference["interval"] == pytest.approx(list(reference.confidence_interval()))
    assert difference["p_value"] < 0.01 < paired_difference(baseline, ours[::-1])["p_value"]


def test_nothing_is_claimed_from_one_seed_or_from_differences_that_do_not_vary():
    assert spread([2.0])["sd"] is None
    for baseline, ours in (([1.0], [2.0]), ([0.1, 0.2], [0.2, 0.3])):
        assert paired_difference(baseline, ours)["p_value"] is None


def test_a_theorem_counts_once_however_many_seeds_win_it():
    seeds = [{"won": ["a", "b"], "lost": ["c"]}, {"won": ["a", "c"], "lost": []}, {"won": ["a"], "lost": ["d"]}]
    assert [pooled(seeds, 50)[key] for key in ("won", "lost", "p_value")] == [2, 1, 1.0]
    assert pooled([{"won": list("abcde"), "lost": []}] * 3, 50)["p_value"] == pytest.approx(2 / 2**5)


@pytest.mark.parametrize(
    ("theorems", "won", "lost", "least"), [(400, 0.04, 0.03, 0.945), (100, 0.2, 0.05, 0.945), (244, 0.03, 0, 0.925)]
)
def test_the_interval_for_a_difference_covers_the_truth_as_often_as_it_says(theorems, won, lost, least):
    outcomes = [(wins, losses, theorems - wins - losses) for wins in range(50) for losses in range(40)]
    intervals = [difference_interval([1] * wins + [-1] * losses, theorems) for wins, losses, _ in outcomes]
    covers = [low <= won - lost <= high for low, high in intervals]
    assert least < np.dot(multinomial.pmf(outcomes, theorems, [won, lost, 1 - won - lost]), covers) < 0.97


def test_provers_that_never_differ_still_get_an_interval():
    low, high = difference_interval([], 400)
    assert low < 0 < high


def test_seeds_that_agree_do_not_narrow_the_interval():
    one = {"won": ["a", "b", "c"], "lost": ["d"]}
    assert pooled([one] * 3, 50) == pooled([one], 50)
    assert pooled([one, {"won": [], "lost": ["a"]}], 50)["difference"] == pytest.approx(0.01)


def test_theorems_are_grouped_by_the_states_that_either_side_met(tmp_path):
    def run(**theorems):
        results = {
            name: Result(name, proved, ["done"] * proved, expansions=1, most_goals=goals, met_limited_pair=is_limited)
            for name, (proved, goals, is_limited) in theorems.items()
        }
        return StoredRun(tmp_path, results, None)

    plain = run(easy=(True, 1, False), typed=(False, 1, True), split=(True, 1, False))
    ours = run(easy=(True, 1, False), typed=(True, 1, True), split=(False, 2, True))
    groups = by_states([plain, plain], [ours, plain])
    found = {
        name: [group[key] for key in ("theorems", "baseline", "ours", "won", "lost")] for name, group in groups.items()
    }
    assert found == {
        "no_limited_pair": [1, 1, 1, 0, 0],
        "limited_pair": [2, 0.5, 0.5, 1, 1],
        "one_goal": [2, 0.5, 0.75, 1, 0],
        "several_goals": [1, 1, 0.5, 0, 1],
    }
    assert by_states([plain], [run(easy=(True, 0, False), typed=(True, 0, False), split=(True, 0, False))]) == {}


def test_the_split_steps_keep_their_statement_and_proof_so_far(tmp_path):
    study = Study(data=[str(DEMO_STEPS)], arms={"baseline": {}}, seeds=[1], held_out=0.2)
    write_steps(study, tmp_path)
    dealt = [step for split in ("train", "validation", "test") for step in read_examples(steps_file(tmp_path, split))]
    original = list(read_examples(DEMO_STEPS))
    assert Counter((step, step.context) for step in dealt) == Counter((step, step.context) for step in original)
    assert any(step.context.proof_so_far for step in dealt)


def test_an_arm_with_another_prompt_is_compared_with_its_own_baseline(tmp_path):
    losses = {"plain": 1.0, "auto": 1.25, "long-plain": 3.0, "long-auto": 3.5}
    arms = {arm: {} for arm in losses}
    study = Study(data=[str(DEMO_STEPS)], arms=arms, seeds=[1], held_out=0.2, baselines={"long-auto": "long-plain"})
    plan = Plan(study, tmp_path, "validation")
    write_steps(study, plan.data.folder)
    for (arm, _), part in plan.evaluations.items():
        steps = 40 if "long" in arm else 50
        write_record(part.folder / "metrics.json", {"steps": steps, "limited_steps": 9, "lm_loss": losses[arm]})
    summary = summarize(plan)
    differences = {arm: own["lm_loss"]["mean"] for arm, own in summary["differences"].items()}
    assert differences == {"auto": 0.25, "long-auto": 0.5}
    assert "long-auto is compared with long-plain. long-plain was measured on 40 steps" in as_markdown(summary)
