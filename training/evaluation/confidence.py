"""How far a measured violation rate can be trusted, given that violations come in runs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Rates = NDArray[np.float64]

_Z = 1.645  # one-sided 95%
_ENOUGH_RUNS = 8  # with violations, for their spread to say how correlated slots are
_ASSUMED_CLUSTER = 10  # violations at a time, until then
_LEAST_SAMPLES = 4
_CLUSTERS_NEEDED = 5


class Bounds(NamedTuple):
    """Each is one-sided, at 95%."""

    lower: float
    upper: float


def slots_needed(budget: float | None) -> float:
    """The active slots that it takes to bound a violation rate within `budget`, if none is seen."""
    return 0 if budget is None else _CLUSTERS_NEEDED * _per_cluster(budget)


def packets_needed(max_missed: float | None) -> float:
    """The packets in which a class would miss a cluster, if it were just at its limit."""
    return 0 if max_missed is None else _per_cluster(max_missed)


def rate_bounds(violations: Rates, active: Rates) -> list[Bounds]:
    """From counts by independent sample and class. Slots within one may be correlated in any way.

    It is Wilson's interval, for as many independent slots as would show the same variance.
    """
    if (freedom := len(active) - 1) < 1:
        return [Bounds(0.0, 1.0)] * active.shape[1]
    bad, slots = violations.sum(0), active.sum(0)
    rate = bad / np.maximum(slots, 1)
    variance = np.square(violations - rate * active).sum(0) * len(active) / freedom
    cluster = variance / np.maximum(bad * (1 - rate), 1e-9)
    least = np.where(np.count_nonzero(violations, 0) < _ENOUGH_RUNS, _ASSUMED_CLUSTER, 1)
    count = np.maximum(slots / np.maximum(cluster, least), 1e-9)
    lower, upper = (_wilson(rate, count, side * _student(freedom)) for side in (-1, 1))
    return [Bounds(*each) for each in zip(lower.tolist(), upper.tolist(), strict=True)]


def least_mean(samples: NDArray[np.floating]) -> float:
    """What the mean of independent samples is at least, with 95% confidence."""
    if len(samples) < _LEAST_SAMPLES:
        return -np.inf
    error = samples.std(ddof=1) / len(samples) ** 0.5
    return float(samples.mean() - _student(len(samples) - 1) * error)


def _per_cluster(rate: float) -> float:
    return _ASSUMED_CLUSTER / rate if rate else np.inf


def _student(freedom: int) -> float:
    """Student's quantile, to second order."""
    first, second = (_Z**3 + _Z) / 4, (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96
    return float(_Z + first / freedom + second / freedom**2)


def _wilson(rate: Rates, count: Rates, z: float) -> Rates:
    """One end of the interval, with the continuity correction that a few large clusters need."""
    rate = np.clip(rate + np.sign(z) / (2 * count), 0, 1)
    width = z * np.sqrt(rate * (1 - rate) / count + (z / (2 * count)) ** 2)
    return np.asarray((rate + z**2 / (2 * count) + width) / (1 + z**2 / count)).clip(0, 1)
