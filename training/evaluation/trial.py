"""The traffic that policies are compared on, and which stretches of it count as evidence."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gateway.config import Config
from gateway.core.records import Ints
from training.simulation.conditions import Conditions, Part
from training.simulation.inputs import has_traces
from training.simulation.simulator import runs_that_fit

STRETCH_SLOTS = 200  # the shortest sample

_MOST_RUNS = 500
_ENOUGH_SAMPLES = 16
_LONG_SAMPLE_SLOTS = 5_000


class Sampling(NamedTuple):
    """How a trial is cut into samples that are nearly independent.

    The runs, end to end, make a line of slots. With a trace, the line wraps round where that
    repeats: a second playing of an outage is no more evidence than the first.
    """

    period: int  # slots
    samples: int
    playings: float  # of each sample

    def of(self, places: Ints) -> Ints:
        """The sample that each place on the line is in."""
        return places % self.period * self.samples // self.period


@dataclass(frozen=True)
class Trial:
    """Runs from empty queues, counted once they have had `settle` slots to reach a steady state.

    The same trial of the same site is always the same traffic. In a trace, each run is counted from
    where the one before it ended. With no settling, a whole trace is played as one run.
    """

    episodes: int
    slots: int
    seed: int
    part: Part = "whole"
    settle: int = 0
    shortfall: str = ""  # why that is too few, if it is

    def shape(self, config: Config) -> tuple[int, int]:
        """How many runs there are, and how many slots of each are counted."""
        if has_traces(config) and self.part == "whole" and not self.settle:
            return 1, self.episodes * self.slots
        return self.episodes, self.slots

    def sampling(self, config: Config) -> Sampling:
        """Each run is a sample, but too few are cut into long stretches, as a trace is."""
        (runs, slots), length = self.shape(config), trace_slots(config, self.part)
        if length is None:
            pieces = max(1, min(math.ceil(_ENOUGH_SAMPLES / runs), slots // STRETCH_SLOTS))
            return Sampling(runs * slots, runs * pieces, 1)
        period = min(length, runs * slots)
        count = max(min(_ENOUGH_SAMPLES, period // STRETCH_SLOTS), period // _LONG_SAMPLE_SLOTS, 1)
        return Sampling(period, count, runs * slots / period)

    def batches(self, config: Config) -> Iterator[tuple[Conditions, Ints]]:
        """Conditions for as many runs at a time as fit in memory, and each one's first place."""
        rng = np.random.default_rng(self.seed)
        runs, slots = self.shape(config)
        most = min(_MOST_RUNS, runs_that_fit(config, self.settle + slots))
        for done in range(0, runs, most):
            count, seed = min(most, runs - done), int(rng.integers(1 << 63))
            conditions = Conditions(config, count, seed, part=self.part)
            places = (done + np.arange(count)) * slots
            conditions.seek(places - self.settle)
            yield conditions, places


def trace_slots(config: Config, part: Part) -> int | None:
    """The slots in a part of the site's longest trace. A very short loop is only a pattern."""
    length = Conditions(config, 1, 0, part=part).trace_slots
    return length if length and length >= STRETCH_SLOTS else None
