import pytest
from scipy.stats import binomtest

from hier_peft.proving.runs.metrics import pass_interval, sign_test

COUNTS = [(part, whole) for whole in (1, 2, 3, 10, 25) for part in range(whole + 1)]
COUNTS += [(0, 244), (71, 244), (244, 244), (4_900, 10_000), (1, 10_000)]


def test_the_interval_is_scipys():
    for proved, theorems in COUNTS:
        expected = binomtest(proved, theorems).proportion_ci(method="wilson")
        assert pass_interval(proved, theorems) == pytest.approx(expected, rel=1e-12, abs=0)


def test_the_sign_test_is_scipys():
    for better, pairs in COUNTS:
        assert sign_test(better, pairs - better) == pytest.approx(binomtest(better, pairs).pvalue, rel=1e-10, abs=0)
    assert sign_test(0, 0) == 1
