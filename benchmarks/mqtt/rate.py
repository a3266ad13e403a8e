"""Messages a second from broker to broker on loopback, and the gateway's punctuality meanwhile."""

import itertools
import time

import numpy as np
import zmq

from benchmarks import rig
from benchmarks.mqtt import brokers, station, wire
from benchmarks.mqtt.ours import Ours
from benchmarks.mqtt.trial import SETUPS
from benchmarks.uplink.namespaces import Namespace
from gateway.demo.processes import scratch

_HOST, _WARM_S, _DRAIN_S = "127.0.0.1", 3, 20
_GROUP = 10  # messages that are published together
_WINDOW = 10_000  # published and yet to arrive, so that a flood builds no endless backlog


class _Load:
    """Readings at `rate` a second, or as fast as they arrive. Counts are shared."""

    def __init__(self, rate):
        self._rate, self._is_over = rate, rig.FORK.RawValue("b")
        self._published, self._arrived = rig.FORK.RawValue("l"), rig.FORK.RawValue("l")
        readings = [each[2:] for each in station.messages(40) if each.kind == station.READING]
        self._groups = list(itertools.batched(readings, _GROUP, strict=True))

    def start_mqtt(self, host):
        with host.entered():
            subscriber = wire.Subscriber(b"#")
        host.fork(self._consume, lambda: len(subscriber.read()))
        subscriber.close()
        host.fork(self._publish_mqtt)

    def start_zeromq(self, host, ingress, egress):
        host.fork(self._consume_zeromq, egress)
        host.fork(self._publish_zeromq, ingress)

    def measure(self, seconds):
        before, begin = self._arrived.value, time.monotonic()
        time.sleep(seconds)
        return (self._arrived.value - before) / (time.monotonic() - begin)

    def finish(self):
        self._is_over.value, until = True, time.monotonic() + _DRAIN_S
        time.sleep(0.1)
        while self._arrived.value < self._published.value and time.monotonic() < until:
            time.sleep(0.1)
        return self._published.value, self._arrived.value

    def _publish_mqtt(self):
        client, numbers = wire.connect(), itertools.count()
        groups = [b"".join(wire.publish(next(numbers), *e) for e in each) for each in self._groups]
        for group in self._paced(groups):
            client.sendall(group)
            wire.discard_acknowledgements(client)
        time.sleep(_DRAIN_S)

    def _publish_zeromq(self, endpoint):
        socket = zmq.Context().socket(zmq.PUSH)
        socket.connect(endpoint)
        for group in self._paced(self._groups):
            for topic, payload in group:
                socket.send(topic + payload)
        time.sleep(_DRAIN_S)

    def _paced(self, groups):
        due = time.monotonic()
        for group in itertools.cycle(groups):
            if self._rate:
                due += _GROUP / self._rate
                time.sleep(max(0, due - time.monotonic()))
            while self._published.value - self._arrived.value >= _WINDOW:
                time.sleep(0.005)
            if self._is_over.value:
                return
            self._published.value += _GROUP
            yield group

    def _consume_zeromq(self, endpoint):
        socket = zmq.Context().socket(zmq.PULL)
        socket.connect(endpoint)
        self._consume(lambda: bool(socket.recv()))

    def _consume(self, count):
        while True:
            self._arrived.value += count()


def measure(setup, seconds, rate=None, over_zeromq=False):
    """Messages a second, slot lateness p99 in ms, and how many were published and arrived."""
    load = _Load(rate)
    with scratch() as (stack, folder):
        host = Namespace(stack, "host")
        brokers.start_pair(host, host, folder, _HOST, SETUPS[setup])
        ours = Ours(host, host, folder, _HOST, True, over_zeromq) if setup == "ours" else None
        if over_zeromq:
            load.start_zeromq(host, *ours.zeromq_endpoints)
        else:
            load.start_mqtt(host)
        time.sleep(_WARM_S)
        first = ours and ours.slots()
        found, last = load.measure(seconds), ours and ours.slots()
        counts = load.finish()
        late_ms = np.percentile(ours.stop_for_lateness_ms()[first:last], 99) if ours else np.nan
        return found, late_ms, *counts
