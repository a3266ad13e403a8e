"""The gateway's end of the session. It is handed times and messages, and has no socket or clock.

It keeps no packets. Those in flight are in their class's log, which it acknowledges and rewinds.
"""

import heapq
import secrets
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from gateway.core.records import MOST_FLYING, NEVER
from gateway.store.log import Log
from gateway.store.packets import Packets
from gateway.uplink import protocol, stream
from gateway.uplink.carriers.interface import CONTROL, Connection, Problem
from gateway.uplink.outflow import Outflow
from gateway.uplink.pacing.pacer import Pacer
from gateway.uplink.packing import Effort
from gateway.uplink.protocol import Copy, Delivered, Hello, Refusal, Report, Stalled, Welcome

_SECOND = 1_000_000_000
_STALLED_SECONDS = 5  # between checks, while only a consumer at the far end is awaited
_UNREPORTED_BYTES = 400  # that keepalives may come to, before one asks for a report
_NO_ANSWER = Problem("silence", "no answer from the receiver; check the link")


@dataclass
class _Class:
    log: Log
    outflow: Outflow
    acknowledged: int = 0  # packets, through the session
    written: int = 0  # bytes of its stream, on this connection
    released: int = 0
    # After each write that is still in flight: how many packets were whole, and `written`.
    writes: deque[tuple[int, int]] = field(default_factory=deque)
    next: tuple[int, int] | None = None  # the origin and number that the receiver expects
    is_acknowledged: bool = False  # by its consumer, at the far end
    copies: tuple[int, int] = (0, 0)  # how many, and the time between them


class Session:
    def __init__(
        self, logs: dict[str, Log], pacer: Pacer, splits: bool, keepalive_s: float, effort: Effort
    ) -> None:
        self.is_open = False  # the receiver has welcomed this connection
        self.verdict: Problem | None = None  # why the connection has to be dropped
        self.stalled = 0  # a bit for each class, as the receiver last said
        self.connections = self.written = 0  # the second in bytes, as they are on the link
        self.packet_bytes = 1_000.0  # a moving mean of those written
        # Makes a control message, given the time, to share a datagram with the next packets.
        self.rider: Callable[[int], bytes] | None = None
        self._names, self.outflows = list(logs), [Outflow(effort) for _ in logs]
        self._classes = [_Class(*each) for each in zip(logs.values(), self.outflows, strict=True)]
        self._gathered_ns, self._sent_ns = NEVER, 0  # when what is gathered is due, and last went
        self._pacer, self._splits, self._keepalive_s = pacer, splits, keepalive_s
        self._name = secrets.token_hex(8)
        self._connection: Connection | None = None
        self._control, self._has_report = bytearray(), False
        self._copies: list[tuple[int, Copy]] = []  # a heap, by when each is due
        self._asked_ns = self._pinged_ns = NEVER  # since when an answer has been awaited

    @property
    def unacknowledged_bytes(self) -> int:
        return sum(each.written - each.released for each in self._classes)

    @property
    def acknowledged(self) -> list[bool]:
        return [each.is_acknowledged for each in self._classes]

    @property
    def due_ns(self) -> int:
        """When `flush` next has something to send."""
        return min(self._gathered_ns, self._copies[0][0] if self._copies else NEVER)

    @property
    def has_excess(self) -> bool:
        return any(each.excess for each in self.outflows)

    def open(self, connection: Connection, now_ns: int) -> Session:
        self._connection, self._control, self._has_report = connection, bytearray(), False
        self._asked_ns = self._pinged_ns = now_ns
        self._pacer.restart(now_ns, connection.handshake_ns)
        counts = {name: c.acknowledged for name, c in zip(self._names, self._classes, strict=True)}
        hello = Hello(
            session=self._name, classes=counts, splits=self._splits, keepalive_s=self._keepalive_s
        )
        connection.write(CONTROL, protocol.frame(hello))
        return self

    def is_ready(self, index: int) -> bool:
        each, connection = self._classes[index], self._connection
        if not (connection and self.is_open) or self.stalled >> index & 1:
            return False
        whole = each.writes[-1][1] - each.released if each.writes else 0  # a larger packet must end
        has_room = whole < protocol.MOST_UNACKNOWLEDGED and each.log.flying < MOST_FLYING
        return has_room and not each.outflow.excess and connection.has_room(index + 1)

    def send(self, index: int, packets: Packets) -> int:
        """Gather a class's next packets. Returns how many are whole, and so will be in flight."""
        each, content = self._classes[index], stream.encode(packets)
        assert self.is_open
        if not packets.begun and each.next != (packets.origin, packets.number):
            content = stream.number(packets) + content
        each.outflow.add(content)
        self._gathered_ns = min(self._gathered_ns, self._sent_ns + each.outflow.linger_ns)
        whole = len(packets.records) - (packets.unfinished > 0)
        each.written += len(content)
        each.next = packets.origin, packets.number + whole
        if whole:
            size = len(content) * each.outflow.packer.ratio / whole
            self.packet_bytes += (size - self.packet_bytes) * min(1, whole / 16)
            before = each.writes[-1][0] if each.writes else each.acknowledged
            each.writes.append((before + whole, each.written))
        return whole

    def tell(self, message: bytes, now_ns: int) -> None:
        """Send a control message, which the receiver answers with a report."""
        assert self._connection is not None
        self._connection.write(CONTROL, message)
        self._asked_ns = min(self._asked_ns, now_ns)

    def send_excess(self, most: int, now_ns: int) -> int:
        """Returns how many bytes that was."""
        before = self.written
        for index, each in enumerate(self.outflows):
            self._write(index, each.take_excess(most - (self.written - before)), now_ns)
        return self.written - before

    def copies(self, index: int) -> int:
        sends = self._connection and self._connection.sends_copies
        return self._classes[index].copies[0] if sends else 0

    def set_copies(self, index: int, copies: tuple[int, int]) -> None:
        self._classes[index].copies = copies

    def flush(self, now_ns: int, is_behind: bool = False) -> None:
        """Classes with slack wait for one another, unless the link `is_behind` with its queues."""
        if connection := self._connection:
            if self._gathered_ns < NEVER:
                self._send_gathered(now_ns, is_behind)
            while self._copies and self._copies[0][0] <= now_ns:
                connection.post(heapq.heappop(self._copies)[1].encode())
            if marks := connection.flush(now_ns):
                self._pacer.note_sent(now_ns, marks)

    def tend(self, now_ns: int) -> None:
        """Every so often: ask whether the receiver is there, and give up if it does not say."""
        if not (connection := self._connection):
            return
        if connection.heard_ns > self._asked_ns and self.is_open:
            self._asked_ns = NEVER
        flying = sum(bool(each.writes) << index for index, each in enumerate(self._classes))
        is_waiting = self._asked_ns < NEVER or flying & ~self.stalled
        interval_s = 1 if is_waiting else _STALLED_SECONDS if self.stalled else NEVER
        interval_ns = min(interval_s, self._keepalive_s) * _SECOND
        if now_ns - self._asked_ns > self._pacer.patience_ns:
            self.verdict = _NO_ANSWER
        elif now_ns - max(connection.heard_ns, self._pinged_ns) > interval_ns:
            # QUIC's own acknowledgement is answer enough, and is half the size of a report.
            is_idle = not is_waiting and self._pacer.in_flight < _UNREPORTED_BYTES
            connection.post(protocol.PONG if is_idle and connection.sends_copies else protocol.PING)
            self._asked_ns, self._pinged_ns = min(self._asked_ns, now_ns), now_ns

    def on_data(self, channel: int, offset: int, data: bytes, now_ns: int) -> None:
        self._control += data
        try:
            for message in protocol.unframe(self._control):
                if not self.verdict:
                    self._obey(message, now_ns)
        except (Refusal, ValueError) as error:
            self._name = secrets.token_hex(8)  # whatever it knows of this session is no use
            self.verdict = Problem("protocol", f"the receiver is at fault: {error}")

    def on_note(self, note: bytes, now_ns: int) -> None:
        try:
            message = protocol.parse(note)
        except Refusal:
            return
        if isinstance(message, Report):
            self._pacer.note_report(now_ns, *message)
            self._has_report = True
        elif message == protocol.PING and self._connection:
            self._connection.post(protocol.PONG)

    def on_closed(self, problem: Problem, now_ns: int) -> None:
        self._connection, self.is_open, self.verdict, self.stalled = None, False, None, 0
        self._copies, self._gathered_ns, self.rider = [], NEVER, None
        for each in self.outflows:
            each.restart()

    def _obey(self, message: protocol.Message, now_ns: int) -> None:
        if isinstance(message, Delivered) and 0 < message.channel <= len(self._classes):
            latest_ns = now_ns - self._pacer.least_round_trip_ns // 2
            time_ns = self._pacer.own_time(message.time_ns) if self._has_report else latest_ns
            self._acknowledge(
                self._classes[message.channel - 1], message.packets, min(time_ns, latest_ns)
            )
        elif isinstance(message, Stalled):
            self.stalled = message.classes
        elif isinstance(message, Welcome) and not self.is_open:
            self._resume(message, now_ns)
        elif message == protocol.LEAVING:
            self.verdict = Problem("closed", "the receiver has stopped")
        else:
            raise ValueError("it sent a message out of turn")

    def _acknowledge(self, each: _Class, packets: int, time_ns: int) -> None:
        each.log.acknowledge(packets, time_ns)
        each.acknowledged += packets
        while each.writes and each.writes[0][0] <= each.acknowledged:
            each.released = each.writes.popleft()[1]

    def _resume(self, welcome: Welcome, now_ns: int) -> None:
        for each, progress in zip(self._classes, welcome.classes, strict=True):
            time_ns = (
                now_ns - self._pacer.least_round_trip_ns // 2 - min(max(progress.age_ns, 0), NEVER)
            )
            self._acknowledge(each, max(-1, progress.packets - each.acknowledged), time_ns)
            each.log.rewind(progress.offset)
            each.written = each.released = 0
            each.writes.clear()
            each.next, each.is_acknowledged = None, bool(progress.is_acknowledged)
        self.is_open, self.connections = True, self.connections + 1

    def _send_gathered(self, now_ns: int, is_behind: bool) -> None:
        ready = [(index, each) for index, each in enumerate(self.outflows) if each.gathered]
        is_due = is_behind or now_ns >= self._gathered_ns
        if not is_due and sum(each.expected_bytes for _, each in ready) < self._pacer.burst:
            return
        is_light = not is_behind and now_ns >= self._sent_ns + protocol.UNHURRIED_NS
        is_unhurried = is_light and all(each.linger_ns for _, each in ready)
        for index, each in ready:
            self._write(index, each.pack(is_unhurried), now_ns)
        self._gathered_ns, self._sent_ns = NEVER, now_ns

    def _write(self, index: int, content: bytes, now_ns: int) -> None:
        if not (content and (connection := self._connection)):
            return
        connection.write(index + 1, content)
        if rider := self.rider:
            self.rider = None
            self.tell(rider(now_ns), now_ns)
        outflow, (count, gap_ns) = self.outflows[index], self._classes[index].copies
        most = connection.max_note_bytes - protocol.COPY_HEADER_BYTES
        for start in range(0, len(content) if count and connection.sends_copies else 0, most):
            copy = Copy(index + 1, outflow.offset + start, content[start : start + most])
            for number in range(1, count + 1):
                heapq.heappush(self._copies, (now_ns + number * gap_ns, copy))
        outflow.offset += len(content)
        self.written += len(content)
        self._asked_ns = min(self._asked_ns, now_ns)
