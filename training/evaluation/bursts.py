"""Finds a burst worth looking at."""

from dataclasses import dataclass, field

import numpy as np

from gateway.core.records import Ints, Records

_BURST_SLOTS = 80


@dataclass
class Burst:
    """The backlog around the slots in which the top class was offered most.

    Policies share their traffic, so each finds the same slots.
    """

    peak: float = -1
    backlog: Ints = field(default_factory=lambda: np.zeros((0, 0), np.int64))

    def watch(self, outcomes: Records) -> None:
        length = min(_BURST_SLOTS, len(outcomes))
        sums = np.cumsum(outcomes["offered"][:, :, 0], axis=0, dtype=np.int64)
        span = max(1, length // 8)
        recent = sums - np.concatenate([np.zeros_like(sums[:span]), sums[:-span]])
        slot, run = np.unravel_index(recent.argmax(), recent.shape)
        if recent[slot, run] > self.peak:
            start = min(max(0, int(slot) - length // 3), len(outcomes) - length)
            self.peak = recent[slot, run]
            self.backlog = outcomes["backlog"][start : start + length, run].copy()
