"""Two namespaces, joined through tun devices by a process that plays the path: it needs no netem.

The bottleneck is out of the sender's sight, so that its kernel cannot feel the queue and hold back.
"""

import contextlib
import fcntl
import gc
import os
import random
import select
import socket
import struct
import time
from typing import NamedTuple

from benchmarks import rig
from benchmarks.uplink.emulator import Capacity, Nat, Policer, losses
from benchmarks.uplink.namespaces import Namespace
from gateway.demo.path import Way

FAR_ADDRESS = "10.77.0.2"

_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
_FAST, _BACK_BUFFER, _TRANSFER_PORT = Capacity.steps(100), 375_000, 5599


class Route(NamedTuple):
    capacity: Capacity = Capacity.steps(10)
    trip_ms: float = 40
    loss: float = 0  # each way
    run: float = 1  # of losses, on average
    buffer: int = 1_000_000  # bytes, as a modem has
    back: Capacity = _FAST
    is_policed: bool = False  # to its mean capacity, on a faster link


class Network:
    def __init__(self, stack, route, seed=0, control="cubic"):
        self.edge, self.far = Namespace(stack, "edge"), Namespace(stack, "far")
        self.origin = rig.FORK.RawValue("d", time.monotonic())  # of the route's capacity
        self.is_cut, self._rebinds = rig.FORK.RawValue("b"), rig.FORK.RawValue("b")
        self._host, self._control = 10, control
        tuns = [_open_tun(stack, each) for each in (self.edge, self.far)]
        self._address_edge()
        self.far.ip(f"address add {FAR_ADDRESS}/32 dev wan")
        self.far.ip("route add 10.77.0.0/24 dev wan congctl cubic")
        self.far.fork(self._carry, tuns, *_ways(route, random.Random(seed), self.origin))

    def change_address(self):
        self.edge.ip("address flush dev wan")
        self._host += 1
        self._address_edge()

    def change_port(self):
        self._rebinds.value = True

    def transfer(self, upward):
        """Start an endless cubic upload or download. Returns its shared count of bytes received."""
        with self.far.entered(), socket.create_server((FAR_ADDRESS, _TRANSFER_PORT)) as server:
            with self.edge.entered():
                near = socket.create_connection((FAR_ADDRESS, _TRANSFER_PORT))
            far, total = server.accept()[0], rig.FORK.RawValue("l")
        with near, far:
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"cubic")
            self.edge.fork(_pour, near if upward else far)
            self.edge.fork(_drain, far if upward else near, total)
        return total

    def _address_edge(self):
        self.edge.ip(f"address add 10.77.0.{self._host}/32 dev wan")
        self.edge.ip(f"route replace {FAR_ADDRESS} dev wan congctl {self._control}")

    def _carry(self, tuns, ways, policer):
        gc.disable()
        os.nice(-10)  # a real link does not wait for the processor
        nat = Nat()
        while True:
            due = min((way.flying[0][0] for way in ways if way.flying), default=None)
            ready = select.select(tuns, (), (), due and max(0, due - time.monotonic()))[0]
            now = time.monotonic()
            if self._rebinds.value:
                self._rebinds.value = False
                nat.forget()
            for way, source, sink in zip(ways, tuns, reversed(tuns), strict=True):
                if source in ready:
                    packet = nat.translate(os.read(source, 2_048), outward=way is ways[0])
                    passes = packet and not self.is_cut.value
                    if passes and policer and way is ways[0]:
                        passes = policer.admits(len(packet), now)
                    if passes:
                        way.take(packet, len(packet), now)
                for packet in way.arrivals(now):
                    os.write(sink, packet)


def _ways(route, rng, origin):
    """The way out and the way back, and the policer of the first."""

    def way(capacity, buffer):
        def finish(start, size):
            return origin.value + capacity.time_for(capacity.bytes_by(start - origin.value) + size)

        lost = losses(route.loss, route.run, rng)
        return Way(finish, buffer, route.trip_ms / 2_000, lambda _: next(lost))

    policer = Policer(route.capacity.bytes_by(3) / 375_000) if route.is_policed else None
    out = way(_FAST if policer else route.capacity, route.buffer)
    return (out, way(route.back, _BACK_BUFFER)), policer


def _open_tun(stack, namespace):
    with namespace.entered():
        tun = os.open("/dev/net/tun", os.O_RDWR)
    stack.callback(os.close, tun)
    fcntl.ioctl(tun, _TUNSETIFF, struct.pack("16sH", b"wan", _TUN_WITHOUT_HEADER))
    namespace.ip("link set wan up txqueuelen 10000")
    return tun


def _pour(connection):
    with contextlib.suppress(ConnectionError):
        while True:
            connection.sendall(bytes(1 << 16))


def _drain(connection, total):
    while content := connection.recv(1 << 16):
        total.value += len(content)
