"""How far a measured violation rate can be trusted, given that violations come in runs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gateway.core.records import Ints

Rates = NDArray[np.float64]

_Z = 1.645  # one-sided 95%
_ENOUGH_RUNS = 8  # with violations, for their spread to say how correlated slots are
_ASSUMED_CLUSTER = 10  # violations at a time, until then
_LEAST_SAMPLES = 4


class Bounds(NamedTuple):
    """Each is one-sided, at 95%."""

    lower: float
    upper: float


class Spread:
    """Sums over independent runs, by class. Slots within a run may be correlated in any way."""

    def __init__(self, classes: int) -> None:
        self._runs = 0
        self._sums = np.zeros((6, classes))

    def add(self, violations: Ints, active: Ints) -> None:
        """Take in counts by run and class."""
        bad, slots = violations.astype(float), active.astype(float)
        self._runs += len(bad)
        self._sums += np.sum([bad, slots, bad * bad, bad * slots, slots * slots, bad > 0], axis=1)

    def bounds(self) -> list[Bounds]:
        """Wilson's interval, for as many independent slots as would show the same variance."""
        if self._runs < 2:
            return [Bounds(0.0, 1.0)] * self._sums.shape[1]
        bad, slots, bad_bad, bad_slots, slots_slots, touched = self._sums
        rate, freedom = bad / np.maximum(slots, 1), self._runs - 1
        variance = (bad_bad - 2 * rate * bad_slots + rate**2 * slots_slots) * self._runs / freedom
        cluster = variance / np.maximum(bad * (1 - rate), 1e-9)
        least = np.where(touched < _ENOUGH_RUNS, _ASSUMED_CLUSTER, 1)
        count = np.maximum(slots / np.maximum(cluster, least), 1e-9)
        lower, upper = (_wilson(rate, count, side * _student(freedom)) for side in (-1, 1))
        return [Bounds(*each) for each in zip(lower.tolist(), upper.tolist(), strict=True)]


def least_mean(samples: NDArray[np.floating]) -> float:
    """What the mean of independent samples is at least, with 95% confidence."""
    if len(samples) < _LEAST_SAMPLES:
        return -np.inf
    error = samples.std(ddof=1) / len(samples) ** 0.5
    return float(samples.mean() - _student(len(samples) - 1) * error)


def _student(freedom: int) -> float:
    """Student's quantile, to second order."""
    first, second = (_Z**3 + _Z) / 4, (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96
    return float(_Z + first / freedom + second / freedom**2)


def _wilson(rate: Rates, count: Rates, z: float) -> Rates:
    """One end of the interval, with the continuity correction that a few large clusters need."""
    rate = np.clip(rate + np.sign(z) / (2 * count), 0, 1)
    width = z * np.sqrt(rate * (1 - rate) / count + (z / (2 * count)) ** 2)
    return np.asarray((rate + z**2 / (2 * count) + width) / (1 + z**2 / count)).clip(0, 1)
