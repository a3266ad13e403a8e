"""One of ZeroMQ's connections, as the kernel sees it.

ZeroMQ says nothing of what it throws away when a connection ends, and cannot tell a peer that has
vanished from one that is slow. A second descriptor, which outlives ZeroMQ's own, shows both.
"""

import contextlib
import fcntl
import os
import socket
import struct
import termios
from pathlib import Path
from typing import NamedTuple, Self

from gateway.config.addresses import Endpoint

SILENCE_SECONDS = 15

_TCP_INFO = struct.Struct("BxxB20xI16xI8xI")
_ESTABLISHED, _CLOSED = 1, 7
_LOST_PROBES = 3
_LAST_BUFFER_BYTES = 256 << 20  # or as much of it as `net.core.wmem_max` allows
_KEEPALIVE = {socket.TCP_KEEPIDLE: 10, socket.TCP_KEEPINTVL: 5, socket.TCP_KEEPCNT: 3}


class _TcpInfo(NamedTuple):
    state: int
    probes: int  # of a closed window or an idle connection, unanswered
    unacknowledged: int  # segments
    since_sent_ms: int
    since_acknowledged_ms: int


class Connection:
    def __init__(self, descriptor: int, twin: socket.socket) -> None:
        self.descriptor = descriptor
        self.keys: set[bytes] = set()  # its client's key is among these
        self.is_cut = False  # this end has ended it
        self.was_refused = False
        self._twin, self._inode = twin, os.fstat(twin.fileno()).st_ino
        self._doubted_since: float | None = None

    @classmethod
    def adopt(cls, descriptor: int, endpoint: Endpoint) -> Self | None:
        """None if it has closed already, and its number is free or has gone to something else."""
        try:
            duplicate = os.dup(descriptor)
        except OSError:
            return None
        try:
            twin = socket.socket(fileno=duplicate)
        except OSError:
            os.close(duplicate)
            return None
        with contextlib.suppress(OSError):
            found = twin.getpeername() if endpoint.connects else twin.getsockname()
            if isinstance(place := endpoint.place, Path):
                # A listener goes by the name that it was bound with, which may be another.
                is_ours = (
                    isinstance(found, str) and found if endpoint.connects else found == str(place)
                )
            else:
                is_ours = found[1:2] == (place.port,)
            if is_ours:
                return cls(descriptor, twin)
        twin.close()
        return None

    @property
    def is_over(self) -> bool:
        """Whether ZeroMQ has let go of it."""
        try:
            return os.fstat(self.descriptor).st_ino != self._inode
        except OSError:
            return True

    @property
    def was_reset(self) -> bool:
        info = self._tcp_info()
        return not self.is_cut and info is not None and info.state == _CLOSED

    @property
    def unread_bytes(self) -> int:
        return queued_bytes(self._twin.fileno(), termios.FIONREAD)

    @property
    def unsent_bytes(self) -> int:
        return queued_bytes(self._twin.fileno(), termios.TIOCOUTQ)

    def guard_unread(self) -> None:
        """Probe only a connection that has nothing to lose.

        A probe of a producer that has closed is answered with a reset, on which ZeroMQ discards
        whatever it had not yet read.
        """
        if info := self._tcp_info():
            self.keep_alive(info.state == _ESTABLISHED and not self.unread_bytes)

    def keep_alive(self, probing: bool) -> None:
        """ZeroMQ's own heartbeats lose messages on a socket that stops reading."""
        twin, switch = self._twin, (socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        if twin.family != socket.AF_UNIX and probing != twin.getsockopt(*switch):
            for option, value in _KEEPALIVE.items():
                twin.setsockopt(socket.IPPROTO_TCP, option, value)
            twin.setsockopt(*switch, probing)

    def has_vanished(self, now: float) -> bool:
        """Ask every second or so. A peer that is only slow still answers what is sent to it."""
        if not (info := self._tcp_info()):
            return False
        awaited = info.unacknowledged and info.since_sent_ms < info.since_acknowledged_ms
        answered_at = now - info.since_acknowledged_ms / 1000
        if not awaited and info.probes < _LOST_PROBES:
            self._doubted_since = None
        elif self._doubted_since is None or answered_at > self._doubted_since:
            self._doubted_since = now
        return self._doubted_since is not None and now - self._doubted_since > SILENCE_SECONDS

    def has_taken_all(self) -> bool:
        """At a stop: whether what was written is safe from this end's closing.

        TCP's is, so the kernel is asked to make room for what ZeroMQ still holds. Over ipc, a peer
        that is behind discards what it has not read.
        """
        if self._twin.family == socket.AF_UNIX:
            return not self.unsent_bytes
        self._twin.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _LAST_BUFFER_BYTES)
        return True

    def send_away(self) -> None:
        """The peer hangs up and keeps what it has not written. What it has can still be read."""
        self._shut(socket.SHUT_WR)

    def cut(self) -> None:
        """End it now, with whatever is in it."""
        self._twin.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._shut(socket.SHUT_RDWR)

    def fileno(self) -> int:
        return self._twin.fileno()

    def close(self) -> None:
        self._twin.close()

    def _shut(self, how: int) -> None:
        self.is_cut = True
        with contextlib.suppress(OSError):
            self._twin.shutdown(how)

    def _tcp_info(self) -> _TcpInfo | None:
        if self._twin.family == socket.AF_UNIX:
            return None
        found = self._twin.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        return _TcpInfo(*_TCP_INFO.unpack(found))


def queued_bytes(descriptor: int, request: int) -> int:
    count: int = struct.unpack("i", fcntl.ioctl(descriptor, request, bytes(4)))[0]
    return count
