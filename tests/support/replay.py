"""Given arrivals and capacities, in the form that the simulator draws them."""

import numpy as np

from training.simulation.conditions import Block


class Replay:
    """One run of `packets[slot][class]` and `capacity[slot]`, and then an idle, dead link."""

    runs = 1

    def __init__(self, packets, capacity, packet_bytes=100):
        packets = np.asarray(packets, np.int64)[:, None]
        capacity = np.asarray(capacity, float)[:, None]
        self._rest = Block(packets, packets * packet_bytes, capacity)

    def draw(self, slots):
        padded = [
            np.concatenate([each, np.zeros((slots, *each.shape[1:]), each.dtype)])
            for each in self._rest
        ]
        self._rest = Block(*(each[slots:] for each in padded))
        return Block(*(each[:slots] for each in padded))
