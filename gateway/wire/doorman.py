"""Decides who may connect to the data sockets, and counts who comes and goes."""

import contextlib
import fcntl
import logging
import math
import os
import socket as system
import stat
import struct
import termios
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import zmq
from zmq.utils import z85

from gateway.config.addresses import Endpoint
from gateway.config.host import Host
from gateway.wire.keys import Keys

log = logging.getLogger(__name__)

_HANDSHAKE_SECONDS = 10
_OPENED = zmq.EVENT_ACCEPTED | zmq.EVENT_CONNECTED
_FAILED = (
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)
_WATCHED = _OPENED | _FAILED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
_REDIAL_SECONDS = 1
_LOG_SECONDS = 60


@dataclass(eq=False)
class Connection:
    inode: int  # tells this connection from a later one with the same descriptor
    keys: set[bytes] = field(default_factory=set)  # its client's key is among these
    twin: int | None = None  # a second descriptor, which outlives ZeroMQ's own


class Door:
    """The connections to one endpoint.

    ZeroMQ says which descriptors it accepts, and asks about keys, but does not link the two. So a
    key is noted against each connection that has yet to be identified: nearly always just one.
    """

    def __init__(self, endpoint: Endpoint, asks_for_keys: bool) -> None:
        self.endpoint, self._asks_for_keys = endpoint, asks_for_keys
        self.connections: dict[int, Connection] = {}
        self.disconnects = self.failures = self.unread_bytes = 0
        # Over ipc, a ZeroMQ that is full throws away what it has not read when its peer hangs up.
        self._counts_unread = isinstance(endpoint.place, Path) and not endpoint.connects
        self.stranded_since: float | None = None  # a connection ended, and no new one was tried
        self._unidentified: list[Connection] = []
        self._keys_shown = 0
        self._quiet_until = 0.0

    def note_event(self, event: int, descriptor: int) -> None:
        self.stranded_since = time.monotonic() if event == zmq.EVENT_DISCONNECTED else None
        if event & _OPENED:
            self._close(descriptor)
            self.connections[descriptor] = Connection(_inode(descriptor))
            if self._counts_unread:
                with contextlib.suppress(OSError):  # it has closed already
                    self.connections[descriptor].twin = os.dup(descriptor)
            if self._asks_for_keys:
                self._unidentified.append(self.connections[descriptor])
        elif event == zmq.EVENT_DISCONNECTED:
            self._close(descriptor)
            self.disconnects += 1
        elif event & _FAILED:
            self.failures += 1
            if time.monotonic() > self._quiet_until:
                self._quiet_until = time.monotonic() + _LOG_SECONDS
                log.warning(
                    "%s: a peer has the wrong key, or none, or is not ZeroMQ", self.endpoint
                )

    def let_go(self) -> None:
        """Close the twins, which would keep open the connections that the gateway ends."""
        self._counts_unread = False
        for connection in self.connections.values():
            if connection.twin is not None:
                os.close(connection.twin)
                connection.twin = None

    def _close(self, descriptor: int) -> None:
        connection = self.connections.pop(descriptor, None)
        if connection is None or connection.twin is None:
            return
        unread = _unread_bytes(connection.twin)
        os.close(connection.twin)
        if unread and not self.unread_bytes:
            log.warning(
                "%s: a producer hung up while the gateway was behind, and ZeroMQ discarded %d "
                "bytes from it; use TCP, or keep it connected. More like it are only counted",
                *(self.endpoint, unread),
            )
        self.unread_bytes += unread

    def note_key(self, key: bytes) -> None:
        for connection in self._unidentified:
            connection.keys.add(key)
        self._keys_shown += 1
        if self._keys_shown >= len(self._unidentified):  # each has shown one
            self._unidentified, self._keys_shown = [], 0

    def expel(self, keys: frozenset[bytes]) -> None:
        """Cut every connection that may belong to one of `keys`."""
        for descriptor, connection in self.connections.items():
            if connection.keys & keys:
                with contextlib.suppress(OSError), system.socket(fileno=os.dup(descriptor)) as twin:
                    if _inode(twin.fileno()) == connection.inode:
                        twin.shutdown(system.SHUT_RDWR)

    def forget_closed(self) -> None:
        """With no key left to ask about, a connection that has closed will never show one."""
        still = [each for each in self._unidentified if each in self.connections.values()]
        self._keys_shown = max(0, self._keys_shown - (len(self._unidentified) - len(still)))
        self._unidentified = still


class Doorman:
    """The ZAP handler of a context, and the monitor of its sockets. It fails closed."""

    def __init__(self, config: Host, keys: Keys, context: zmq.Context[zmq.Socket[bytes]]) -> None:
        self.keys = keys
        self.doors: list[Door] = []
        self._config, self._context = config, context
        self._lock = threading.Lock()
        self._watched: list[zmq.Socket[bytes]] = []
        self._monitors: list[zmq.Socket[bytes]] = []
        self._zap = context.socket(zmq.REP)
        self._zap.bind("inproc://zeromq.zap.01")

    def watch(self, endpoint: Endpoint, socket: zmq.Socket[bytes]) -> None:
        """Take charge of a socket that is about to be opened on `endpoint`."""
        number = len(self.doors)
        socket.handshake_ivl = 1000 * _HANDSHAKE_SECONDS
        if self._config.is_encrypted(endpoint) and endpoint.connects:
            self.keys.visit(socket, self.keys.server)
        elif self._config.is_encrypted(endpoint):
            self.keys.serve(socket, domain=b"%d" % number)
        socket.monitor(f"inproc://door{number}", _WATCHED)
        monitor = self._context.socket(zmq.PAIR)
        monitor.rcvhwm = 0  # ZeroMQ's thread would wait for a full monitor
        monitor.connect(f"inproc://door{number}")
        self.doors.append(Door(endpoint, bool(socket.curve_server)))
        self._watched.append(socket)
        self._monitors.append(monitor)

    def allow(self, keys: Keys) -> None:
        """Replace the list of clients, and disconnect any that it no longer has."""
        with self._lock:
            revoked = self.keys.clients - keys.clients
            self.keys = replace(self.keys, names=keys.names)
            for door in self.doors:
                door.expel(revoked)

    def let_go(self) -> None:
        """Call it before parting from any peer."""
        with self._lock:
            for door in self.doors:
                door.let_go()

    def stranded(self) -> list[Door]:
        """Connecting endpoints that ZeroMQ has given up on, as it does after a failed handshake."""
        since = time.monotonic() - _REDIAL_SECONDS
        connecting = [door for door in self.doors if door.endpoint.connects]
        return [door for door in connecting if (door.stranded_since or math.inf) < since]

    def redial(self, door: Door) -> None:
        """Connect again. Call it on the thread that uses the socket."""
        door.stranded_since = None
        self._watched[self.doors.index(door)].connect(door.endpoint.address)

    @contextlib.contextmanager
    def on_duty(self) -> Iterator[None]:
        """Answer from a thread, until the block ends."""
        stop, stopped = system.socketpair()
        thread = threading.Thread(target=self._serve, args=[stopped.fileno()], daemon=True)
        with stop, stopped:
            thread.start()
            try:
                yield
            finally:
                for socket in self._watched:
                    socket.disable_monitor()
                stop.shutdown(system.SHUT_WR)
                thread.join()
                self.let_go()

    def _serve(self, stopped: int) -> None:
        poller = zmq.Poller()
        for source in (*self._monitors, self._zap, stopped):
            poller.register(source, zmq.POLLIN)
        while stopped not in (ready := dict(poller.poll())):
            with self._lock:
                # Events first: a connection is always reported before its key is asked about.
                for door, monitor in zip(self.doors, self._monitors, strict=True):
                    while monitor.poll(0):
                        door.note_event(*struct.unpack("=HI", monitor.recv_multipart()[0]))
                if self._zap in ready:
                    self._zap.send_multipart(self._verdict(self._zap.recv_multipart()))
                if not self._zap.poll(0):
                    for door in self.doors:
                        door.forget_closed()

    def _verdict(self, request: list[bytes]) -> list[bytes]:
        """ZeroMQ RFC 27."""
        version, number, domain, _address, _identity, mechanism, *credentials = request
        key = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
        if key:
            self.doors[int(domain)].note_key(key)
        status = [b"200", b"OK"] if key in self.keys.clients else [b"400", b"not an allowed client"]
        return [version, number, *status, key, b""]  # the key is the connection's User-Id


def _inode(descriptor: int) -> int:
    try:
        return os.fstat(descriptor).st_ino
    except OSError:  # already closed
        return 0


def _unread_bytes(descriptor: int) -> int:
    try:
        # A connection that closed at once may have left its number to some other file.
        is_socket = stat.S_ISSOCK(os.fstat(descriptor).st_mode)
        count: int = struct.unpack("i", fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))[0]
    except OSError:
        return 0
    return count if is_socket else 0
