"""Real producers and consumers for a gateway, following each class's `traffic`."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import zmq

from gateway.config import ClassConfig, Config
from gateway.config.addresses import Endpoint
from gateway.errors import ConfigError
from gateway.ports import sizing
from gateway.ports.egress import Egress, pack
from gateway.ports.keys import read_keys
from gateway.ports.reader import MAX_ARRIVALS, Reader
from gateway.ports.receipts import LEASE
from gateway.ports.safety import Unsafe
from gateway.ports.sockets import Sockets
from gateway.store.packets import WORD, Packets, blank
from gateway.system.waiting import wait
from gateway.traces.arrivals import Source, require_traffic, sources

_TICK_NS = 1_000_000
_BLOCK_SLOTS = 100
_SEND_MARK = 10_000
_CONNECT_SECONDS = 2
_TAIL_SECONDS = 0.1  # for the last packets to come through


@dataclass
class Offered:
    """What a class's producer has done."""

    name: str
    sent: int = 0
    held_back: int = 0  # the gateway was absent or not reading, so these were never sent


def generate(config: Config, seconds: float, consume: bool, stop: threading.Event) -> list[Offered]:
    """Offer the configured traffic for `seconds`, or until `stop` is set."""
    with Sockets(config) as sockets:
        producers = Producers(config, sockets)
        reader = None
        if consume:
            reader = threading.Thread(target=Consumers(config, sockets).run, args=[stop.is_set])
            reader.start()
        try:
            producers.await_gateway(_CONNECT_SECONDS)
            producers.run(seconds * 1000 / config.slot_ms, stop.is_set)
            time.sleep(_TAIL_SECONDS)
        finally:
            stop.set()
            if reader:
                reader.join()
        sockets.close(linger_ms=1_000)
        return producers.offered


class Producers:
    """Sends each slot's packets spread over the slot, a millisecond's worth at a time."""

    def __init__(self, config: Config, sockets: Sockets) -> None:
        require_traffic(config, every_class=False)
        every = sources(config, np.ones((1, len(config.classes))), np.random.default_rng())
        self._slot_ns = config.slot_ns
        self._producers = [
            _Producer(each, source, _open_peer(config, sockets, each, is_producer=True))
            for each, source in zip(config.classes, every, strict=True)
            if each.traffic and isinstance(each.ingress, Endpoint)
        ]
        if not self._producers:
            raise ConfigError(
                f"{config.file}: loadgen does not publish to a broker, where others would take its "
                "messages for real ones, and no other class has traffic; use an MQTT client"
            )
        self.offered = [producer.offered for producer in self._producers]

    def await_gateway(self, seconds: float) -> None:
        """Wait until every producer has connected, or for `seconds`."""
        deadline = time.monotonic() + seconds
        for producer in self._producers:
            producer.socket.poll(round(1000 * max(0, deadline - time.monotonic())), zmq.POLLOUT)

    def run(self, slots: float, should_stop: Callable[[], bool]) -> None:
        ticks = max(1, self._slot_ns // _TICK_NS)
        due_ns, played = time.monotonic_ns(), 0
        while played < slots and not should_stop():
            for producer in self._producers:
                producer.next_slot()
            for tick in range(ticks):
                # After a stall, carry on from now: catching up would be a burst that no model has.
                due_ns = max(due_ns + self._slot_ns // ticks, time.monotonic_ns() - self._slot_ns)
                time.sleep(max(0, due_ns - time.monotonic_ns()) / 1e9)
                for producer in self._producers:
                    producer.send_up_to((tick + 1) / ticks)
            played += 1


class _Offers:
    def __init__(self, socket: zmq.Socket[bytes]) -> None:
        self._unsafe, self._settled, self._moved = Unsafe(socket), 0, time.monotonic()

    def send(self, packets: Packets) -> int:
        unsafe, count = self._unsafe, len(packets.records)
        if is_stuck := time.monotonic() > self._moved + _CONNECT_SECONDS:
            unsafe.start_over()  # the gateway may have restarted
        if is_stuck or unsafe.settled > self._settled:
            self._settled, self._moved = unsafe.settled, time.monotonic()
        return count if unsafe.add(count, pack(packets)) else 0


class _Producer:
    def __init__(self, each: ClassConfig, source: Source, socket: zmq.Socket[bytes]) -> None:
        self.offered, self.socket = Offered(each.name), socket
        is_stock = each.framing != "acknowledged"
        self._sink = Egress(socket, each.framing) if is_stock else _Offers(socket)
        self._source = source
        self._blank = blank(0, 0)
        self._slots: list[tuple[int, int]] = []
        self._drawn = self._packets = self._size = self._larger = self._done = 0

    def next_slot(self) -> None:
        if not self._slots:
            packets, sizes = self._source.draw(self._drawn + np.arange(_BLOCK_SLOTS)[:, None])
            self._drawn += _BLOCK_SLOTS
            self._slots = list(zip(packets[::-1, 0].tolist(), sizes[::-1, 0].tolist(), strict=True))
        self._packets, total = self._slots.pop()
        self._size, self._larger = divmod(total, max(1, self._packets))
        self._done = 0

    def send_up_to(self, share: float) -> None:
        """As in simulation, a slot's bytes are spread evenly: its first packets get one more."""
        due = round(self._packets * share)
        self._send_up_to(min(due, self._larger), self._size + 1)
        self._send_up_to(due, self._size)

    def _send_up_to(self, due: int, size: int) -> None:
        while (count := min(due - self._done, MAX_ARRIVALS)) > 0:
            if len(self._blank.records) < count or self._blank.records[0]["size"] != size:
                self._blank = blank(count, size)
            sent = self._sink.send(self._blank.first(count))
            self.offered.sent += sent
            self.offered.held_back += count - sent
            self._done += count


class Consumers:
    """Takes whatever the gateway sends, counts it and throws it away."""

    def __init__(self, config: Config, sockets: Sockets) -> None:
        self.received = 0
        self._readers, self._dealers = [], []
        egresses = {
            each.egress: each for each in config.classes if isinstance(each.egress, Endpoint)
        }
        for each in egresses.values():
            socket = _open_peer(config, sockets, each, is_producer=False)
            if each.framing_out == "acknowledged":
                self._dealers.append(socket)
            else:
                self._readers.append(
                    Reader(socket, each.framing_out, sizing.backstop_bytes(config))
                )

    def run(self, should_stop: Callable[[], bool]) -> None:
        descriptors = [each.descriptor for each in self._readers]
        descriptors += [each.fileno() for each in self._dealers]
        while True:
            for reader in self._readers:
                reader.take(count := len(reader.read().records))
                self.received += count
            for socket in self._dealers:
                self._acknowledge(socket)
            if should_stop():
                return
            if not any(reader.more for reader in self._readers):
                wait(descriptors, 100_000_000)

    def _acknowledge(self, socket: zmq.Socket[bytes]) -> None:
        with contextlib.suppress(zmq.Again):
            while True:
                if len(frames := socket.recv_multipart(zmq.DONTWAIT)) > 1:
                    lease, first = LEASE.unpack(frames[-2])
                    self.received += (count := int.from_bytes(frames[-1][:WORD], "little"))
                    socket.send(LEASE.pack(lease, first + count), zmq.DONTWAIT)


def _open_peer(
    config: Config, sockets: Sockets, each: ClassConfig, is_producer: bool
) -> zmq.Socket[bytes]:
    """The other end of one of the gateway's sockets. With CURVE, it shows the gateway's own key."""
    if is_producer:
        kind, endpoint, framing, mark = zmq.PUSH, each.ingress, each.framing, _SEND_MARK
    else:
        assert each.egress is not None
        kind, endpoint, framing = zmq.PULL, each.egress, each.framing_out
        mark = sizing.receive_mark(framing)
    assert isinstance(endpoint, Endpoint)
    socket = sockets.create(
        zmq.DEALER if framing == "acknowledged" else kind, endpoint.peer(), mark
    )
    if framing == "acknowledged":
        socket.probe_router = not is_producer
    if config.is_encrypted(endpoint):
        keys = read_keys(config)
        if endpoint.connects or keys.public not in keys.admitted(to_egress=not is_producer):
            raise ConfigError(
                f"{config.file}: {endpoint}: loadgen can use an encrypted endpoint only if the "
                "gateway binds it, and the gateway's own public key is in clients_dir (for an "
                "egress, in consumers_dir if there is one)"
            )
        keys.visit(socket, keys.public)
    sockets.attach(socket, endpoint.peer())
    return socket
