"""One class of one site, from bytes in any order to packets that wait for a consumer.

Nothing here has been acknowledged, so the gateway still has all of it, unless it has gone.
"""

import heapq
from collections import deque
from typing import NamedTuple

import numpy as np

from gateway.store.packets import MAX_FRAMES, WORD, Bytes, Packets
from gateway.uplink.protocol import MAX_WIRE_BYTES, MOST_UNACKNOWLEDGED, Progress, Refusal
from gateway.uplink.stream import decode

_MOST_BYTES = MAX_WIRE_BYTES + 4 * MOST_UNACKNOWLEDGED  # more than an honest gateway can send
_FRAGMENT_BYTES = 128  # what keeping one costs, beyond its content
_HEADER_BYTES = WORD * MAX_FRAMES + 1  # a gateway counts a packet's progress without its headers


class Held(NamedTuple):
    packets: Packets
    size: int  # that they keep in memory
    arrived_ns: int
    is_malformed: bool  # multipart, which a batch egress cannot carry


class Inbox:
    """Received = delivered + malformed + returned + held."""

    def __init__(self, label: Bytes, max_frames: int) -> None:
        self.label = label  # the frame that goes before each delivery, if any
        self.held: deque[Held] = deque()
        self.received = self.received_bytes = self.delivered = self.malformed = self.returned = 0
        self.held_packets = self.held_bytes = 0
        self.orphans = 0  # the first of those held, which are from an earlier session
        self.unreported: list[tuple[int, int]] = []  # packets delivered, and when
        self._max_frames = max_frames
        self._count = self._delivered_ns = 0  # through the session
        self._buffer, self._end = bytearray(), 0  # the stream's last bytes, and its length so far
        self._early: list[tuple[int, bytes]] = []  # a heap of what came before its turn
        self._early_bytes = 0

    def resume(self, acknowledged: int, is_new: bool, splits: bool, now_ns: int) -> Progress:
        """Start on a new connection, of the same session or of a new one."""
        is_known = not is_new and acknowledged <= self._count
        if not is_known:
            self._count, self.orphans = acknowledged, self.held_packets
        is_next = is_known and splits and self.held_packets == self.orphans
        del self._buffer[max(0, len(self._buffer) - _HEADER_BYTES) if is_next else 0 :]
        while self.held_packets > self.orphans:
            self.returned += self._forget(self.held.pop())
        self._end, self._early, self._early_bytes, self.unreported = 0, [], 0, []
        return Progress(self._count, len(self._buffer), now_ns - self._delivered_ns)

    def add(self, offset: int, data: bytes) -> None:
        """Take part of the stream, which may repeat or overlap others. Raises `Refusal`."""
        if offset > self._end:
            heapq.heappush(self._early, (offset, data))
            self._early_bytes += len(data) + _FRAGMENT_BYTES
        else:
            self._extend(offset, data)
            while self._early and self._early[0][0] <= self._end:
                self._early_bytes -= len(self._early[0][1]) + _FRAGMENT_BYTES
                self._extend(*heapq.heappop(self._early))
        if self._early_bytes + len(self._buffer) + self.held_bytes > _MOST_BYTES:
            raise Refusal("limit", "it goes on sending a class that has not been acknowledged")

    def sort_out(self, now_ns: int) -> None:
        """Hold the packets that have come whole."""
        records, end = decode(np.frombuffer(self._buffer, np.uint8), self._max_frames)
        if not end:
            return
        data = np.frombuffer(self._buffer[:end], np.uint8)
        del self._buffer[:end]
        self.received += len(records)
        self.received_bytes += int(records["size"].sum())
        self.held_packets += len(records)
        self.held_bytes += end
        bad = records["frames"] < 0
        runs = np.split(records, np.flatnonzero(np.diff(bad)) + 1) if bad.any() else [records]
        for run in runs:
            size = end if run is runs[-1] else 0
            self.held.append(Held(Packets(run, data), size, now_ns, run["frames"].item(0) < 0))

    def release(self, count: int, now_ns: int) -> None:
        """The first `count` packets of the first that are held have gone."""
        first = self.held[0]
        if first.is_malformed:
            self.malformed += count
        else:
            self.delivered += count
        if count == len(first.packets.records):
            self._forget(self.held.popleft())
        else:
            self.held[0] = first._replace(packets=first.packets.after(count))
            self.held_packets -= count
        if self.orphans:
            self.orphans -= count
            return
        self._count, self._delivered_ns = self._count + count, now_ns
        if self.unreported and self.unreported[-1][1] == now_ns:
            count += self.unreported.pop()[0]
        self.unreported.append((count, now_ns))

    def _extend(self, offset: int, data: bytes) -> None:
        if offset + len(data) > self._end:
            self._buffer += data[self._end - offset :]
            self._end = offset + len(data)

    def _forget(self, held: Held) -> int:
        self.held_packets -= len(held.packets.records)
        self.held_bytes -= held.size
        return len(held.packets.records)
