"""The traffic and capacity that a simulation runs under."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gateway.config import Config
from gateway.core.records import Ints
from gateway.links.models import capacity_model
from gateway.traffic.models import Loads, require_traffic, sources

# Of each trace: the whole, or every other block. Learning sees odd blocks, and is judged on even.
Part = Literal["whole", "odd", "even"]

_SCATTER_SLOTS = 1 << 24
_BLOCK_MS = 10_000
_LEAST_BLOCKS = 4


class Block(NamedTuple):
    """A stretch of conditions, indexed by slot, then run, then class."""

    packets: Ints
    bytes: Ints
    capacity: NDArray[np.float64]


class Conditions:
    """An endless supply of conditions for `runs` independent runs. The seed fixes all of it."""

    def __init__(
        self, config: Config, runs: int, seed: int, loads: Loads | None = None, part: Part = "whole"
    ) -> None:
        require_traffic(config, every_class=True)
        traffic, self._rng = np.random.default_rng(seed).spawn(2)
        loads = np.ones((runs, len(config.classes))) if loads is None else loads
        self.runs, self._part = runs, part
        self._block_slots = round(_BLOCK_MS / config.slot_ms)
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
        capacity = self._link.draw(self._within_part(numbers, self._link.length), self._rng)
        return Block(np.stack(packets, -1), np.stack(sizes, -1), capacity)

    def _within_part(self, numbers: Ints, length: int | None) -> Ints:
        """Where these slots fall in a trace of `length` slots, with the other part left out."""
        if self._part == "whole" or length is None or length < _LEAST_BLOCKS:
            return numbers
        size, first = min(self._block_slots, length // _LEAST_BLOCKS), int(self._part == "odd")
        blocks = (length // size + 1 - first) // 2
        return (numbers // size % blocks * 2 + first) * size + numbers % size
