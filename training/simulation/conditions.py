"""The traffic and capacity that a simulation runs under."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gateway.config import Config
from gateway.core.records import Ints
from gateway.links.models import capacity_model
from gateway.traces.arrivals import Loads, require_traffic, sources
from training.simulation.outages import find_outages

# Of each trace: the whole, or every other block. Learning sees odd blocks, and is judged on even.
# Both leave out a recording's outages.
Part = Literal["whole", "odd", "even"]

_SCATTER_SLOTS = 1 << 40
_BLOCK_MS = 10_000
_LEAST_BLOCKS = 6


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
        outages = np.array(find_outages(config) if part != "whole" else [], np.int64).reshape(-1, 2)
        # The slots that have been left out before each stretch, and where each starts without them.
        self._skipped = np.append(0, np.diff(outages)[:, 0].cumsum())
        self._resumes = outages[:, 1] - self._skipped[1:]

    def scatter(self) -> None:
        """Move each run to its own place in the traces, which they otherwise all start."""
        self.seek(self._rng.integers(0, _SCATTER_SLOTS, self.runs))

    def seek(self, slots: Ints) -> None:
        self._next_slots = slots.copy()

    def draw(self, slots: int) -> Block:
        """The next `slots` slots of every run."""
        numbers = self._next_slots + np.arange(slots)[:, None]
        self._next_slots += slots
        drawn = [each.draw(self._within_part(numbers, each.length)) for each in self._sources]
        capacity = self._link.draw(self._within_part(numbers, self._link.length), self._rng)
        packets, sizes = zip(*drawn, strict=True)
        return Block(np.stack(packets, -1), np.stack(sizes, -1), capacity)

    @property
    def traffic_slots(self) -> int | None:
        """The slots that this part has of the longest trace of traffic, if there is one."""
        lengths = [each.length for each in self._sources if each.length]
        return math.prod(self._blocks(max(lengths))) if lengths else None

    @property
    def trace_slots(self) -> int | None:
        """Likewise, of traffic or capacity."""
        link = self._link.length and math.prod(self._blocks(self._link.length))
        return max(self.traffic_slots or 0, link or 0) or None

    def _within_part(self, numbers: Ints, length: int | None) -> Ints:
        """Where these slots fall in a trace of `length` slots, with the other part left out."""
        if length is None or (blocks := self._blocks(length)) == (1, length):
            return numbers
        count, size = blocks
        numbers = (numbers // size % count * 2 + (self._part == "odd")) * size + numbers % size
        if length == self._link.length:
            numbers += self._skipped[np.searchsorted(self._resumes, numbers, "right")]
        return numbers

    def _blocks(self, length: int) -> tuple[int, int]:
        """How many blocks of a trace are in this part, and how many slots each has."""
        kept = length - int(self._skipped[-1]) * (length == self._link.length)
        if self._part == "whole" or kept < _LEAST_BLOCKS:
            return 1, length
        size = min(self._block_slots, kept // _LEAST_BLOCKS)
        return (kept // size + (self._part == "even")) // 2, size


class Copies:
    """The same runs several times over, so that policies can be compared in one batch."""

    def __init__(self, conditions: Conditions, copies: int) -> None:
        self._conditions, self._copies, self.runs = conditions, copies, conditions.runs * copies

    def draw(self, slots: int) -> Block:
        block = self._conditions.draw(slots)
        return Block._make(np.concatenate([each] * self._copies, 1) for each in block)
