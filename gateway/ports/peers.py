"""The connections to one ZeroMQ endpoint, and the count of what was lost as they ended."""

import contextlib
import logging
import math
import time
from typing import cast

import zmq

from gateway.config.addresses import Endpoint, HostPort
from gateway.ports.connection import Connection
from gateway.ports.listener import Listener
from gateway.ports.names import Addresses

log = logging.getLogger(__name__)

_OPENED = zmq.EVENT_ACCEPTED | zmq.EVENT_CONNECTED
_FAILED = (
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)
EVENTS = (
    _OPENED | _FAILED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED | zmq.EVENT_LISTENING
)

_REDIAL_SECONDS = 1
_ADDRESS_SECONDS = 4  # that each of a name's addresses is given to answer
_LOG_SECONDS = 60
_LITTLE_BYTES = 6_000


class Peers:
    """`redial` is for the thread that uses the socket, and the rest for the monitor's.

    ZeroMQ says which descriptors it accepts, and asks about keys, but does not link the two. So a
    key is noted against each connection that has yet to be identified: nearly always just one.
    """

    def __init__(self, endpoint: Endpoint, socket: zmq.Socket[bytes], is_egress: bool) -> None:
        self.endpoint, self.socket, self.socket_kind = endpoint, socket, socket.type
        self.are_producers, self.are_consumers = socket.type == zmq.PULL, is_egress
        self._acknowledge = socket.type == zmq.ROUTER  # so nothing is lost with a connection
        self.connections: dict[int, Connection] = {}
        self.ending: dict[Connection, float] = {}  # about to be closed, if not by the time given
        self.listener: Listener | None = None
        self.disconnects = self.failures = self.resets = self.unread_bytes = self.unsent_bytes = 0
        self.is_leaving = False
        # Set by the slot loop while it holds producers back: the messages that it has read so far.
        self.read_while_behind: int | None = None
        self._twins: set[int] = set()
        self._newcomers, self._newcomers_since = 0, 0
        self._mark, self._asks_for_keys = socket.rcvhwm, bool(socket.curve_server)
        self._unidentified: list[Connection | None] = []
        self._keys_shown, self._has_just_failed = 0, False
        self._quiet_until: dict[str, float] = {}
        self._stranded_since = math.inf  # a connection ended, and ZeroMQ has tried no other
        self._dialled, self._next_address = endpoint.address, math.inf
        self._addresses: Addresses | None = None
        if endpoint.needs_lookup:
            self._addresses, self._next_address = Addresses(cast(HostPort, endpoint.place)), 0.0

    def note_event(self, event: int, descriptor: int) -> None:
        now = time.monotonic()
        self._stranded_since = now if event == zmq.EVENT_DISCONNECTED else math.inf
        if event == zmq.EVENT_LISTENING:
            self.listener = Listener(self.endpoint, descriptor)
        elif event & _OPENED:
            self._open(descriptor)
        elif event == zmq.EVENT_DISCONNECTED:
            self.disconnects += 1
            if connection := self.connections.get(descriptor):
                connection.was_refused, self.ending[connection] = self._has_just_failed, now + 1
        elif event & _FAILED:
            self.failures += 1
            self.warn("a peer has the wrong key, or none, or is not ZeroMQ")
        self._has_just_failed = bool(event & _FAILED)

    def note_key(self, key: bytes) -> None:
        for connection in filter(None, self._unidentified):
            connection.keys.add(key)
        self._keys_shown += 1
        if self._keys_shown >= len(self._unidentified):  # each has shown one
            self._unidentified, self._keys_shown = [], 0

    def forget_closed(self) -> None:
        """With no key left to ask about, a connection that has closed will never show one."""
        still: list[Connection | None] = [
            each for each in self._unidentified if each in self.connections.values()
        ]
        self._keys_shown = max(0, self._keys_shown - (len(self._unidentified) - len(still)))
        self._unidentified = still

    def sweep(self, now: float) -> None:
        """ZeroMQ reports the end of a connection a moment before it closes it."""
        for connection, until in list(self.ending.items()):
            if connection.is_over:
                self._settle(connection)
            elif now > until:  # the report was of an earlier one with the same descriptor
                connection.was_refused = False
                del self.ending[connection]

    def patrol(self, now: float) -> None:
        for connection in list(self.connections.values()):
            if connection.is_over:
                self._settle(connection)
            elif self.are_producers:
                connection.guard_unread()
            elif not connection.is_cut and connection.has_vanished(now):
                self.unsent_bytes += (unsent := 0 if self._acknowledge else connection.unsent_bytes)
                connection.cut()
                self.warn("a peer has vanished, and at least %d bytes sent to it are lost", unsent)

    def unread_newcomers(self) -> int:
        """Producers that came while the gateway was behind, whose messages ZeroMQ may still hold.

        It reads them in turn, so by a mark's worth of turns it has all that they brought.
        """
        read, turn = self.read_while_behind, len(self.connections) + self._newcomers
        if read is None or read - self._newcomers_since > self._mark * turn:
            self._newcomers = 0
        return self._newcomers

    def is_any_clear(self) -> bool:
        """Whether some consumer has taken nearly all that was written to it. From any thread."""
        with contextlib.suppress(OSError, ValueError):  # one has just closed
            return any(
                each.unsent_bytes < _LITTLE_BYTES for each in list(self.connections.values())
            )
        return False

    def send_away(self) -> None:
        """Part from the producers for good. What they have written can still be read."""
        self.is_leaving = True
        if self.listener:
            self.listener.bar(True)
            for connection in self.connections.values():
                connection.send_away()

    def expel(self, keys: frozenset[bytes]) -> None:
        """Cut every connection that may belong to one of `keys`."""
        for connection in self.connections.values():
            if connection.keys & keys:
                connection.cut()

    def close(self) -> None:
        for connection in list(self.connections.values()):
            self._settle(connection)
        if self.listener:
            self.listener.close()

    @property
    def needs_redial(self) -> bool:
        """ZeroMQ gives up after a failed handshake, and knows only one of a name's addresses."""
        due = min(self._stranded_since + _REDIAL_SECONDS, self._next_address) < time.monotonic()
        return due and self.endpoint.connects and not self.connections and not self.is_leaving

    def redial(self) -> None:
        if self._addresses:
            in_use = cast(int, self.socket.events) & (zmq.POLLIN | zmq.POLLOUT)
            if in_use or not (place := self._addresses.next()):
                return
            with contextlib.suppress(zmq.ZMQError):
                self.socket.disconnect(self._dialled)
            self._dialled, self.socket.ipv6 = f"tcp://{place}", ":" in place.host
            self._next_address = time.monotonic() + _ADDRESS_SECONDS
        self._stranded_since = math.inf
        self.socket.connect(self._dialled)

    def warn(self, text: str, *arguments: object) -> None:
        if time.monotonic() > self._quiet_until.get(text, 0):
            self._quiet_until[text] = time.monotonic() + _LOG_SECONDS
            log.warning(f"%s: {text}", self.endpoint, *arguments)

    def _open(self, descriptor: int) -> None:
        connection = self.connections.get(descriptor)
        if connection and connection.is_over:
            self._settle(connection)
        if descriptor in self.connections:  # it was adopted on the report of an earlier one
            self.connections[descriptor].was_refused = False
        elif descriptor in self._twins:  # it has closed, and its number has been taken from here
            connection = None
        elif connection := Connection.adopt(descriptor, self.endpoint):
            self.connections[descriptor] = connection
            self._twins.add(connection.fileno())
            connection.keep_alive(True)
            if self.is_leaving and self.listener:
                connection.send_away()
        if self._asks_for_keys:
            self._unidentified.append(connection)
        if (read := self.read_while_behind) is not None:
            self._newcomers, self._newcomers_since = self._newcomers + 1, read

    def _settle(self, connection: Connection) -> None:
        del self.connections[connection.descriptor]
        self.ending.pop(connection, None)
        self._twins.remove(connection.fileno())
        if self.are_producers and not connection.was_refused:
            if unread := connection.unread_bytes:
                self.unread_bytes += unread
                self.warn("a connection ended, and ZeroMQ discarded %d bytes of it unread", unread)
            if connection.was_reset:
                self.resets += 1
                self.warn("a producer's connection was reset, so what it had not yet sent is lost")
        connection.close()
