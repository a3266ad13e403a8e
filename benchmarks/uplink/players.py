"""Many sites in one process. Each has a real `Dialler` and speaks the session's protocol, but has
no scheduler, and keeps nothing to send again.
"""

import random
import secrets
import struct
from collections import deque
from time import monotonic_ns

from benchmarks.uplink.traffic import ALARM, OTHER, SIZES, payload
from gateway.config.addresses import HostPort
from gateway.ports.keys import Keys, read_key
from gateway.system.tuning import allow_more_files, settle_in
from gateway.system.waiting import wait
from gateway.uplink import protocol
from gateway.uplink.carriers.dialler import Dialler
from gateway.uplink.carriers.interface import CONTROL
from gateway.uplink.carriers.reactor import Reactor
from gateway.uplink.packing import Effort, Packer

_SECOND, _KEEPALIVE_S = 1_000_000_000, 25.0
_DIAL_GAP_NS = 20_000_000  # between one process's sites
_FLOOD_PACKETS = 62  # in each write
_WINDOW_BYTES = 100_000  # stands in for rate control, which the carriers leave to their owner
_PACKER = Packer(Effort(lambda: 0))  # it does not compress, so all can share it
_PACKET = struct.pack("<I", SIZES[ALARM]) + payload(OTHER, 0, SIZES[ALARM])
_FIGURES = protocol.frame(
    protocol.Setup(
        policy="strict",
        is_fallback=False,
        limits=[(0.01, 0.005), (None, None)],
    )
) + protocol.frame(protocol.Figures(*[10**6] * 5, [protocol.Counts(10**6, 9, 9, 9, 10**6, 9)] * 2))


class _Player:
    """Poisson alarms at the shared `rate`; or, given a class and Mbit/s, a flood."""

    def __init__(self, reactor, scheme, place, name, keys, rate, flood):
        self._reactor, self._rate, self._flood = reactor, rate, flood
        self._dialler = Dialler(scheme, place, name, 2, keys, self._open)
        self._connection, self._is_welcome = None, False

    def start(self, now_ns):
        self._reactor.watch(self._dialler.descriptor, self._attend)
        self._attend(now_ns)
        self._reactor.call_by(now_ns + self._gap_ns(), self._send)
        self._reactor.call_by(now_ns + _SECOND, self._keep_alive)

    def on_data(self, channel, offset, data, now_ns):
        self._control += data
        for message in protocol.unframe(self._control):
            if isinstance(message, protocol.Welcome):
                self._is_welcome = True
                self._connection.write(CONTROL, _FIGURES)
            elif isinstance(message, protocol.Stalled):
                self._stalled = message.classes
            elif isinstance(message, protocol.Delivered):
                self._unacknowledged[message.channel - 1] -= message.packets * len(_PACKET)

    def on_note(self, note, now_ns):
        message = protocol.parse(note)
        if message == protocol.PING:
            self._connection.post(protocol.PONG)
        elif isinstance(message, protocol.Report):
            while self._marks and self._marks[0][0] <= message.mark:
                self._marks.popleft()

    def on_closed(self, problem, now_ns):
        self._connection, self._is_welcome = None, False

    def _open(self, connection, now_ns):
        self._connection, self._control, self._marks = connection, bytearray(), deque()
        self._stalled, self._unacknowledged = 0, [0, 0]
        hello = protocol.Hello(
            session=secrets.token_hex(8),
            classes={"alarm": 0, "bulk": 0},
            splits=False,
            keepalive_s=_KEEPALIVE_S,
        )
        connection.write(CONTROL, protocol.frame(hello))
        return self

    def _attend(self, now_ns):
        self._dialler.attend(now_ns)
        self._flush(now_ns)

    def _flush(self, now_ns):
        if self._connection:
            self._marks += self._connection.flush(now_ns)
        self._reactor.call_by(self._dialler.due_ns, self._attend)

    def _gap_ns(self):
        if self._flood:
            return round(_FLOOD_PACKETS * SIZES[ALARM] * 8_000 / self._flood[1])
        return round(random.expovariate(self._rate.value) * _SECOND)

    def _send(self, now_ns):
        index, count = (self._flood[0], _FLOOD_PACKETS) if self._flood else (ALARM, 1)
        if self._is_welcome and self._may_send(index):
            self._connection.write(index + 1, _PACKER.pack(_PACKET * count))
            self._unacknowledged[index] += len(_PACKET) * count
            self._flush(now_ns)
        self._reactor.call_by(now_ns + self._gap_ns(), self._send)

    def _may_send(self, index):
        in_flight = self._marks[-1][1] - self._marks[0][1] if self._marks else 0
        return (
            not self._stalled >> index & 1
            and self._unacknowledged[index] < protocol.MOST_UNACKNOWLEDGED
            and in_flight < _WINDOW_BYTES
            and self._connection.has_room(index + 1)
        )

    def _keep_alive(self, now_ns):
        due_ns = now_ns + _SECOND
        if self._connection:
            due_ns = max(due_ns, self._connection.heard_ns + round(_KEEPALIVE_S * _SECOND))
            if due_ns == now_ns + _SECOND:
                self._connection.post(protocol.PING)
                self._flush(now_ns)
        self._reactor.call_by(due_ns, self._keep_alive)


def play(folder, scheme, port, names, rate, flood=None):
    allow_more_files()
    reactor, place, players = Reactor(), HostPort("127.0.0.1", port), []
    server = read_key(folder / "hub.key", secret=False)
    for name in names:
        file = folder / "sites" / f"{name}.key_secret"
        keys = Keys(read_key(file, secret=False), read_key(file, secret=True), server)
        players.append(_Player(reactor, scheme, place, name, keys, rate, flood))
    settle_in()
    for index, player in enumerate(players):
        reactor.call_by(monotonic_ns() + index * _DIAL_GAP_NS, player.start)
    while True:
        wait([reactor.descriptor], reactor.due_ns - monotonic_ns())
        reactor.run(monotonic_ns())
