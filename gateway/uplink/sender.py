"""The gateway's end of the uplink. It runs on the slot loop, and never waits."""

import contextlib
import logging
import math
import secrets
from collections import deque
from dataclasses import dataclass
from typing import cast

import zmq

from gateway.config import Config
from gateway.config.addresses import Endpoint, HostPort
from gateway.config.values import MIB
from gateway.ports.keys import Keys
from gateway.ports.names import Addresses
from gateway.ports.sockets import Sockets
from gateway.store.log import Log
from gateway.uplink import protocol
from gateway.uplink.protocol import Ack, Hello, Packets, Piece, Refusal, Refused
from gateway.uplink.rate import Estimator

log = logging.getLogger(__name__)

_PING_SECONDS = 1.0
_HELLO_AGAIN_SECONDS = 0.5
_CONNECT_MS = 2_000  # TCP's own retries would soon be many seconds apart
_LEAST_UNACKNOWLEDGED, MOST_UNACKNOWLEDGED = 64 << 10, 32 * MIB
_MOST_READS = 1_000
_POLLIN, _EVENTS = int(zmq.POLLIN), int(zmq.EVENTS)


@dataclass(slots=True)
class Unacknowledged:
    serial: int
    channel: int
    packets: int
    size: int
    sent: float


class Sender:
    """Whatever is given to `send` is the sender's to deliver, connected or not."""

    def __init__(
        self, config: Config, keys: Keys, sockets: Sockets, estimator: Estimator | None
    ) -> None:
        assert config.uplink is not None
        self.estimator = estimator
        self.logs: list[Log] = []  # by class
        self.endpoint = config.uplink.dialled
        self.problem: str | None = "not yet connected"
        self.stalled = 0  # a bit for each class, as the receiver last said
        self.round_trip = 0.0
        self.unacknowledged_bytes = self.connections = self.refusals = 0
        self.unread = True
        self.most_bytes = MOST_UNACKNOWLEDGED
        self._hello = Hello(
            site=config.uplink.site, session=secrets.token_hex(8), classes=config.names
        ).encode()
        self._entries: deque[Unacknowledged] = deque()
        self._serial = self._fruitless = 0
        self._heard = self._spoke = self._greeted = self._next_hello = math.inf
        self._logged = ""

        self._socket = sockets.create(zmq.DEALER, self.endpoint, 0)
        self._socket.connect_timeout = _CONNECT_MS
        if config.is_encrypted(self.endpoint):
            keys.visit(self._socket, keys.server)
        place = self.endpoint.place
        self._addresses = Addresses(place) if isinstance(place, HostPort) else None
        self._dialled: str | None = None
        self._dial()
        self.descriptor = self._socket.fileno()

    @property
    def has_room(self) -> bool:
        return self.problem is None and self.unacknowledged_bytes < self.most_bytes

    @property
    def is_empty(self) -> bool:
        return not self._entries

    def limit_to(self, bytes_per_second: float) -> None:
        """Hold no more than the link could carry while a dead connection goes unnoticed."""
        wanted = bytes_per_second * protocol.SILENCE_SECONDS / 2
        self.most_bytes = int(min(max(wanted, _LEAST_UNACKNOWLEDGED), MOST_UNACKNOWLEDGED))

    def next_serial(self) -> int:
        self._serial += 1
        return self._serial

    def send(self, message: Packets | Piece, packets: int, now_ns: int) -> None:
        size, now = len(message.content), now_ns / 1e9
        self._entries.append(Unacknowledged(message.serial, message.channel, packets, size, now))
        self.unacknowledged_bytes += size
        self._write(message.encode(), now)
        if self.estimator:
            self.estimator.note_sent(now, size)

    def listen(self, now_ns: int) -> None:
        """Take in what the receiver has said."""
        now, latest = now_ns / 1e9, None
        for _ in range(_MOST_READS):
            self.unread = bool(cast(int, self._socket.get(_EVENTS)) & _POLLIN)
            if not self.unread:
                break
            try:
                message = protocol.parse(memoryview(self._socket.recv()))
            except Refusal:
                message = Refused("what answers there is not a csac-gateway receiver")
            self._heard = now
            if isinstance(message, Ack):
                latest = message
            elif isinstance(message, Refused):
                latest, self.refusals = None, self.refusals + 1
                self._go_down(f"refused: {message.text}")
                self._next_hello = now + _HELLO_AGAIN_SECONDS
            else:
                latest = None
                self._go_down(self.problem or "the connection was reset")
                self._greet(now)
        if latest:
            self._acknowledge(latest, now_ns)

    def tend(self, now_ns: int) -> None:
        """Once a slot: show that this end is alive, and give up on a connection that is not."""
        now = now_ns / 1e9
        self._heard = min(self._heard, now)
        if now - self._heard > protocol.SILENCE_SECONDS:
            self.listen(now_ns)  # it may be this process that was stalled
        if now - self._heard > self._patience:
            self._fruitless += self.problem is None and bool(self._entries)
            unknown = self._addresses.problem if self._addresses else None
            self._go_down(unknown or "no answer; check the link, the address, and both ends' keys")
            self._dial()
            self._heard, self._next_hello, self.unread = now, math.inf, True
        elif self._dialled is None:
            self._dial()
        elif now >= self._next_hello:
            self._greet(now)
        elif self.problem is None and now - self._spoke > _PING_SECONDS:
            self._write(protocol.PING, now)

    def say_goodbye(self) -> None:
        """So that the site's name is free at once for the next gateway."""
        self._write(protocol.BYE, 0)

    @property
    def _patience(self) -> float:
        """Longer for a handshake, which takes five round trips, and on a link so slow that earlier
        connections were given up before a single message had crossed.
        """
        factor: int = 2 if self.problem else 2 ** min(max(0, self._fruitless - 1), 3)
        return protocol.SILENCE_SECONDS * factor

    def _acknowledge(self, ack: Ack, now_ns: int) -> None:
        now, count = now_ns / 1e9, 0
        while self._entries and self._entries[0].serial <= ack.serial:
            entry = self._entries.popleft()
            self.unacknowledged_bytes -= entry.size
            self.logs[entry.channel].acknowledge(entry.packets, now_ns)
            self.round_trip, count = now - entry.sent, count + 1
        self.stalled, self._fruitless = ack.stalled, 0 if count else self._fruitless
        if self.problem is not None:
            if self._greeted <= now:
                self._resume(now_ns)
        elif count and self.estimator:
            self.estimator.note_acknowledged(now, count)

    def _resume(self, now_ns: int) -> None:
        now = now_ns / 1e9
        self.problem, self._logged, self.connections = None, "", self.connections + 1
        self.round_trip, self._next_hello = now - self._greeted, math.inf
        log.info("uplink to %s: connected", self.endpoint.address)
        if self.estimator:
            self.estimator.restart(now, self.round_trip)
        for each in self.logs:
            each.rewind()
        self._entries.clear()
        self.unacknowledged_bytes = 0

    def _dial(self) -> None:
        if self._dialled:
            with contextlib.suppress(zmq.ZMQError):  # ZeroMQ forgets one whose handshake failed
                self._socket.disconnect(self._dialled)
        place = self._addresses.next() if self._addresses else self.endpoint.place
        if place:
            self._dialled = Endpoint(place).address
            self._socket.ipv6 = "[" in self._dialled
            self._socket.connect(self._dialled)

    def _greet(self, now: float) -> None:
        self._greeted, self._next_hello = now, math.inf
        self._write(self._hello, now)

    def _go_down(self, problem: str) -> None:
        self.problem, self._greeted = problem, math.inf
        if problem not in (self._logged, "not yet connected"):
            self._logged = problem
            log.warning("uplink to %s: %s", self.endpoint.address, problem)

    def _write(self, frame: bytes, now: float) -> None:
        """With no connection it goes nowhere, and the next connection starts with a hello."""
        self._spoke, self.unread = now, True  # a send can swallow the signal of a message
        with contextlib.suppress(zmq.Again):
            self._socket.send(frame, zmq.DONTWAIT)
