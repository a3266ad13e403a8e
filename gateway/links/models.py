"""Links whose capacity can be drawn ahead of time, for the daemon and the simulator alike."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gateway.config.links import FixedLink, Link, TraceLink, UniformLink


class CapacityModel(Protocol):
    @property
    def peak(self) -> float:
        """The most units in any slot."""

    @property
    def mean(self) -> float:
        """Units a slot, in the long run."""

    @property
    def length(self) -> int | None:
        """The slots after which it repeats, if it is a trace."""

    def draw(self, slots: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.float64]:
        """The units that the link carries in each of the slots with these numbers."""


@dataclass(frozen=True)
class Uniform:
    """The paper's link: any whole number of units from `low` to `peak`, drawn anew each slot."""

    low: float
    peak: float
    length: None = None

    @property
    def mean(self) -> float:
        return (self.low + self.peak) / 2

    def draw(self, slots: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.float64]:
        steps = max(1, math.ceil(self.peak - self.low))
        step = (self.peak - self.low) / steps  # exactly 1 between whole bounds
        return self.low + step * rng.integers(0, steps, slots.shape, endpoint=True)


def capacity_model(link: Link, slot_ms: float) -> CapacityModel:
    """The model that a `[link]` table describes. Raises `ConfigError`."""
    match link:
        case FixedLink():
            return Uniform(link.rate * slot_ms / 1000, link.rate * slot_ms / 1000)
        case UniformLink():
            return Uniform(link.rates[0] * slot_ms / 1000, link.rates[1] * slot_ms / 1000)
        case TraceLink():
            from gateway.traces.capacity import read_capacity

            return read_capacity(link, slot_ms)
    raise ValueError(f"a {link.source} link has no model")
