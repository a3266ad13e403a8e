"""Counts a gateway's bytes as its carrier bills them: whole IP packets, both ways.

Datagrams are counted exactly. TCP's bytes come from the kernel's counts of payload and segments,
with the usual headers. What passes after a socket has closed is not seen, nor are ICMP and DNS.
"""

import contextlib
import socket
import struct
import threading
from typing import NamedTuple

_TCP_INFO = struct.Struct("=128xQII56xQ")
_IP_BYTES = {socket.AF_INET: 20, socket.AF_INET6: 40}
# TCP's header: with timestamps, and with all of a SYN's options.
_TCP_BYTES, _SYN_BYTES = 32, 40
_SEGMENTS_WRAP = 1 << 32


class _Counts(NamedTuple):
    """As named in Linux's `tcp_info`. What is sent again counts again."""

    bytes_received: int = 0
    segs_out: int = 0
    segs_in: int = 0
    bytes_sent: int = 0


class Meter:
    """Only `read` may be called from another thread."""

    def __init__(self) -> None:
        self.udp_sent = self.udp_received = self._tcp_sent = self._tcp_received = 0
        # Each open TCP socket, with what has been counted of it.
        self._streams: dict[socket.socket, _Counts] = {}
        self._lock = threading.Lock()

    def read(self) -> tuple[int, int]:
        """Sent and received."""
        with self._lock:
            for made in self._streams:
                self._catch_up(made)
            return self.udp_sent + self._tcp_sent, self.udp_received + self._tcp_received

    def stream(self, family: socket.AddressFamily) -> socket.socket:
        """A new socket, which never blocks, and is counted until it is closed."""
        made = _Stream(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        made.meter = self
        if family in _IP_BYTES:
            with self._lock:
                self._streams[made] = _Counts()
        return made

    def retire(self, made: socket.socket) -> None:
        with self._lock:
            if made in self._streams:
                self._catch_up(made)
                del self._streams[made]

    def _catch_up(self, made: socket.socket) -> None:
        with contextlib.suppress(OSError, struct.error):  # Linux before 4.19 does not say
            info = made.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            old, new = self._streams[made], _Counts(*_TCP_INFO.unpack(info))
            self._streams[made] = new
            header = _IP_BYTES[made.family] + (_TCP_BYTES if new.bytes_sent else _SYN_BYTES)
            self._tcp_sent += new.bytes_sent - old.bytes_sent
            self._tcp_sent += (new.segs_out - old.segs_out) % _SEGMENTS_WRAP * header
            self._tcp_received += new.bytes_received - old.bytes_received
            self._tcp_received += (new.segs_in - old.segs_in) % _SEGMENTS_WRAP * header


class _Stream(socket.socket):
    meter: Meter

    def close(self) -> None:
        self.meter.retire(self)
        super().close()
