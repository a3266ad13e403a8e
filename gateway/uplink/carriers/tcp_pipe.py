"""One TLS connection over a stream socket, which never blocks.

The uplink has its own rate control, so the kernel's should stand aside. Reno does until something
is lost: it paces nothing, and doubles its window whenever that is used. BBR paces by a rate that it
is slow to raise, and stalls to probe the round trip. But it stands loss, so it takes over then.
"""

import contextlib
import fcntl
import socket
import ssl
import struct
import sys
from collections.abc import Callable

from gateway.uplink.carriers import problems
from gateway.uplink.carriers.certificate import ALPN, binding_of
from gateway.uplink.carriers.interface import Problem
from gateway.uplink.carriers.reactor import Reactor
from gateway.uplink.carriers.sockets import SO_TIMESTAMPNS, arrival_ns, prefer

_READ_BYTES = 128 << 10
_SIOCOUTQNSD = 0x894B
# Written and not yet flushed; flushed and not yet sent by the kernel.
_LITTLE_UNFLUSHED, _LITTLE_UNSENT = 256 << 10, 8 << 10
_LINGER_NS = 5_000_000_000
_ZEROMQ_GREETING = 0xFF
_TCP_INFO = struct.Struct("=xB74xI20xI")  # tcpi_ca_state, _snd_ssthresh and _total_retrans
_TIMED_OUT, _NO_THRESHOLD = 4, 0x7FFFFFFF  # TCP_CA_Loss and TCP_INFINITE_SSTHRESH


class Pipe:
    def __init__(
        self,
        reactor: Reactor,
        made: socket.socket,
        context: ssl.SSLContext,
        on_event: Callable[[Pipe, bytes, int], None],
    ) -> None:
        """`on_event` gets what was read, which is nothing if only the pipe's state has changed."""
        self.on_event, self._reactor, self._socket = on_event, reactor, made
        self._is_tcp = self._is_lossless = made.family != socket.AF_UNIX
        if self._is_tcp:
            prefer(made, socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            prefer(made, socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
            prefer(made, socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        serves = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=serves)
        self._unflushed, self._backlog = bytearray(), bytearray()
        self.is_connected, self.is_secure = serves, False
        self.problem: Problem | None = None
        self.resent_segments = self._all_resent = 0  # the first leaves out those for mere stalls
        self.sent_bytes = self.received_bytes = self.arrived_ns = 0
        self._is_writing, self._is_leaving, self._is_drained = not serves, False, True
        reactor.watch(made.fileno(), self._on_ready, self._is_writing)

    @property
    def held_bytes(self) -> int:
        return len(self._unflushed) + len(self._backlog)

    def peer_binding(self) -> bytes:
        return binding_of(self._tls.getpeercert(binary_form=True) or b"")

    def write(self, data: bytes) -> None:
        self._unflushed += data

    def has_room(self) -> bool:
        if self.problem or self._backlog or len(self._unflushed) >= _LITTLE_UNFLUSHED:
            return False
        if self._is_tcp and not self._is_drained:
            unsent = fcntl.ioctl(self._socket, _SIOCOUTQNSD, bytes(4))
            self._is_drained = int.from_bytes(unsent, sys.byteorder) <= _LITTLE_UNSENT
        return self._is_drained or not self._is_tcp

    def flush(self) -> None:
        if self.problem:
            return
        if self._unflushed and self.is_secure:
            with contextlib.suppress(ssl.SSLError):  # reading reports why
                self._tls.write(self._unflushed)
            self._unflushed.clear()
        if self._outgoing.pending:
            self.sent_bytes += self._outgoing.pending
            self._backlog += self._outgoing.read()
        if self._backlog:
            self._is_drained = False
            if self._is_tcp:
                self._check_for_loss()
            try:
                del self._backlog[: self._socket.send(self._backlog, socket.MSG_NOSIGNAL)]
            except BlockingIOError:
                pass
            except OSError:  # reading reports it, after whatever the peer said last
                self._backlog.clear()
        if self._is_writing != bool(self._backlog):
            self._is_writing = bool(self._backlog)
            self._reactor.watch(self._socket.fileno(), self._on_ready, self._is_writing)
        if self._is_leaving and not self._backlog:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)

    def leave(self, now_ns: int) -> None:
        """Close once the peer has. Closing on unread bytes would reset, and lose what is unsent."""
        if self.problem or not self.is_secure:
            self.close()
            return
        self._is_leaving = True
        self.flush()
        self._reactor.call_by(now_ns + _LINGER_NS, self.close)
        self._reactor.at_close[self.close] = None

    def close(self, _now_ns: int = 0) -> None:
        if self._socket.fileno() >= 0:
            self.problem = self.problem or Problem("closed", "closed by this end")
            self._reactor.cancel(self.close)
            self._reactor.at_close.pop(self.close, None)
            self._reactor.ignore(self._socket.fileno())
            with contextlib.suppress(OSError):
                self._socket.recv(_READ_BYTES)
            self._socket.close()

    def _check_for_loss(self) -> None:
        """A timeout is not yet loss: if the link only stalled, the kernel undoes its cut."""
        with contextlib.suppress(OSError, struct.error):
            info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            state, threshold, resent = _TCP_INFO.unpack(info)
            if self._is_lossless and threshold < _NO_THRESHOLD and state != _TIMED_OUT:
                self._is_lossless = False
                prefer(self._socket, socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"bbr")
            if not self._is_lossless:
                self.resent_segments += max(0, resent - self._all_resent)
            self._all_resent = resent

    def _on_ready(self, now_ns: int) -> None:
        data = b""
        try:
            data = self._decrypt(self._receive(now_ns))
            self.flush()
        except problems.Failure as failure:
            self.problem = failure.problem
        except ssl.SSLError as error:
            self.flush()  # the alert
            self.problem = problems.foreign(f"TLS: {error.reason}")
        except OSError as error:
            self.problem = self._broken(error.strerror or "")
        if self.problem:
            self.close()
        if not self._is_leaving:
            self.on_event(self, data, max(now_ns, self.arrived_ns))

    def _receive(self, now_ns: int) -> bytes:
        try:
            data, ancillary, _, _ = self._socket.recvmsg(_READ_BYTES, 64)
        except BlockingIOError:
            if not self.is_connected:
                with contextlib.suppress(OSError):
                    self.is_connected = self._socket.getpeername() is not None
            return b""
        self.is_connected = True
        if not data:
            raise problems.Failure(self._broken("closed without a word"))
        if not self.received_bytes and data[0] == _ZEROMQ_GREETING:
            raise problems.Failure(problems.OLD_UPLINK)
        self.received_bytes += len(data)
        self.arrived_ns = arrival_ns(ancillary[0][2], now_ns) if ancillary else now_ns
        return data

    def _decrypt(self, data: bytes) -> bytes:
        if not self.is_connected:
            return b""
        self._incoming.write(data)
        parts = []
        with contextlib.suppress(ssl.SSLWantReadError, ssl.SSLZeroReturnError):
            if not self.is_secure:
                self._tls.do_handshake()
                if self._tls.selected_alpn_protocol() != ALPN:
                    raise problems.Failure(problems.foreign("another service over TLS"))
                self.is_secure = True
            while self._incoming.pending and (part := self._tls.read(1 << 14)):
                parts.append(part)
        if self._incoming.pending:  # TLS has been closed, and takes no more
            raise problems.Failure(self._broken("closed without a word"))
        return b"".join(parts)

    def _broken(self, cause: str) -> Problem:
        if not self.is_connected:
            return Problem("silence", cause)
        return Problem("reset", f"the connection broke ({cause}); the gateway dials again")
