"""Tries several sets of admission weights at once, on the same traffic and capacity."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gateway.config import Config
from gateway.policy.loading import Policy
from training.simulation.conditions import Conditions, Copies, Part
from training.simulation.simulator import Simulator

Weights = NDArray[np.float64]

_STRETCH_SLOTS = 200


class Results(NamedTuple):
    """Each is indexed by copy and then by run, and all but the first then by guarded class."""

    carried: NDArray[np.float64]  # bytes
    missed: NDArray[np.float64]  # packets
    received: NDArray[np.float64]

    @property
    def missed_fractions(self) -> NDArray[np.float64]:
        """By copy and class."""
        return np.asarray(self.missed.sum(1) / np.maximum(1, self.received.sum(1)))


class Runs:
    """So many `copies` of the same `runs`, each of which has its own place in the traces."""

    def __init__(
        self, config: Config, policy: Policy, copies: int, runs: int, seed: int, part: Part = "odd"
    ) -> None:
        conditions = Conditions(config, runs, seed, part=part)
        conditions.scatter()
        self._simulator, self._policy = Simulator(config, Copies(conditions, copies)), policy
        self._shape, self._slot_ms = (copies, runs), config.slot_ms
        self._classes = len(config.classes)
        self._guarded = [each.allowed_missed is not None for each in config.classes]

    def play(self, weights: Weights | None, seconds: float) -> Results:
        """Go on, with weights that broadcast over copies and runs, or with none."""
        if weights is not None:
            shape = np.shape(weights)[-2:]
            weights = np.broadcast_to(weights, self._shape + shape).reshape(-1, *shape)
        before, slots = self._totals(), max(1, round(1000 * seconds / self._slot_ms))
        self._simulator.run(self._policy, 0)  # or it would put its own admission in place
        self._simulator.admit(weights)
        for done in range(0, slots, _STRETCH_SLOTS):
            self._simulator.run(self._policy, min(_STRETCH_SLOTS, slots - done))
        carried, missed, received = (self._totals() - before).reshape(3, *self._shape, -1)
        return Results(carried.sum(-1), missed[..., self._guarded], received[..., self._guarded])

    def _totals(self) -> NDArray[np.float64]:
        totals = self._simulator.cores["queues"]["totals"][:, : self._classes]
        return np.array([totals["sent_bytes"], totals["missed"], totals["received"]], float)
