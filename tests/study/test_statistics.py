import pytest
from scipy.stats import ttest_rel

from hier_peft.study.statistics import paired_difference, pooled_test, spread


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
    assert pooled_test(seeds) == {"won": 2, "lost": 1, "p_value": 1.0}
    assert pooled_test([{"won": list("abcde"), "lost": []}] * 3)["p_value"] == pytest.approx(2 / 2**5)
