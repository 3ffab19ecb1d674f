"""Comparing two methods: their scores, and their driving points."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist


def paired_tests(first: Sequence[float], second: Sequence[float]) -> dict[str, float | None]:
    """The mean of `first - second` over the same pairs, and the two-sided p of Wilcoxon's and of the paired t-test.

    Both are `None` if the differences do not vary. Pairs that share a subject are not independent, which flatters p.
    """
    from scipy import stats  # It takes half a second to import.

    differences = np.subtract(first, second)
    varies = np.ptp(differences) > 0
    return {
        "difference": float(differences.mean()),
        "wilcoxon_p": float(stats.wilcoxon(differences).pvalue) if varies else None,
        "t_test_p": float(stats.ttest_rel(first, second).pvalue) if varies else None,
    }


def wasserstein2(first: np.ndarray, second: np.ndarray) -> float:
    """The root mean squared distance under the best one-to-one matching of two `(N, 3)` point sets, in their units."""
    if first.shape != second.shape:
        raise ValueError(f"The point sets must be of one size, got {first.shape} and {second.shape}.")
    costs = cdist(first, second, "sqeuclidean")
    return float(np.sqrt(costs[linear_sum_assignment(costs)].mean()))


def subject_interval(values: Sequence[float] | np.ndarray, pairs: Sequence[tuple[str, str]]) -> tuple[float, float]:
    """The 95 % interval of the mean of a value for each pair of named scans, by leaving out one subject at a time.

    Pairs that share a scan are not independent. Scans that are only ever paired with each other are one subject.
    """
    from scipy import stats

    scans = {scan for pair in pairs for scan in pair}
    without = {tuple(scan not in pair for pair in pairs) for scan in scans}
    means = [np.asarray(values)[list(kept)].mean() for kept in without if any(kept)]
    if len(means) < 2:
        return -np.inf, np.inf
    half = stats.t.ppf(0.975, len(means) - 1) * np.sqrt((len(means) - 1) * np.var(means))
    return float(np.mean(values) - half), float(np.mean(values) + half)
