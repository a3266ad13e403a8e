"""A TCP port or Unix socket of the receiver, and its end of the connections made there."""

import errno
import functools
import logging
import os
import resource
import socket
import ssl
from pathlib import Path

from gateway.ports.sockets import require_vacant
from gateway.uplink.carriers import problems
from gateway.uplink.carriers.frames import Type
from gateway.uplink.carriers.handshake import Doorkeeper
from gateway.uplink.carriers.interface import CONTROL, Arrival, Place, Problem
from gateway.uplink.carriers.lobby import Lobby
from gateway.uplink.carriers.problems import Failure
from gateway.uplink.carriers.sockets import bound, describe
from gateway.uplink.carriers.tcp_link import MARK, TcpLink, ip_bytes
from gateway.uplink.carriers.tcp_pipe import Pipe
from gateway.uplink.carriers.tls import server_context

log = logging.getLogger(__name__)

_RESERVED_FILES, _QUIET_NS = 32, 60_000_000_000
_MAX_ACCEPTS, _BACKLOG = 16, 4096
_PAUSE_NS = 100_000_000
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


class _Accepted(TcpLink):
    """Every pipe begins as one of these. A class's is then handed to the one that it joins."""

    def __init__(
        self, lobby: Lobby, made: socket.socket, context: ssl.SSLContext, peer: str, now_ns: int
    ) -> None:
        super().__init__(lobby, Doorkeeper(lobby.keys), peer, now_ns)
        self._lobby = lobby
        self._pipes[CONTROL] = Pipe(self._reactor, made, context, self._on_control)
        self._offsets: dict[int, int] = {}
        self._marks_received = 0

    def _advance(self, now_ns: int) -> None:
        if self.has_ended:
            return
        if not self.is_secure and self._pipes[CONTROL].is_secure:
            self._secured(self._lobby.certificate.binding, now_ns)
        if self.handshake.is_complete and not self.is_open:
            self._open(now_ns)

    def _on_other(self, kind: int, body: bytes, now_ns: int) -> None:
        if kind == Type.MARK and self.is_open and len(body) == MARK.size:
            (mark,) = MARK.unpack(body)
            received = ip_bytes(sum(pipe.received_bytes for pipe in self._pipes.values()), mark)
            self._marks_received += 1
            arrived_ns = self._pipes[CONTROL].arrived_ns
            self._latest = Arrival(mark, arrived_ns, self._marks_received, received)
        elif kind == Type.JOIN and body and not self.handshake.site:
            self._hand_over(body[0], body[1:], now_ns)
        else:
            self._shake(kind, body, now_ns)

    def _hand_over(self, channel: int, token: bytes, now_ns: int) -> None:
        host = self._lobby.admitted.get(token)
        if not isinstance(host, _Accepted):
            raise Failure(Problem("reset", "the connection to be joined has ended"))
        if channel in host._pipes or channel > host.handshake.channels:
            raise Failure(problems.foreign("a channel that cannot be joined"))
        pipe = host._pipes[channel] = self._pipes.pop(CONTROL)
        self.fail(Problem("closed", "joined"), now_ns, tell_peer=False)
        host._offsets[channel] = 0
        pipe.on_event = functools.partial(host._on_class, channel)
        pipe.on_event(pipe, self._frames.rest(), now_ns)

    def _on_class(self, channel: int, pipe: Pipe, data: bytes, now_ns: int) -> None:
        if data:
            self.heard_ns = self._now_ns = now_ns
            offset = self._offsets[channel]
            self._offsets[channel] += len(data)
            self.handler.on_data(channel, offset, data, now_ns)
        if pipe.problem and not self.has_ended:
            self._on_class_ended(pipe.problem, now_ns)

    def _awaits_data(self) -> bool:
        ended = sum(bool(self._pipes[channel].problem) for channel in self._offsets)
        return self.is_open and ended < self.handshake.channels


class TcpServer:
    def __init__(self, lobby: Lobby, place: Place, ipc_mode: int) -> None:
        """Raises `OSError` or `GatewayError`."""
        self._lobby, self._place = lobby, place
        self._context = server_context(lobby.certificate)
        if isinstance(place, Path):
            self._socket = _bound_to_path(place, ipc_mode)
        else:
            self._socket = bound(place, socket.SOCK_STREAM)
        self._socket.listen(_BACKLOG)
        self._quiet_until_ns = 0
        self._resume(0)

    def close(self) -> None:
        self._lobby.reactor.ignore(self._socket.fileno())
        self._socket.close()
        if isinstance(self._place, Path):
            self._place.unlink(missing_ok=True)

    def _accept(self, now_ns: int) -> None:
        for _ in range(_MAX_ACCEPTS):
            try:
                made, address = self._socket.accept()
            except OSError as error:
                if error.errno in _EXHAUSTED and not self._lobby.evict(now_ns):
                    self._pause(now_ns)
                return
            if self._is_last(made, now_ns) or not self._lobby.make_room(now_ns):
                made.close()
                continue
            made.setblocking(False)
            peer = str(self._place) if isinstance(self._place, Path) else describe(address)
            self._lobby.enter(_Accepted(self._lobby, made, self._context, peer, now_ns), now_ns)

    def _is_last(self, made: socket.socket, now_ns: int) -> bool:
        """The last descriptors are kept for ZeroMQ, which aborts if it cannot accept a consumer."""
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if made.fileno() < limit - max(_RESERVED_FILES, limit // 8):
            return False
        if now_ns >= self._quiet_until_ns:
            self._quiet_until_ns = now_ns + _QUIET_NS
            log.warning("%s: new sites are turned away; raise the limit on open files", self._place)
        self._lobby.evict(now_ns)
        return True

    def _pause(self, now_ns: int) -> None:
        """The socket stays readable while nothing can be accepted, and the loop would spin."""
        self._lobby.reactor.ignore(self._socket.fileno())
        self._lobby.reactor.call_by(now_ns + _PAUSE_NS, self._resume)

    def _resume(self, _now_ns: int) -> None:
        self._lobby.reactor.watch(self._socket.fileno(), self._accept)


def _bound_to_path(path: Path, mode: int) -> socket.socket:
    require_vacant(path)
    path.unlink(missing_ok=True)
    made = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    umask = os.umask(0o777 & ~mode)
    try:
        made.bind(str(path))
    except OSError:
        made.close()
        raise
    finally:
        os.umask(umask)
    return made
