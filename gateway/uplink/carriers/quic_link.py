"""A connection over QUIC."""

from aioquic.quic.events import ConnectionTerminated
from aioquic.quic.packet import QuicErrorCode

from gateway.config.addresses import HostPort
from gateway.uplink.carriers import problems
from gateway.uplink.carriers.frames import Frames
from gateway.uplink.carriers.handshake import Handshake
from gateway.uplink.carriers.interface import CONTROL, Arrival, Problem
from gateway.uplink.carriers.link import MAX_HELD_BYTES, Link, Owner
from gateway.uplink.carriers.meter import Meter
from gateway.uplink.carriers.problems import Failure
from gateway.uplink.carriers.quic_engine import NOTE, Engine
from gateway.uplink.carriers.quic_streams import InOrder, Piece
from gateway.uplink.carriers.sockets import Address, describe, numeric
from gateway.uplink.carriers.udp import Ancillary, Batch, Udp, header_bytes

_STRANGER_HELD_BYTES = 16 << 10
# Packet numbers are sent in 16 bits, which tell apart only 32,768.
_MAX_UNACKNOWLEDGED = 30_000
_MAX_READS = 64


class QuicLink(Link):
    sends_copies = True
    # A datagram, less the longest header, the tag and the frame's own bytes.
    max_note_bytes = 1158

    def __init__(
        self, owner: Owner, handshake: Handshake, engine: Engine, udp: Udp, to: Address, now_ns: int
    ) -> None:
        super().__init__(owner, handshake, describe(to), now_ns)
        self.engine, self._udp, self._to = engine, udp, to
        self._source: Ancillary = []
        self._control, self._frames = InOrder(), Frames()
        self._is_pending = True
        self._sent_bytes = self._received_bytes = 0
        # Marks up to the first count as received: they were the handshake's.
        self._first_mark = self._highest_mark = self._marks_received = 0
        # The datagrams that told the peer of the end.
        self.last_words: list[bytes] = []

    def write(self, channel: int, data: bytes) -> None:
        if self.has_ended:
            return
        self._is_pending = True
        if channel == CONTROL:
            self.engine.send_stream_data(0, data)
        else:
            self.engine.outbox.write(channel, data)

    def post(self, note: bytes) -> None:
        self._check_note(note)
        if not self.has_ended:
            self._is_pending = True
            self.engine.send_datagram_frame(note)

    def has_room(self, channel: int) -> bool:
        engine = self.engine
        if self.has_ended or engine.unacknowledged_packets >= _MAX_UNACKNOWLEDGED:
            return False
        return engine.outbox.has_room(channel)

    def receive(self, batch: Batch, now_ns: int) -> None:
        now_ns = self._now_ns = max(now_ns, self._now_ns, batch.arrived_ns)
        engine, overhead, was_open = self.engine, header_bytes(batch.sender), self.is_open
        heard = False
        for datagram in batch.datagrams:
            if (mark := engine.take(datagram, batch.sender, now_ns / 1e9)) is not None:
                heard = True
                self._count(mark, len(datagram) + overhead, batch.arrived_ns)
        if heard or not self.is_secure:
            self.heard_ns, self.is_answered = now_ns, engine.is_answered
            self._follow(batch)
        try:
            self._digest(now_ns)
        except Failure as failure:
            self.fail(failure.problem, now_ns)
        if engine.ending:
            self.fail(self.handshake.believe(_explain(engine.ending)), now_ns)
        if self.has_ended:
            return
        if not was_open or engine.is_urgent():
            self._is_pending = True
            self._reactor.call_by(0, self._on_timer)
        else:
            self._arm()

    def _binding(self) -> bytes:
        return self.engine.peer_binding()

    def _count(self, mark: int, ip_bytes: int, arrived_ns: int) -> None:
        self._received_bytes += ip_bytes
        if not self.is_open:
            self._first_mark = self._marks_received = max(mark, self._first_mark)
        elif mark > self._first_mark:
            self._marks_received += 1
            if mark > self._highest_mark:
                self._highest_mark = mark
                self._latest = Arrival(mark, arrived_ns, self._marks_received, self._received_bytes)

    def _follow(self, batch: Batch) -> None:
        if batch.sender == self.engine.get_peer_address():
            self._source = batch.source

    def _digest(self, now_ns: int) -> None:
        if not self.is_secure and self.engine.is_secure and not self.engine.ending:
            self._secured(self._binding(), now_ns)
        pieces, self.engine.pieces = self.engine.pieces, []
        for channel, offset, data in _joined(pieces):
            if self.has_ended or not self.is_secure:
                return
            if channel == CONTROL:
                self._on_control(self._control.add(offset, data), now_ns)
            elif channel == NOTE:
                if self.is_open:  # it may have overtaken the welcome
                    self.handler.on_note(data, now_ns)
            elif self.is_open and channel <= self.handshake.channels:
                self.handler.on_data(channel, offset, data, now_ns)
            else:
                raise Failure(problems.foreign("data on a channel that is not open"))

    def _on_control(self, data: bytes, now_ns: int) -> None:
        is_known = self.is_open or self.engine.configuration.is_client
        if self._control.held_bytes > (MAX_HELD_BYTES if is_known else _STRANGER_HELD_BYTES):
            raise Failure(problems.foreign("too much data behind a gap"))
        if not self.is_open:
            self._frames.feed(data)
            while not self.handshake.is_complete:
                if not (message := self._frames.next()):
                    return
                if not self.engine.ending:
                    self._shake(*message, now_ns)
            if least := self.engine.get_statistics().min_rtt:  # not lengthened by a loss
                self.handshake_ns = min(self.handshake_ns, int(least * 1e9))
            self._open(now_ns)
            data = self._frames.rest()
        self._deliver_control(data, now_ns)

    def _say(self, message: bytes) -> None:
        self.write(CONTROL, message)

    def _send(self, now_ns: int) -> None:
        if self._is_pending:
            self._transmit(now_ns)
            self._arm()

    def _transmit(self, now_ns: int) -> list[bytes]:
        self._is_pending, self._now_ns = False, max(now_ns, self._now_ns)
        datagrams = self.engine.give(self._now_ns / 1e9)
        if (to := self.engine.get_peer_address() or self._to) != self._to:
            self._to, self.peer = to, describe(to)
        self._udp.send(datagrams, to, self._source)
        overhead = header_bytes(to)
        is_marked = self.is_open and self.engine.configuration.is_client
        for mark, datagram in enumerate(datagrams, self.engine.next_number - len(datagrams)):
            if is_marked:
                self._sent_bytes += len(datagram) + overhead
                self._marks.append((mark, self._sent_bytes))
        return datagrams

    def _arm(self) -> None:
        engine = self.engine
        if engine.held_control_bytes > MAX_HELD_BYTES or (
            self.is_secure and engine.unacknowledged_packets > 2 * _MAX_UNACKNOWLEDGED
        ):
            self._reactor.call_by(0, self._give_up)
        if (due := engine.get_timer()) is not None:
            # A microsecond late, so that rounding cannot make it early.
            self._reactor.call_by(int(due * 1e9) + 1000, self._on_timer)

    def _give_up(self, now_ns: int) -> None:
        self.fail(problems.UNREAD, now_ns)

    def _on_timer(self, now_ns: int) -> None:
        self._now_ns = max(now_ns, self._now_ns)
        due = self.engine.get_timer()
        if due is not None and due <= self._now_ns / 1e9:
            self.engine.handle_timer(self._now_ns / 1e9)
            self._is_pending = True
        if self.engine.ending:
            self.fail(_explain(self.engine.ending), now_ns)
            return
        if self._is_pending:
            self._transmit(now_ns)
        self._arm()

    def _release(self, farewell: Problem | None, now_ns: int) -> None:
        self._reactor.cancel(self._on_timer)
        self._reactor.cancel(self._give_up)
        if farewell and self.is_answered:
            if not self.engine.ending:
                self._transmit(now_ns)
                self.engine.close(problems.code_of(farewell.kind), reason_phrase=farewell.text)
            self.last_words = self._transmit(now_ns)


class DialledQuic(QuicLink):
    """The gateway's end, which has a socket to itself."""

    def __init__(
        self, owner: Owner, handshake: Handshake, place: HostPort, meter: Meter, now_ns: int
    ) -> None:
        """Raises `OSError`."""
        family, to = numeric(place)
        udp = Udp.dialling(family, meter)
        super().__init__(owner, handshake, Engine(), udp, to, now_ns)
        self._reactor.watch(udp.descriptor, self._read)
        self.engine.connect(to, now_ns / 1e9)
        self._send(now_ns)

    @property
    def trouble(self) -> str:
        return self._udp.trouble

    def _read(self, now_ns: int) -> None:
        for _ in range(_MAX_READS):
            if self.has_ended or not (batch := self._udp.receive(now_ns)):
                return
            if batch.sender == self._to:
                self.receive(batch, now_ns)

    def _release(self, farewell: Problem | None, now_ns: int) -> None:
        super()._release(farewell, now_ns)
        self._reactor.ignore(self._udp.descriptor)
        self._udp.close()


def _joined(pieces: list[Piece]) -> list[Piece]:
    """Neighbours as one, since the session's cost is mostly by the call."""
    if len(pieces) < 2:
        return pieces
    runs: list[tuple[int, int, list[bytes]]] = []
    follows = None
    for channel, offset, data in pieces:
        if channel != NOTE and (channel, offset) == follows:
            runs[-1][2].append(data)
        else:
            runs.append((channel, offset, [data]))
        follows = channel, offset + len(data)
    return [(channel, offset, b"".join(parts)) for channel, offset, parts in runs]


def _explain(ending: ConnectionTerminated) -> Problem:
    if ending.frame_type is None:  # closed by the application
        return problems.from_code(ending.error_code, ending.reason_phrase)
    if ending.reason_phrase == "Stateless reset":
        return Problem("reset", "the receiver has restarted, or has given up this connection")
    if ending.error_code in (
        QuicErrorCode.APPLICATION_ERROR,
        QuicErrorCode.INTERNAL_ERROR,
        QuicErrorCode.NO_VIABLE_PATH,
    ):
        cause = problems.printable(ending.reason_phrase) or "given up in the handshake"
        return Problem("reset", f"the connection ended ({cause}); the gateway dials again")
    return problems.foreign(ending.reason_phrase or f"QUIC error {ending.error_code:#x}")
