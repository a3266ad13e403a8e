"""A UDP socket that moves runs of datagrams in one call.

It is never connected, so the kernel picks the source address anew for every datagram.
"""

import contextlib
import errno
import socket
import struct
from typing import NamedTuple

from gateway.uplink.carriers.meter import Meter
from gateway.uplink.carriers.sockets import SO_TIMESTAMPNS, Address, arrival_ns, prefer

# Linux's numbers, which the socket module lacks.
_UDP_SEGMENT, _UDP_GRO = 103, 104
_BUFFER_BYTES = 8 << 20
# A run must fit one IP packet of 64 KiB until it is split.
_MAX_RUN = 48
_NO_SEGMENTING = (errno.EIO, errno.EINVAL, errno.ENOPROTOOPT, errno.EMSGSIZE)

Ancillary = list[tuple[int, int, bytes]]


class Batch(NamedTuple):
    """Datagrams that arrived together."""

    datagrams: list[bytes]
    sender: Address
    # Makes a reply leave from the address that these were sent to.
    source: Ancillary
    arrived_ns: int


class Udp:
    def __init__(self, made: socket.socket, serves: bool, meter: Meter) -> None:
        self._socket, self.descriptor, self._meter = made, made.fileno(), meter
        for option in (socket.SO_RCVBUF, socket.SO_SNDBUF):
            prefer(made, socket.SOL_SOCKET, option, _BUFFER_BYTES)
        prefer(made, socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        prefer(made, socket.SOL_UDP, _UDP_GRO, 1)
        if serves and made.family == socket.AF_INET6:
            prefer(made, socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
        elif serves:
            prefer(made, socket.IPPROTO_IP, socket.IP_PKTINFO, 1)
        self._segments = True
        # Why the last datagram could not be sent, if it could not.
        self.trouble = ""

    @classmethod
    def dialling(cls, family: socket.AddressFamily, meter: Meter) -> Udp:
        """Raises `OSError`."""
        return cls(socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK), False, meter)

    def receive(self, now_ns: int) -> Batch | None:
        try:
            data, ancillary, _, sender = self._socket.recvmsg(0xFFFF, 256)
        except OSError:
            return None
        size, source, arrived_ns = len(data) or 1, [], now_ns
        for level, kind, value in ancillary:
            if level == socket.SOL_SOCKET:
                arrived_ns = arrival_ns(value, now_ns)
            elif level == socket.SOL_UDP:
                (size,) = struct.unpack("i", value)
            # The interface's index is cleared, to leave the way back to the routing table.
            elif level == socket.IPPROTO_IPV6:
                source = [(level, kind, value[:16] + bytes(4))]
            else:
                source = [(level, kind, bytes(4) + value[4:])]
        datagrams = [data[start : start + size] for start in range(0, len(data), size)]
        self._meter.udp_received += len(data) + (len(datagrams) or 1) * header_bytes(sender)
        return Batch(datagrams, sender, source, arrived_ns)

    def send(self, datagrams: list[bytes], to: Address, source: Ancillary) -> None:
        """What the kernel refuses is lost, as it might have been further on."""
        start = 0
        while start < len(datagrams):
            stop, size = start + 1, len(datagrams[start])
            limit = min(len(datagrams), start + _MAX_RUN) if self._segments else stop
            while stop < limit and len(datagrams[stop]) == size:
                stop += 1
            run, ancillary = datagrams[start:stop], source
            if len(run) > 1:
                ancillary = [*source, (socket.SOL_UDP, _UDP_SEGMENT, struct.pack("H", size))]
            try:
                self._socket.sendmsg(run, ancillary, 0, to)
                self._meter.udp_sent += len(run) * (size + header_bytes(to))
                self.trouble = ""
            except OSError as error:
                self.trouble = error.strerror or ""
                if len(run) > 1 and error.errno in _NO_SEGMENTING:
                    self._segments = False
                    continue
            start = stop

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.close()


def header_bytes(address: Address) -> int:
    """Of IP and UDP."""
    return 28 if "." in address[0] else 48
