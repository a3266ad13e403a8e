"""The uplink as the slot loop sees it: a link, and a sink for each class."""

from collections.abc import Callable, Iterator
from time import monotonic_ns
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gateway.config import Config
from gateway.links.live import LiveLink, capacity_range
from gateway.ports.interfaces import Sink
from gateway.ports.keys import Keys
from gateway.ports.sockets import Sockets
from gateway.scheduler.scheduler import Scheduler
from gateway.store.log import Log
from gateway.store.packets import Packets
from gateway.uplink import protocol, stream
from gateway.uplink.rate import Estimator
from gateway.uplink.sender import Sender

_MESSAGE_BYTES = 16 << 10


class Channel:
    descriptor: int | None = None

    def __init__(self, sender: Sender, index: int) -> None:
        self._sender, self._index = sender, index

    def is_ready(self) -> bool:
        return self._sender.has_room and not self._sender.stalled >> self._index & 1

    def send(self, packets: Packets) -> int:
        sender, count, now_ns = self._sender, len(packets.records), monotonic_ns()
        if sender.problem:
            return 0
        whole = b"" if packets.begun or packets.unfinished else stream.encode(packets)
        if 0 < len(whole) <= _MESSAGE_BYTES:
            message = protocol.Packets(self._index, sender.next_serial(), memoryview(whole))
            sender.send(message, count, now_ns)
            return count
        for number in range(count):
            one = packets.after(number).first(1)
            content = memoryview(stream.encode(one))
            start = min(packets.begun, len(content) - 1) if number == 0 else 0
            stop = len(content)
            if packets.unfinished and number == count - 1:
                stop = min(packets.unfinished, stop - 1)
            for offset in range(start, stop, _MESSAGE_BYTES):
                end = min(stop, offset + _MESSAGE_BYTES)
                piece = protocol.Piece(
                    self._index, sender.next_serial(), offset, len(content), content[offset:end]
                )
                sender.send(piece, int(end == len(content)), now_ns)
        return count - (packets.unfinished > 0)


class Uplink(LiveLink):
    def __init__(
        self,
        scheduler: Scheduler,
        logs: list[Log],
        stated: LiveLink | None,
        keys: Keys,
        sockets: Sockets,
    ) -> None:
        super().__init__()
        config, self._scheduler, self._stated = scheduler.config, scheduler, stated
        self._seconds = config.slot_ms / 1000
        self._estimator = Estimator(capacity_range(config)[1] / self._seconds, self._seconds)
        self._sender = Sender(config, keys, sockets, None if stated else self._estimator)
        self._sender.logs, self.descriptors = logs, [self._sender.descriptor]
        self.sinks: list[Sink] = [Channel(self._sender, index) for index in range(len(logs))]
        scheduler.cores["news_ns"] = 10**9
        stream.load_kernels()
        self.prepare(config)()

    def prepare(self, config: Config) -> Callable[[], None]:
        stated = self._stated.prepare(config) if self._stated else lambda: None
        rate = capacity_range(config)[1] / self._seconds

        def take_up() -> None:
            stated()
            self._estimator.max_rate, self._estimator.rate = rate, min(rate, self._estimator.rate)
            if config.link.counts_bytes:
                self._sender.limit_to(rate)

        return take_up

    def start_slot(self, number: int, now_ns: int) -> None:
        self._sender.tend(now_ns)
        if self._stated:
            self._stated.start_slot(number, now_ns)
            self.capacity = self._stated.capacity
        else:
            self.capacity = self._estimator.rate * self._seconds
            self.allowance = self._estimator.allowance(now_ns / 1e9)
        if self._sender.problem:
            self.capacity, self.allowance = 0, None

    def attend(self, now_ns: int, ready: list[int]) -> bool:
        if self._sender.unread or self._sender.descriptor in ready:
            self._sender.listen(now_ns)
        return False

    def flush(self, now_ns: int) -> None:
        self.due_ns = 0 if self._sender.unread else 1 << 62

    def end_slot(self, now_ns: int) -> tuple[float, bool]:
        if self.allowance is not None and self._scheduler.is_full:
            self._estimator.note_limited(now_ns / 1e9)
            return self.allowance, False
        return self.capacity, self.allowance is not None

    def close(self) -> None:
        self._sender.say_goodbye()

    def metrics(self) -> Iterator[Metric]:
        sender = self._sender
        yield from self._stated.metrics() if self._stated else ()
        gauges = [
            ("connected", "1 while the receiver answers.", sender.problem is None),
            ("round_trip_seconds", "Of the last acknowledged message.", sender.round_trip),
            ("in_flight_bytes", "Sent and not yet acknowledged.", sender.unacknowledged_bytes),
        ]
        if estimator := sender.estimator:
            gauges.append(("estimate_bytes_per_second", "The link's rate.", estimator.rate))
            gauges.append(
                ("base_round_trip_seconds", "The round trip with no queue.", estimator.base)
            )
        for name, meaning, value in gauges:
            yield GaugeMetricFamily(f"csac_uplink_{name}", meaning, value)
        yield CounterMetricFamily(
            "csac_uplink_connections", "Connections made.", sender.connections
        )
        yield CounterMetricFamily("csac_uplink_refusals", "Times turned away.", sender.refusals)
        meaning = "1 while the far end's consumer is away or full."
        stalled = GaugeMetricFamily("csac_uplink_stalled", meaning, labels=["class"])
        for index, name in enumerate(self._scheduler.config.names):
            stalled.add_metric([name], sender.stalled >> index & 1)
        yield stalled

    def describe(self) -> dict[str, Any]:
        sender, names = self._sender, enumerate(self._scheduler.config.names)
        uplink = {
            "endpoint": sender.endpoint.address,
            "problem": sender.problem,
            "round_trip_ms": 1000 * sender.round_trip,
            "in_flight_bytes": sender.unacknowledged_bytes,
            "stalled": [name for index, name in names if sender.stalled >> index & 1],
        }
        return (self._stated.describe() if self._stated else {}) | {"uplink": uplink}
