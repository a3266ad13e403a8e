"""The Lagrange multipliers: what the actor pays for each budgeted class's costs."""

import numpy as np
from numpy.typing import NDArray

from gateway.core.records import Records
from training.settings import Settings

Rates = NDArray[np.float64]

_MEMORY_STEPS = 100
_LEAST_MULTIPLIER = 0.05  # a violation that gains nothing is still worth avoiding
_FASTEST_FALL = 0.25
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
    """Follows each budgeted class's recent record, and moves its multiplier to match."""

    def __init__(self, budgets: Rates, max_missed: Rates, settings: Settings) -> None:
        """`budgets` is infinite for a class that has only `max_missed`."""
        self.values = np.full(len(budgets), settings.initial_multiplier)
        self._targets = np.stack([budgets, max_missed]) * settings.budget_share
        self._settings = settings
        # Violations and missed packets, over active slots and received packets.
        self._bad, self._all = np.zeros((2, 2, len(budgets)))

    def update(self, outcomes: Records, episode_ended: bool) -> None:
        """Take in one slot's outcomes, by environment and budgeted class."""
        settings = self._settings
        step, cap = settings.multiplier_rate, settings.max_multiplier
        self._bad += [outcomes["violation"].sum(0), outcomes["missed"].sum(0)]
        self._all += [outcomes["active"].sum(0), outcomes["received"].sum(0)]
        if settings.multiplier_update == "step":
            used = self._bad / np.maximum(self._all, 1) / np.maximum(self._targets, _LEAST_TARGET)
            self.values = next_multipliers(self.values, used.max(0), step, cap)
            self._keep(1 - 1 / _MEMORY_STEPS)
        elif episode_ended:
            costs, allowed = self._episode(len(outcomes))
            self.values = published_multipliers(self.values, costs, allowed, step, cap)
            self._keep(0)

    def _episode(self, environments: int) -> tuple[Rates, Rates]:
        """An episode's violations, and how many were allowed.

        With no `budget`, missed packets stand in for them, a mean slot's counting as one.
        """
        slots, by_violations = self._settings.episode_slots, np.isfinite(self._targets[0])
        missed = self._bad[1] / np.maximum(self._all[1], 1) * slots
        costs = np.where(by_violations, self._bad[0] / environments, missed)
        return costs, np.where(by_violations, self._targets[0], self._targets[1]) * slots

    def _keep(self, share: float) -> None:
        self._bad *= share
        self._all *= share
