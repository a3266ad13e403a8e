"""The Lagrange multipliers: what the actor pays for a violation in each budgeted class."""

import numpy as np
from numpy.typing import NDArray

from gateway.core.records import Floats
from training.settings import Settings

Rates = NDArray[np.float64]

_MEMORY_STEPS = 50
_LEAST_MULTIPLIER = 1e-3  # scaling could never bring one back from zero
_LEAST_TARGET = 1e-6  # keeps the relative error of a zero budget finite


def next_multipliers(values: Rates, rates: Rates, targets: Rates, step: float, cap: float) -> Rates:
    """Eq. 21-22, on a logarithmic scale and a relative error, so one step suits any budget."""
    errors = np.clip(rates / np.maximum(targets, _LEAST_TARGET) - 1, -1, 1)
    return np.clip(values * np.exp(step * errors), _LEAST_MULTIPLIER, cap)


class Multipliers:
    """Follows each class's recent violation rate, and moves its multiplier after every step."""

    def __init__(self, budgets: Rates, settings: Settings) -> None:
        self.values = np.full(len(budgets), settings.initial_multiplier)
        self._targets = budgets * settings.budget_share
        self._step, self._cap = settings.multiplier_rate, settings.max_multiplier
        self._violations, self._active = np.zeros((2, len(budgets)))

    @property
    def rates(self) -> Rates:
        """Violations over active slots, in recent steps."""
        return np.asarray(self._violations / np.maximum(self._active, 1))

    def update(self, costs: Floats, active: Floats) -> None:
        """Take in one slot of every environment."""
        kept = 1 - 1 / _MEMORY_STEPS
        self._violations = kept * self._violations + costs.sum(0)
        self._active = kept * self._active + active.sum(0)
        self.values = next_multipliers(
            self.values, self.rates, self._targets, self._step, self._cap
        )
