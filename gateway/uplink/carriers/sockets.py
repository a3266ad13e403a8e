"""Addresses, binding and arrival times, for both carriers."""

import contextlib
import errno
import socket
import struct
import time
from typing import Any

from gateway.config.addresses import HostPort
from gateway.ports.names import look_up

Address = tuple[Any, ...]

# Linux's number, which the socket module lacks.
SO_TIMESTAMPNS = 35
_TIMESPEC = struct.Struct("ll")
# A stamp older than this says that the date was set meanwhile.
_MAX_AGE_NS = 2_000_000_000


def numeric(place: HostPort) -> tuple[socket.AddressFamily, Address]:
    """As the kernel reports it, so that the two compare equal. Raises `OSError`."""
    found = socket.getaddrinfo(place.host, place.port, flags=socket.AI_NUMERICHOST)[0]
    return found[0], found[4]


def describe(address: Address) -> str:
    return str(HostPort(address[0].removeprefix("::ffff:"), address[1]))


def bound(place: HostPort, kind: socket.SocketKind) -> socket.socket:
    """`*` is IPv4 and IPv6, or IPv4 alone on a host without IPv6. Raises `OSError`."""
    if place.host == "*":
        try:
            return bound(HostPort("::", place.port), kind)
        except OSError as error:
            if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                raise
        place = HostPort("0.0.0.0", place.port)
    elif not place.is_wildcard:
        place = look_up(place)[0] if place.is_name else place.from_this_host()
    family, address = numeric(place)
    with contextlib.ExitStack() as on_failure:
        made = on_failure.enter_context(socket.socket(family, kind | socket.SOCK_NONBLOCK))
        if family == socket.AF_INET6:
            made.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        if kind == socket.SOCK_STREAM:
            made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        made.bind(address)
        on_failure.pop_all()
    return made


def prefer(made: socket.socket, level: int, option: int, value: int | bytes) -> None:
    """Set an option that the carrier can do without."""
    with contextlib.suppress(OSError):
        made.setsockopt(level, option, value)


def arrival_ns(stamp: bytes, now_ns: int) -> int:
    """The kernel stamps by the date. A packet may have come after the loop took `now_ns`."""
    if len(stamp) != _TIMESPEC.size:
        return now_ns
    seconds, nanoseconds = _TIMESPEC.unpack(stamp)
    age_ns: int = time.time_ns() - seconds * 1_000_000_000 - nanoseconds
    arrived_ns = time.monotonic_ns() - age_ns
    return arrived_ns if age_ns >= 0 and abs(arrived_ns - now_ns) < _MAX_AGE_NS else now_ns
