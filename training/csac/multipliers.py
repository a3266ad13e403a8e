"""The Lagrange multipliers: what the actor pays for each constraint's costs."""

import numpy as np
from numpy.typing import NDArray

from gateway.core.records import Records
from training.environment.task import Constraint
from training.settings import Settings

Rates = NDArray[np.float64]

_OUT_OF = {"violation": "active", "missed": "received"}
_MEMORY_STEPS = 100
_LEAST_MULTIPLIER = 0.02  # a violation that gains nothing is still worth avoiding
_FASTEST_FALL = 0.5
_LEAST_TARGET = 1e-6  # keeps the relative error of a zero budget finite


def next_multipliers(values: Rates, used: Rates, step: float, cap: float) -> Rates:
    """Eq. 21-22 on a logarithmic scale, by the share of its target that each class has `used`.

    So one step size suits budgets of any size. It falls more slowly than it rises, because a class
    shows no violations at all until its price is too low, and then a great many.
    """
    return np.clip(
        values * np.exp(step * np.clip(used - 1, -_FASTEST_FALL, 1)), _LEAST_MULTIPLIER, cap
    )


def published_multipliers(
    values: Rates, costs: Rates, allowed: Rates, step: float, cap: float
) -> Rates:
    """Eq. 21-22 as published: by an episode's violations, less those that it was allowed."""
    return np.clip(values + step * (costs - allowed), 0, cap)


class Multipliers:
    """Follows each constraint's recent record, and moves its multiplier to match."""

    def __init__(self, constraints: list[Constraint], settings: Settings) -> None:
        self.values = np.full(len(constraints), settings.initial_multiplier)
        self._targets = np.array([each.limit for each in constraints]) * settings.budget_share
        self._constraints, self._settings = constraints, settings
        self._bad, self._all = np.zeros((2, len(constraints)))

    def update(self, outcomes: Records, episode_ended: bool) -> None:
        """Take in one slot's outcomes, by environment and class."""
        settings = self._settings
        step, cap = settings.multiplier_rate, settings.max_multiplier
        for index, (owner, counts, _) in enumerate(self._constraints):
            self._bad[index] += outcomes[counts][:, owner].sum()
            self._all[index] += outcomes[_OUT_OF[counts]][:, owner].sum()
        rates = self._bad / np.maximum(self._all, 1)
        if settings.multiplier_update == "step":
            used = rates / np.maximum(self._targets, _LEAST_TARGET)
            self.values = next_multipliers(self.values, used, step, cap)
            self._keep(1 - 1 / _MEMORY_STEPS)
        elif episode_ended:
            # A mean slot's packets missed count as one violation.
            slots = settings.episode_slots
            in_slots = [each.counts == "violation" for each in self._constraints]
            costs = np.where(in_slots, self._bad / len(outcomes), rates * slots)
            self.values = published_multipliers(
                self.values, costs, self._targets * slots, step, cap
            )
            self._keep(0)

    def _keep(self, share: float) -> None:
        self._bad *= share
        self._all *= share
