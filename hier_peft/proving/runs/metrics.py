"""The paper's measures, and the statistics that it leaves out. A side maps each theorem it proved to its length.

The formulas are written out because SciPy would nearly double the slim install. The tests compare them with SciPy's.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from statistics import NormalDist, fmean
from typing import Any

from hier_peft.proving.runs.results import Tally
from hier_peft.proving.search.result import Result

CONFIDENCE = 0.95
SIGNIFICANCE = 0.05
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)

Lengths = Mapping[str, int]


def pass_interval(proved: int, theorems: int) -> list[float]:
    """Wilson's interval, which stays honest at the low rates that provers have."""
    size = theorems + _Z**2
    centre = (proved + _Z**2 / 2) / size
    margin = _Z * math.sqrt(proved * (theorems - proved) / theorems + _Z**2 / 4) / size
    # Rounding would leave the ends a hair away from 0 and 1.
    return [0.0 if proved == 0 else centre - margin, 1.0 if proved == theorems else centre + margin]


def tally(results: Collection[Result]) -> Tally:
    proved = sum(result.proved for result in results)
    return {
        "theorems": len(results),
        "proved": proved,
        "pass_rate": proved / len(results) if results else None,
        "interval": pass_interval(proved, len(results)) if results else None,
        "proved_in_several_steps": sum(len(result.proof) > 1 for result in results),
    }


def difference_interval(differences: Collection[float], theorems: int) -> list[float]:
    """For the mean of ours − baseline over all theorems. `differences` are those that are not 0, each from −1 to 1.

    This is Agresti and Min's interval for paired proportions. It adds half a theorem to each of the four outcomes, so
    that provers which never differ do not get an interval of no width.
    """
    size = theorems + 2
    mean = sum(differences) / size
    variance = (sum(difference**2 for difference in differences) + 1) / size - mean**2
    margin = _Z * math.sqrt(variance / size)
    return [max(mean - margin, -1.0), min(mean + margin, 1.0)]


def in_points(difference: float, interval: Sequence[float], form: str = "{} ({} to {})") -> str:
    return form.format(*(f"{100 * value:+.1f}".replace("-", "−") for value in (difference, *interval)))


def difference_in_words(difference: float, interval: Sequence[float]) -> str:
    return in_points(difference, interval, "The pass rate differs by {} points (95% interval {} to {}).")


def chance_in_words(p_value: float) -> str:
    return f"That {'is unlikely to be' if p_value < SIGNIFICANCE else 'could be'} chance"


def sign_test(better: int, worse: int) -> float:
    """The exact two-sided test of pairs that differ. On proved and unproved it is McNemar's."""
    pairs = better + worse
    ways, tail = 1, 0
    for count in range(min(better, worse) + 1):
        tail += ways
        ways = ways * (pairs - count) // (count + 1)  # From the last binomial coefficient, which keeps many pairs fast.
    return min(2 * tail / 2**pairs, 1.0)


def paired_metrics(baseline: Lengths, ours: Lengths, theorems: int) -> dict[str, Any]:
    won, lost = sorted(ours.keys() - baseline.keys()), sorted(baseline.keys() - ours.keys())
    both = sorted(ours.keys() & baseline.keys())
    # As in the paper, lengths are compared only where they differ.
    differing = [name for name in both if ours[name] != baseline[name]]
    shorter = sum(ours[name] < baseline[name] for name in differing)
    sides = {"baseline": _side(baseline, differing, theorems), "ours": _side(ours, differing, theorems)}
    p_value = sign_test(len(won), len(lost))
    return {
        **sides,
        "won": won,
        "lost": lost,
        "p_value": p_value,
        "difference": (len(won) - len(lost)) / theorems,
        "difference_interval": difference_interval([1] * len(won) + [-1] * len(lost), theorems),
        "both_proved": len(both),
        "shorter": shorter,
        "longer": len(differing) - shorter,
        "length_p_value": sign_test(shorter, len(differing) - shorter),
        "ratio_of_means": sides["ours"]["mean_length"] / sides["baseline"]["mean_length"] if differing else None,
        "mean_of_ratios": fmean(ours[name] / baseline[name] for name in differing) if differing else None,
        "diff": len(differing) / len(both) if both else None,
        "verdict": _verdict(len(won), len(lost), len(both), p_value),
    }


def _side(lengths: Lengths, differing: list[str], theorems: int) -> dict[str, Any]:
    return {
        "proved": len(lengths),
        "pass_rate": len(lengths) / theorems,
        "interval": pass_interval(len(lengths), theorems),
        "mean_length": fmean(lengths[name] for name in differing) if differing else None,
        "mean_length_of_all": fmean(lengths.values()) if lengths else None,
    }


def _verdict(won: int, lost: int, both: int, p_value: float) -> str:
    if not won + lost:
        return "Both prove the same theorems." if both else "Neither proves any theorem."
    if won == lost:
        return f"Both prove as many theorems ({won} won, {lost} lost). Which ones could well be chance."
    gap = abs(won - lost)
    change = f"Ours proves {gap} {'more' if won > lost else 'fewer'} ({won} won, {lost} lost)."
    return f"{change} {chance_in_words(p_value)} (p = {p_value:.2g})."
