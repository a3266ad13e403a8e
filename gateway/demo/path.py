"""A model of a path, which owns no socket or clock. Times are in seconds."""

import random
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Link:
    """The same each way. Its outage is timed from the start of the traffic."""

    outage_start: float
    outage_end: float
    mbps: float = 2
    round_trip_ms: float = 100
    loss: float = 0.02
    buffer_bytes: int = 250_000

    @property
    def bytes_a_second(self) -> float:
        return self.mbps * 125_000

    @property
    def delay(self) -> float:
        return self.round_trip_ms / 2_000

    def is_down(self, time: float) -> bool:
        return self.outage_start <= time < self.outage_end


class Way[Packet]:
    """One direction: a tail-drop buffer, a bottleneck, loss, and then delay.

    A packet's fate is worked out when it enters. `finish` is given when the bottleneck starts on a
    packet and its size, and says when it has been sent. `is_lost` is given that time.
    """

    def __init__(
        self,
        finish: Callable[[float, int], float],
        buffer: int,
        delay: float,
        is_lost: Callable[[float], bool],
    ) -> None:
        self.flying: deque[tuple[float, Packet]] = deque()  # with when each comes out
        self._finish, self._room, self._delay, self._is_lost = finish, buffer, delay, is_lost
        self._queue: deque[tuple[float, int]] = deque()  # when each leaves the buffer, and its size

    def room(self, now: float) -> int:
        while self._queue and self._queue[0][0] <= now:
            self._room += self._queue.popleft()[1]
        return self._room

    def take(self, packet: Packet, size: int, now: float) -> None:
        if size > self.room(now):
            return
        leaves = self._finish(self._queue[-1][0] if self._queue else now, size)
        self._queue.append((leaves, size))
        self._room -= size
        if not self._is_lost(leaves):
            self.flying.append((leaves + self._delay, packet))

    def arrivals(self, now: float) -> Iterator[Packet]:
        while self.flying and self.flying[0][0] <= now:
            yield self.flying.popleft()[1]


def for_datagrams(link: Link, clock: Callable[[float], float]) -> Way[bytes]:
    """It loses some at random, and all that leave in the outage. `clock` gives the link's time."""
    return Way(
        lambda start, size: start + size / link.bytes_a_second,
        link.buffer_bytes,
        link.delay,
        lambda leaves: link.is_down(clock(leaves)) or random.random() < link.loss,
    )


def for_segments(link: Link, clock: Callable[[float], float]) -> Way[tuple[int, bytes]]:
    """It loses nothing, as a relay cannot make TCP send again. The outage only pauses it."""

    def finish(start: float, size: int) -> float:
        end = start + size / link.bytes_a_second
        if clock(start) < link.outage_end and clock(end) > link.outage_start:
            return end + link.outage_end - max(clock(start), link.outage_start)
        return end

    return Way(finish, link.buffer_bytes, link.delay, lambda _: False)
