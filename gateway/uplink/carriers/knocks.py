"""The cheapest way to ask whether the receiver can be reached: about 60 bytes.

On QUIC a knock looks like a packet of a connection that the receiver does not know. The answer is
a stateless reset, which is shorter, and repeats some of the knock's random bytes, so that only
someone on the path can forge it. On TCP a knock is a SYN. An answer proves nothing but the path.
"""

import contextlib
import functools
import os
import socket
import struct
from collections.abc import Callable

from gateway.config.addresses import HostPort
from gateway.uplink.carriers.interface import Place
from gateway.uplink.carriers.meter import Meter
from gateway.uplink.carriers.reactor import Reactor
from gateway.uplink.carriers.sockets import Address, numeric, prefer
from gateway.uplink.carriers.tcp_client import connecting
from gateway.uplink.carriers.udp import Udp

# RFC 9000, 10.3: a reset is at least 21 bytes, and shorter than what it answers, or two could loop.
RESET_BYTES, _ECHO_BYTES = 22, 5
_SHORT_HEADER = b"\x40"
# Just short of the second after which the kernel would repeat a SYN.
_SYN_WAIT_NS = 900_000_000
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)

OnAnswer = Callable[[Place], None]


def echo(datagram: bytes) -> bytes:
    """A reset's bytes before its token. The end of a real packet is its tag, and as random."""
    return _SHORT_HEADER + datagram[-_ECHO_BYTES:]


class QuicKnocks:
    def __init__(self, reactor: Reactor, meter: Meter, on_answer: OnAnswer) -> None:
        self._reactor, self._meter, self._on_answer = reactor, meter, on_answer
        self._sockets: dict[socket.AddressFamily, Udp] = {}
        self._asked: dict[Address, HostPort] = {}
        self._knock = b""

    def knock(self, place: Place, trip_ns: int, now_ns: int) -> None:
        """Raises `OSError`."""
        assert isinstance(place, HostPort)
        family, to = numeric(place)
        if not (udp := self._sockets.get(family)):
            udp = self._sockets[family] = Udp.dialling(family, self._meter)
            self._reactor.watch(udp.descriptor, functools.partial(self._read, udp))
        self._knock = self._knock or _SHORT_HEADER + os.urandom(RESET_BYTES)
        self._asked[to] = place
        udp.send([self._knock], to, [])

    def stop(self) -> None:
        """Answers to the knocks so far will not be heard."""
        self._asked, self._knock = {}, b""
        while self._sockets:
            _, udp = self._sockets.popitem()
            self._reactor.ignore(udp.descriptor)
            udp.close()

    def _read(self, udp: Udp, now_ns: int) -> None:
        if not (batch := udp.receive(now_ns)) or batch.sender not in self._asked:
            return
        if any(each.startswith(echo(self._knock)) for each in batch.datagrams):
            self._on_answer(self._asked[batch.sender])


class TcpKnocks:
    def __init__(self, reactor: Reactor, meter: Meter, on_answer: OnAnswer) -> None:
        self._reactor, self._meter, self._on_answer = reactor, meter, on_answer
        # With the time at which each is given up.
        self._sockets: dict[socket.socket, int] = {}

    def knock(self, place: Place, trip_ns: int, now_ns: int) -> None:
        """Raises `OSError`."""
        made = connecting(place, self._meter)
        prefer(made, socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self._sockets[made] = now_ns + max(_SYN_WAIT_NS, 2 * trip_ns)
        self._reactor.watch(made.fileno(), functools.partial(self._read, made, place), True)
        self._reactor.call_by(self._sockets[made], self._expire)

    def stop(self) -> None:
        """Answers to the knocks so far will not be heard."""
        for made in list(self._sockets):
            self._close(made)

    def _read(self, made: socket.socket, place: Place, _now_ns: int) -> None:
        with contextlib.suppress(OSError):
            made.getpeername()
            self._on_answer(place)
        self._close(made)

    def _expire(self, now_ns: int) -> None:
        for made, until_ns in list(self._sockets.items()):
            if now_ns >= until_ns:
                self._close(made)
            else:
                self._reactor.call_by(until_ns, self._expire)

    def _close(self, made: socket.socket) -> None:
        del self._sockets[made]
        self._reactor.ignore(made.fileno())
        made.close()
