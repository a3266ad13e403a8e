"""One class of one site, from bytes in any order to packets that wait for a consumer.

Nothing here has been acknowledged, so the gateway still has all of it, unless it has gone. What it
sends again is recognised by its number, and is acknowledged in its turn, after the original.
"""

from collections import deque
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from gateway.store.packets import MAX_FRAMES, WORD, Bytes, Packets, blank
from gateway.uplink.carriers.quic_streams import InOrder
from gateway.uplink.packing import Unpacker
from gateway.uplink.protocol import MAX_WIRE_BYTES, MOST_UNACKNOWLEDGED, Refusal
from gateway.uplink.stream import NUMBER, decode, is_numbered

_MOST_BYTES = MAX_WIRE_BYTES + 4 * MOST_UNACKNOWLEDGED  # more than an honest gateway can send
_HEADER_BYTES = WORD * MAX_FRAMES + 1  # a gateway counts a packet's progress without its headers
_ORIGINS = 64  # runs of a gateway whose packets are recognised


class Fate(Enum):
    DELIVERED = auto()
    MALFORMED = auto()  # multipart, which a `batch` egress cannot carry
    REPEATED = auto()


class Held(NamedTuple):
    packets: Packets
    size: int  # that they keep in memory
    arrived_ns: int
    fate: Fate


class Inbox:
    """Received = delivered + malformed + repeated + held."""

    def __init__(self, label: Bytes, max_frames: int, on_change: Callable[[Inbox], None]) -> None:
        self.label = label  # the frame that goes before each delivery, if any
        self.waiting: deque[Held] = deque()
        self.handed: deque[Held] = deque()  # to a consumer that has yet to acknowledge them
        self.fates = dict.fromkeys(Fate, 0)
        self.received = self.received_bytes = self.held_packets = self.held_bytes = 0
        self.orphans = 0  # the first of those held, which are from an earlier session
        self.unreported: list[tuple[int, int]] = []  # packets delivered, and when
        self._max_frames, self._on_change = max_frames, on_change
        self._stale = 0  # the first of those held, which came on an earlier connection
        self._count = self._delivered_ns = 0  # through the session
        self._origin = self._number = 0  # of the stream's next packet
        self._seen: dict[int, int] = {}  # by origin, the number past the highest
        self._buffer, self._unpacker = bytearray(), Unpacker()  # the stream's last bytes
        self._order = InOrder()

    @property
    def delivered(self) -> int:
        return self.fates[Fate.DELIVERED]

    @property
    def malformed(self) -> int:
        return self.fates[Fate.MALFORMED]

    @property
    def repeated(self) -> int:
        return self.fates[Fate.REPEATED]

    @property
    def is_unhurried(self) -> bool:
        return self._unpacker.is_unhurried and not self._order.held_bytes

    def resume(self, acknowledged: int, is_new: bool, splits: bool) -> tuple[int, int, int]:
        """Start on a new connection, of the same session or of a new one.

        Returns the packets delivered, the bytes here of the next, and when the last was delivered.
        """
        is_known = not is_new and acknowledged <= self._count
        is_next = is_known and splits and not self.held_packets
        while self.waiting and self.waiting[-1].fate == Fate.REPEATED:
            self._forget(self.waiting.pop())
        if not is_known:
            self._count, self.orphans = acknowledged, self.held_packets
        self._stale, self.orphans = self.held_packets, min(self.orphans, self.held_packets)
        del self._buffer[max(0, len(self._buffer) - _HEADER_BYTES) if is_next else 0 :]
        self._order, self._unpacker, self.unreported = InOrder(), Unpacker(), []
        return self._count, len(self._buffer), self._delivered_ns

    def add(self, offset: int, data: bytes) -> None:
        """Take part of the stream, which may repeat or overlap others. Raises `Refusal`."""
        if data := self._order.add(offset, data):
            for content in self._unpacker.unpack(data):
                self._buffer += content
                self._check_room()
        else:
            self._check_room()

    def sort_out(self, now_ns: int) -> None:
        """Hold the packets that have come whole."""
        while self._buffer:
            if is_numbered(self._buffer):
                _, self._origin, self._number = NUMBER.unpack_from(self._buffer)
                del self._buffer[: NUMBER.size]
                continue
            records, end = decode(np.frombuffer(self._buffer, np.uint8), self._max_frames)
            if not end:
                return
            self._hold(Packets(records, np.frombuffer(self._buffer[:end], np.uint8)), now_ns)
            del self._buffer[:end]

    def hand_over(self, count: int) -> None:
        """The first `count` packets of the first that are waiting have gone to a consumer."""
        self.handed.append(_take(self.waiting, count))

    def acknowledge(self, count: int, delivered_ns: int) -> None:
        """Release the oldest that were handed over, and any behind them that need no consumer."""
        released = 0
        while self.handed and (count or self.handed[0].fate != Fate.DELIVERED):
            is_delivered = self.handed[0].fate == Fate.DELIVERED
            done = self._forget(
                _take(self.handed, count) if is_delivered else self.handed.popleft()
            )
            count, released = count - done * is_delivered, released + done
        self.orphans -= min(released, self.orphans)
        self._stale, released = max(0, self._stale - released), max(0, released - self._stale)
        if released:
            self._count, self._delivered_ns = self._count + released, delivered_ns
            if self.unreported and self.unreported[-1][1] == delivered_ns:
                released += self.unreported.pop()[0]
            self.unreported.append((released, delivered_ns))
        self._on_change(self)

    def rewind(self) -> None:
        self.waiting.extendleft(reversed(self.handed))
        self.handed.clear()
        self._on_change(self)

    def _hold(self, packets: Packets, now_ns: int) -> None:
        records, seen = packets.records, self._seen.pop(self._origin, 0)
        repeats = min(len(records), max(0, seen - self._number))
        self._number += len(records)
        self._seen[self._origin] = max(seen, self._number)
        if len(self._seen) > _ORIGINS:
            del self._seen[next(iter(self._seen))]
        self.received += len(records)
        self.received_bytes += int(records["size"].sum())
        self.held_packets += len(records)
        if repeats:
            self.waiting.append(Held(blank(repeats, 0), 0, now_ns, Fate.REPEATED))
        if len(records := records[repeats:]):
            bad = records["frames"] < 0
            runs = np.split(records, np.flatnonzero(np.diff(bad)) + 1) if bad.any() else [records]
            for run in runs:
                fate = Fate.MALFORMED if run["frames"].item(0) < 0 else Fate.DELIVERED
                size = len(packets.data) if run is runs[-1] else 0
                self.waiting.append(Held(Packets(run, packets.data), size, now_ns, fate))
            self.held_bytes += len(packets.data)

    def _check_room(self) -> None:
        if self._order.held_bytes + len(self._buffer) + self.held_bytes > _MOST_BYTES:
            raise Refusal("limit", "it goes on sending a class that has not been acknowledged")

    def _forget(self, held: Held) -> int:
        count = len(held.packets.records)
        self.fates[held.fate] += count
        self.held_packets -= count
        self.held_bytes -= held.size
        return count


def _take(line: deque[Held], most: int) -> Held:
    """Up to `most` packets of the first in line. Its memory is counted with the last of them."""
    if most >= len((first := line[0]).packets.records):
        return line.popleft()
    line[0] = first._replace(packets=first.packets.after(most))
    return first._replace(packets=first.packets.first(most), size=0)
