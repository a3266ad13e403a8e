"""The traffic that policies are compared on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gateway.config import Config
from gateway.config.links import TraceLink
from training.simulation.conditions import Conditions, Part
from training.simulation.simulator import runs_that_fit

_MOST_RUNS = 500


def has_traces(config: Config) -> bool:
    return isinstance(config.link, TraceLink)


@dataclass(frozen=True)
class Trial:
    """Episodes from empty queues. The same trial of the same site is always the same traffic.

    A whole trace is played from its start as one run, as long as all the episodes together. In a
    `part` of one, each episode starts at its own place.
    """

    episodes: int
    slots: int
    seed: int
    part: Part = "whole"

    def shape(self, config: Config) -> tuple[int, int]:
        """How many runs there are, and how many slots each lasts."""
        if has_traces(config) and self.part == "whole":
            return 1, self.episodes * self.slots
        return self.episodes, self.slots

    def batches(self, config: Config) -> Iterator[Conditions]:
        """Conditions for all the runs, as many at a time as fit in memory."""
        rng = np.random.default_rng(self.seed)
        runs, most = self.shape(config)[0], min(_MOST_RUNS, runs_that_fit(config))
        for done in range(0, runs, most):
            count, seed = min(most, runs - done), int(rng.integers(1 << 63))
            conditions = Conditions(config, count, seed, part=self.part)
            if self.part != "whole":
                conditions.scatter()
            yield conditions
