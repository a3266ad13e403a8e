"""A sink on a ROUTER socket, whose consumer says when it has dealt with each packet.

One consumer at a time holds the *lease*, which keeps packets in order, and any others stand by.
When it goes, whatever it had not acknowledged goes again, under a new lease.
"""

import logging
import secrets
from collections import deque
from time import monotonic_ns
from typing import Protocol

import numpy as np
import zmq

from gateway.config.addresses import BrokerEnd
from gateway.config.host import Outbound
from gateway.ports.egress import Egress, batch_of, pack
from gateway.ports.monitor import Monitor
from gateway.ports.peers import Peers
from gateway.ports.receipts import LEASE
from gateway.store.packets import Bytes, Packets, blank

log = logging.getLogger(__name__)

MOST_PACKETS, MOST_BYTES = 32_768, 8 << 20  # that a consumer has not acknowledged

_FEW_PACKETS = 16
_PROBE_NS, _HUNG_NS, _REPLACED_NS = 100_000_000, 3_000_000_000, 30_000_000_000
_MOST_READS = 1_000
_NO_LABEL = np.zeros(0, np.uint8)


class Owner(Protocol):
    """Whoever keeps packets until they are acknowledged."""

    def acknowledge(self, count: int, delivered_ns: int) -> None: ...

    def rewind(self) -> None: ...


class AcknowledgedEgress:
    """Owners are called only from `is_ready`, so never in the middle of a plan."""

    def __init__(self, socket: zmq.Socket[bytes], name: str, labels: bool = True) -> None:
        self._socket, self._name, self._labels = socket, name, labels
        socket.router_mandatory = True
        self.descriptor: int | None = socket.fileno()
        self.is_hung = False
        self._consumers: dict[bytes, None] = {}  # the first holds the lease
        self._lease = self._sent = self._acknowledged = self._bytes = self._stride = 0
        self._batches: deque[tuple[Owner, int, int]] = deque()  # each one's end, and its size
        self._moved_ns = self._probed_ns = self._roll_ns = 0
        self._has_gone = False
        load_kernels()
        self._renew()

    def is_ready(self) -> bool:
        now_ns = monotonic_ns()
        if self._batches and now_ns > self._probed_ns + _PROBE_NS:
            self._probed_ns = now_ns
            self._say([b""])
        self._listen(now_ns)
        waited_ns = now_ns - self._moved_ns if self._batches else 0
        if waited_ns > _HUNG_NS and not self.is_hung:
            log.warning("%s: its consumer has stopped acknowledging packets", self._name)
        self.is_hung = waited_ns > _HUNG_NS
        if waited_ns > _REPLACED_NS:
            self._call_roll()
        if self._has_gone or (waited_ns > _REPLACED_NS and len(self._consumers) > 1):
            del self._consumers[holder := next(iter(self._consumers))]
            if not self._has_gone:
                self._consumers[holder] = None
            self._renew()
        return bool(self._consumers) and self._has_room

    def is_clear(self) -> bool:
        """Whether it has few packets, for one that acknowledges as many at a time as it does."""
        most = max(_FEW_PACKETS, 2 * self._stride)
        return not self._stride or self._sent - self._acknowledged <= most

    def send(self, packets: Packets, owner: Owner, label: Bytes = _NO_LABEL) -> int:
        sent, label = 0, label if self._labels else _NO_LABEL
        while sent < len(packets.records) and self._consumers and self._has_room:
            count, size = batch_of(packets.records[sent:])
            frames = [LEASE.pack(self._lease, self._sent), pack(packets.after(sent).first(count))]
            if not self._say([label.tobytes(), *frames] if len(label) else frames):
                break
            if not self._batches:
                self._moved_ns = monotonic_ns()
            sent, self._sent, self._bytes = sent + count, self._sent + count, self._bytes + size
            self._batches.append((owner, self._sent, size))
        return sent

    @property
    def _has_room(self) -> bool:
        return self._sent - self._acknowledged < MOST_PACKETS and self._bytes < MOST_BYTES

    def _say(self, frames: list[bytes]) -> bool:
        try:
            if not self._has_gone:
                self._socket.send_multipart([next(iter(self._consumers)), *frames], zmq.DONTWAIT)
        except zmq.Again:
            return False
        except zmq.ZMQError:
            self._has_gone = True
        return not self._has_gone

    def _call_roll(self) -> None:
        """Forget the standbys that have gone."""
        for standby in list(self._consumers)[1:] if monotonic_ns() > self._roll_ns else ():
            self._roll_ns = monotonic_ns() + _PROBE_NS
            try:
                self._socket.send_multipart([standby, b""], zmq.DONTWAIT)
            except zmq.ZMQError:
                del self._consumers[standby]

    def _listen(self, now_ns: int) -> None:
        for _ in range(_MOST_READS):
            try:
                consumer, *frames = self._socket.recv_multipart(zmq.DONTWAIT)
            except zmq.Again:
                return
            is_holder = consumer == next(iter(self._consumers), None)
            if consumer not in self._consumers:
                self._call_roll()
                self._consumers[consumer] = None
            if frames == [b""] and is_holder:  # it chose its own routing id, and has come back
                self._has_gone = False
                self._renew()
            elif len(frames[0]) == LEASE.size:
                lease, count = LEASE.unpack(frames[0])
                if lease == self._lease and self._acknowledged < count <= self._sent:
                    self._acknowledge(count, now_ns)

    def _acknowledge(self, count: int, now_ns: int) -> None:
        self._moved_ns, self._stride = now_ns, max(self._stride, count - self._acknowledged)
        while self._acknowledged < count:
            owner, end, size = self._batches[0]
            owner.acknowledge(min(end, count) - self._acknowledged, now_ns)
            self._acknowledged = min(end, count)
            if end <= count:
                self._bytes -= size
                self._batches.popleft()

    def _renew(self) -> None:
        for owner in dict.fromkeys(owner for owner, _, _ in self._batches):
            owner.rewind()
        self._batches.clear()
        self._lease, self._has_gone, self.is_hung = secrets.randbits(64), False, False
        self._sent = self._acknowledged = self._bytes = self._stride = 0


class Share:
    """One class's use of such an egress, as a sink."""

    def __init__(self, egress: AcknowledgedEgress, owner: Owner) -> None:
        self._egress, self._owner = egress, owner
        self.descriptor, self.is_ready = egress.descriptor, egress.is_ready

    @property
    def is_hung(self) -> bool:
        return self._egress.is_hung

    def send(self, packets: Packets) -> int:
        return self._egress.send(packets, self._owner)


def load_kernels() -> None:
    pack(blank(0, 0))
    batch_of(blank(0, 0).records)


def open_egress(
    each: Outbound, monitor: Monitor, mark: int, site_frame: bool = False
) -> tuple[Egress | AcknowledgedEgress, Peers]:
    """The socket that a class's framing calls for, and its consumers' connections."""
    if each.framing_out != "acknowledged":
        peers = monitor.create(zmq.PUSH, each.sink, mark, is_egress=True)
        return Egress(peers.socket, each.framing_out, site_frame), peers
    peers = monitor.create(zmq.ROUTER, each.sink, 2 * MOST_PACKETS, is_egress=True)
    labels = site_frame or isinstance(each.sink, BrokerEnd)
    return AcknowledgedEgress(peers.socket, str(each.sink), labels), peers
