"""One class's way into the uplink, in the place of an egress socket."""

from dataclasses import dataclass
from time import monotonic_ns

import numpy as np

from gateway.core.records import DELAY_EDGES_NS, NEVER, Ints
from gateway.jit import kernel
from gateway.scheduler import Scheduler
from gateway.uplink.protocol import Packets, Piece
from gateway.uplink.sender import Sender, Unacknowledged
from gateway.wire.spool import Spool, reach

# Only whole messages are acknowledged, so a large one would look like a dead connection.
_MESSAGE_BYTES = 16 << 10


@dataclass
class _Begun:
    """A packet that is leaving in pieces. It is out of the spool, but still heads its queue."""

    content: memoryview
    arrival_ns: Ints
    offset: int = 0
    expired: bool = False


class Channel:
    """Packets that were sent = `acknowledged` + `expired` + those still unacknowledged."""

    def __init__(self, sender: Sender, scheduler: Scheduler, index: int) -> None:
        self.descriptor = sender.descriptor
        self.acknowledged = self.expired = self.resent = 0
        self.delays = np.zeros(len(DELAY_EDGES_NS), np.int64)  # from received to acknowledged
        self.delay_ns = _count_delays(self.delays, np.zeros(0, np.int64), 0)
        self._sender, self._scheduler, self._index = sender, scheduler, index
        self._overhead = scheduler.config.link.overhead_bytes
        self._begun: _Begun | None = None
        sender.owners.append(self)
        reach(np.zeros(1, np.uint8), 0, 0, 0)  # loads the kernel

    def is_ready(self) -> bool:
        return self._sender.has_room and not self._sender.stalled >> self._index & 1

    def send(self, spool: Spool, count: int) -> int:
        """Carry out the plan, all of it: `count` packets, and then any part of the next."""
        paid = self._scheduler.planned_part(self._index)
        if not count and not paid:
            return 0
        now_ns = monotonic_ns()
        arrivals_ns = self._scheduler.arrivals(self._index, count + (paid > 0), now_ns)
        # Several messages a slot give the estimator several acknowledgements.
        most = min(self._scheduler.piece_bytes if self._sender.estimator else NEVER, _MESSAGE_BYTES)
        done = 0
        if self._begun and count:
            self._send_pieces(self._begun, len(self._begun.content), most, now_ns)
            self.expired += self._begun.expired
            self._begun, done = None, 1
        while done < count:
            content, packets, size = spool.take(count - done, most)
            own_ns = arrivals_ns[done : done + packets]
            if len(content) > 2 * _MESSAGE_BYTES:
                self._send_pieces(_Begun(content, own_ns), len(content), _MESSAGE_BYTES, now_ns)
            else:
                message = Packets(self._index, self._sender.next_serial(), content)
                units = max(packets, size + packets * self._overhead)
                self._sender.send(Unacknowledged(message, units, own_ns), now_ns)
            done += packets
        if paid:
            begun = self._begun = self._begun or _Begun(spool.take(1, 1)[0], arrivals_ns[count:])
            self._send_pieces(begun, min(paid, len(begun.content) - 1), most, now_ns)
        return count

    def acknowledge(self, entry: Unacknowledged, now_ns: int) -> None:
        if packets := _ended(entry):
            self.acknowledged += packets
            self.delay_ns += _count_delays(self.delays, entry.arrivals_ns, now_ns)

    def refresh(self, entries: list[Unacknowledged], now_ns: int) -> None:
        expire_ms = self._scheduler.config.classes[self._index].expire_ms
        oldest_ns = now_ns - (round(expire_ms * 1e6) if expire_ms else NEVER)
        if self._begun and self._begun.arrival_ns[0] <= oldest_ns:
            self._begun.expired = True
        for entry in entries:
            stale = int(np.searchsorted(entry.arrivals_ns, oldest_ns, "right"))
            self.expired += min(stale, _ended(entry))
            self.resent += max(0, _ended(entry) - stale)
            if stale == len(entry.arrivals_ns):
                entry.units = 0
            elif stale:
                content = entry.message.content
                _, start, size = reach(np.frombuffer(content, np.uint8), 0, stale, len(content))
                entry.message = entry.message._replace(content=content[start:])
                entry.units, entry.arrivals_ns = (
                    max(1, entry.units - size),
                    entry.arrivals_ns[stale:],
                )

    def _send_pieces(self, begun: _Begun, end: int, most: int, now_ns: int) -> None:
        while begun.offset < end and not begun.expired:
            stop = end if end - begun.offset < 2 * most else begun.offset + most
            content, serial = begun.content[begun.offset : stop], self._sender.next_serial()
            message = Piece(self._index, serial, begun.offset, len(begun.content), content)
            units = len(content) + self._overhead * (stop == len(begun.content))
            self._sender.send(Unacknowledged(message, units, begun.arrival_ns), now_ns)
            begun.offset = stop


def _ended(entry: Unacknowledged) -> int:
    """How many packets end in a message."""
    message = entry.message
    if isinstance(message, Piece):
        return int(message.offset + len(message.content) == message.total)
    return len(entry.arrivals_ns)


@kernel
def _count_delays(counts: Ints, arrivals_ns: Ints, now_ns: int) -> float:
    total_ns, bucket = 0.0, 0
    for index in range(len(arrivals_ns) - 1, -1, -1):  # from the newest, so delays only grow
        while now_ns - arrivals_ns[index] > DELAY_EDGES_NS[bucket]:
            bucket += 1
        counts[bucket] += 1
        total_ns += now_ns - arrivals_ns[index]
    return total_ns
