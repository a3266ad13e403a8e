"""The traffic that policies are compared on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from gateway.config import Config
from training.simulation.conditions import Conditions, Part
from training.simulation.inputs import has_traces
from training.simulation.simulator import runs_that_fit

_MOST_RUNS = 500


@dataclass(frozen=True)
class Trial:
    """Episodes from empty queues. The same trial of the same site is always the same traffic.

    A whole trace is played from its start as one run, as long as all the episodes together. In a
    `part` of one, each episode starts at its own place: anywhere, or with `end_to_end`, where the
    one before it ended.
    """

    episodes: int
    slots: int
    seed: int
    part: Part = "whole"
    end_to_end: bool = False

    @classmethod
    def asked_for(cls, config: Config, episodes: int | None, slots: int | None, seed: int) -> Self:
        """By default, recorded traffic once through, or else 1,000 episodes of 200 slots."""
        if not (episodes or slots) and (length := Conditions(config, 1, 0).traffic_slots):
            return cls(1, length, seed)
        return cls(episodes or 1_000, slots or 200, seed)

    @classmethod
    def held_out(cls, config: Config, episodes: int, slots: int, seed: int) -> Self:
        """Recorded traffic is played just once, since a second playing is no more evidence."""
        if length := Conditions(config, 1, 0, part="even").traffic_slots:
            runs = max(1, length // slots)
            return cls(runs, length // runs, seed, "even", end_to_end=True)
        return cls(episodes, slots, seed, "even")

    def shape(self, config: Config) -> tuple[int, int]:
        """How many runs there are, and how many slots each lasts."""
        if has_traces(config) and self.part == "whole":
            return 1, self.episodes * self.slots
        return self.episodes, self.slots

    def batches(self, config: Config) -> Iterator[Conditions]:
        """Conditions for all the runs, as many at a time as fit in memory."""
        rng = np.random.default_rng(self.seed)
        runs, slots = self.shape(config)
        most = min(_MOST_RUNS, runs_that_fit(config, slots))
        for done in range(0, runs, most):
            count, seed = min(most, runs - done), int(rng.integers(1 << 63))
            conditions = Conditions(config, count, seed, part=self.part)
            if self.end_to_end:
                conditions.seek((done + np.arange(count)) * self.slots)
            elif self.part != "whole":
                conditions.scatter()
            yield conditions
