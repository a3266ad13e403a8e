"""The traffic and capacity that a simulation runs under."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gateway.config import Config
from gateway.core.records import Ints
from gateway.links.models import capacity_model
from gateway.traffic.models import Loads, require_traffic, sources

_SCATTER_SLOTS = 1 << 24


class Block(NamedTuple):
    """A stretch of conditions, indexed by slot, then run, then class."""

    packets: Ints
    bytes: Ints
    capacity: NDArray[np.float64]


class Conditions:
    """An endless supply of conditions for `runs` independent runs. The seed fixes all of it."""

    def __init__(self, config: Config, runs: int, seed: int, loads: Loads | None = None) -> None:
        require_traffic(config, every_class=True)
        traffic, self._rng = np.random.default_rng(seed).spawn(2)
        loads = np.ones((runs, len(config.classes))) if loads is None else loads
        self.runs = runs
        self._sources = sources(config, loads, traffic)
        self._link = capacity_model(config.link, config.slot_ms)
        self._next_slots = np.zeros(runs, np.int64)

    def scatter(self) -> None:
        """Move each run to its own place in a capacity trace, which they otherwise all start."""
        self._next_slots = self._rng.integers(0, _SCATTER_SLOTS, self.runs)

    def draw(self, slots: int) -> Block:
        """The next `slots` slots of every run."""
        packets, sizes = zip(*(source.draw(slots) for source in self._sources), strict=True)
        numbers = self._next_slots + np.arange(slots)[:, None]
        self._next_slots += slots
        return Block(
            np.stack(packets, -1), np.stack(sizes, -1), self._link.draw(numbers, self._rng)
        )
