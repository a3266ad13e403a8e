"""An estimator at work on a simulated path: a bottleneck with an endless buffer, then a delay."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from gateway.uplink.rate import Estimator

MEGABIT = 125_000
SLOT, TICK = 0.01, 0.001


@dataclass
class Run:
    """Each has an entry for each millisecond."""

    capacity: np.ndarray
    carried: np.ndarray
    backlog: np.ndarray  # in the bottleneck, as the slot started
    estimate: np.ndarray
    base: np.ndarray

    def used(self, start=0, end=np.inf):
        within = self._within(start, end)
        return self.carried[within].sum() / self.capacity[within].sum()

    def wait_ms(self, start=0, end=np.inf, percentile=95):
        """Of a packet that goes first in its slot."""
        total = self.capacity.cumsum()
        waits = np.searchsorted(total, total + self.backlog) - np.arange(len(total))
        return np.percentile(waits.clip(0)[self._within(start, end)][::10], percentile)

    def _within(self, start, end):
        return slice(int(start / TICK), int(min(end / TICK, len(self.carried))))


def simulate(seconds, mbps, trip, offered_mbps=lambda now: 1e6, jitter=0, burst=0, top_mbps=50):
    """`mbps`, `trip` and `offered_mbps` are functions of time. `burst` is a token bucket's."""
    estimator, rng = Estimator(top_mbps * MEGABIT, SLOT), np.random.default_rng(0)
    estimator.restart(0, trip(0))
    queue, acks, rows = deque(), deque(), []
    waiting = left = tokens = 0.0
    for tick in range(round(seconds / TICK)):
        now, backlog = tick * TICK, sum(queue)
        if tick % round(SLOT / TICK) == 0:
            waiting = min(waiting + offered_mbps(now) * MEGABIT * SLOT, 1e7)
            left = min(left, 0) + estimator.allowance(now)
            piece = max(256, estimator.rate * SLOT / 4)
            while left > 0 and waiting >= 200:
                queue.append(units := int(min(piece, waiting)))
                estimator.note_sent(now, units)
                waiting, left = waiting - units, left - units
            if waiting >= 200:
                estimator.note_limited(now)
        capacity, carried = mbps(now) * MEGABIT * TICK, 0
        tokens += capacity
        while queue and tokens >= queue[0]:
            tokens, carried = tokens - queue[0], carried + queue.popleft()
            acks.append(max(now + trip(now) + jitter * rng.random(), acks[-1] if acks else 0))
        tokens = tokens if queue else min(tokens, burst)
        arrived = 0
        while acks and acks[0] <= now + TICK:
            acks.popleft()
            arrived += 1
        if arrived:
            estimator.note_acknowledged(now + TICK, arrived)
        rows.append((capacity, carried, backlog, estimator.rate / MEGABIT, estimator.base))
    return Run(*np.transpose(rows))


def steps(*values, each=3):
    return lambda now: values[int(now / each) % len(values)]
