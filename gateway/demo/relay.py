"""Two copies of one link, on loopback: for the uplink's datagrams, and for a plain proxy's TCP."""

import contextlib
import math
import select
import socket
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import zmq

from gateway.demo.path import Link, Way, for_datagrams, for_segments
from gateway.demo.timing import CLASSES

_LOOPBACK = "127.0.0.1"
_UDP_HEADERS, _TCP_HEADERS, _MTU = 28, 52, 1_500  # bytes, with IP's
_GLANCE_SECONDS = 0.1

Clock = Callable[[float], float]


class _Datagrams:
    """Between one gateway and its receiver."""

    def __init__(self, link: Link, clock: Clock, near_port: int, far_port: int) -> None:
        self._near, self._far = self.sources = [_datagram_socket(near_port), _datagram_socket(0)]
        self._out, self._back = self.ways = [for_datagrams(link, clock) for _ in range(2)]
        self._gateway, self._receiver = None, (_LOOPBACK, far_port)

    def step(self, now: float) -> None:
        for source, way in zip(self.sources, self.ways, strict=True):
            with contextlib.suppress(BlockingIOError):
                while True:
                    content, sender = source.recvfrom(_MTU)
                    self._gateway = sender if source is self._near else self._gateway
                    way.take(content, len(content) + _UDP_HEADERS, now)
        for content in self._out.arrivals(now):
            self._far.sendto(content, self._receiver)
        for content in self._back.arrivals(now):
            if self._gateway:
                self._near.sendto(content, self._gateway)


class _Streams:
    """TCP connections, which take turns to put a segment in the link's buffer while it has room.

    The way back carries only ZeroMQ's greeting, and is not slowed.
    """

    def __init__(self, link: Link, clock: Clock, pairs: list[list[socket.socket]]) -> None:
        self.way, self._pairs = for_segments(link, clock), pairs
        self._turn = 0

    def sources(self, now: float) -> list[socket.socket]:
        nears, fars = zip(*self._pairs, strict=True)
        return [*fars, *(nears if self.way.room(now) >= _MTU else ())]

    def step(self, now: float) -> None:
        for near, far in self._pairs:
            near.sendall(_read(far))
        idle = 0
        while idle < len(self._pairs) and self.way.room(now) >= _MTU:
            self._turn = (self._turn + 1) % len(self._pairs)
            if content := _read(self._pairs[self._turn][0]):
                self.way.take((self._turn, content), len(content) + _TCP_HEADERS, now)
            idle = 0 if content else idle + 1
        for index, content in self.way.arrivals(now):
            self._pairs[index][1].sendall(content)


def relay(parent: Connection, link: Link, near_port: int, far_port: int, folder: Path) -> None:
    """Carry datagrams between two ports, and each class from `proxy-NAME-in` to `proxy-NAME-out`.

    The parent sends the link's time 0, and until then there is no outage.
    """
    origin = math.inf

    def clock(moment: float) -> float:
        return moment - origin

    datagrams = _Datagrams(link, clock, near_port, far_port)
    streams = _Streams(link, clock, [_plain_proxy(folder / f"proxy-{name}") for name in CLASSES])
    ways: list[Way[Any]] = [*datagrams.ways, streams.way]
    with contextlib.suppress(EOFError):  # the parent has gone
        while True:
            now = time.monotonic()
            due = [way.flying[0][0] - now for way in ways if way.flying]
            sources: list[Any] = [parent, *datagrams.sources, *streams.sources(now)]
            if parent in select.select(sources, (), (), max(0, min([_GLANCE_SECONDS, *due])))[0]:
                origin = parent.recv()
            datagrams.step(now := time.monotonic())
            streams.step(now)


def _plain_proxy(stem: Path) -> list[socket.socket]:
    """A `zmq.proxy` at each end, with default settings. Returns our connection to each."""
    context = zmq.Context()
    near_in, near_out, far_in, far_out = map(context.socket, [zmq.PULL, zmq.PUSH] * 2)
    near_in.bind(f"ipc://{stem}-in")
    far_out.bind(f"ipc://{stem}-out")
    ports = [each.bind_to_random_port(f"tcp://{_LOOPBACK}") for each in (near_out, far_in)]
    for ends in (near_in, near_out), (far_in, far_out):
        threading.Thread(target=zmq.proxy, args=ends, daemon=True).start()
    pair = [socket.create_connection((_LOOPBACK, port)) for port in ports]
    for connection in pair:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return pair


def _datagram_socket(port: int) -> socket.socket:
    made = socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    made.bind((_LOOPBACK, port))
    return made


def _read(connection: socket.socket) -> bytes:
    """At most a segment's worth."""
    try:
        return connection.recv(_MTU - _TCP_HEADERS, socket.MSG_DONTWAIT)
    except BlockingIOError:
        return b""
