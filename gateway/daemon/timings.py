"""A histogram that is cheap enough for the slot loop."""

from bisect import bisect_left

EDGES_NS = [step * 10**power for power in range(4, 9) for step in (1, 2, 5)] + [10**9]


class Timings:
    """Durations, from 10 microseconds to a second."""

    def __init__(self) -> None:
        self.counts = [0] * (len(EDGES_NS) + 1)
        self.total_ns = 0

    def add(self, duration_ns: int) -> None:
        self.counts[bisect_left(EDGES_NS, duration_ns)] += 1
        self.total_ns += duration_ns
