"""Plays a station's messages to one broker, and times them at subscribers of the other.

A message is known by its topic and payload, so nothing is added to it, and one that was changed on
the way counts as missing. Each class has its own subscriber, so that none waits for another there.
"""

import select
import time

import numpy as np

from benchmarks import rig
from benchmarks.mqtt import station, wire
from benchmarks.uplink.traffic import sleep_until


class Traffic:
    """Times are in seconds from its making. `prefix` is what topics gain on the way."""

    def __init__(self, stack, edge, far, messages, prefix):
        self._messages = messages
        self.due = np.array([each.due for each in messages])
        self.kinds = np.array([each.kind for each in messages])
        self.sizes = np.array([len(each.payload) for each in messages])
        self.arrived = np.frombuffer(rig.FORK.RawArray("d", len(messages)))
        self.arrived[:] = np.inf
        self._published, self._is_over = rig.FORK.RawValue("l"), rig.FORK.RawValue("b")
        numbers = {hash((prefix + e.topic, e.payload)): number for number, e in enumerate(messages)}
        assert len(numbers) == len(messages), "two messages are alike"
        with far.entered():
            subscribers = [
                wire.Subscriber(prefix + f"{name}/#".encode()) for name in station.CLASSES
            ]
        for each in subscribers:
            stack.callback(each.close)
        self._start = time.monotonic() + 0.5
        far.fork(self._consume, subscribers, numbers)
        edge.fork(self._publish)

    def now(self):
        return time.monotonic() - self._start

    def sleep_until(self, moment):
        sleep_until(self._start + moment)

    def await_arrival(self, due_before, until):
        while np.isinf(self.arrived[self.due < due_before]).any() and self.now() < until:
            time.sleep(0.2)

    def finish(self, until):
        """Stop publishing, and wait for the rest. Returns how many went, and how many came."""
        self._is_over.value = True
        time.sleep(0.1)
        while np.isinf(self.arrived[: self._published.value]).any() and self.now() < until:
            time.sleep(0.2)
        return self._published.value, np.isfinite(self.arrived).sum()

    def _publish(self):
        client = wire.connect()
        for number, each in enumerate(self._messages):
            if each.due > self.now():
                self.sleep_until(each.due)
            if self._is_over.value:
                break
            client.sendall(wire.publish(number, each.topic, each.payload))
            self._published.value += 1
            if number % 100 == 0:
                wire.discard_acknowledgements(client)
        while client.recv(1 << 16):  # closing could take with it what the broker has yet to read
            pass

    def _consume(self, subscribers, numbers):
        while True:
            for subscriber in select.select(subscribers, (), ())[0]:
                messages, now = subscriber.read(), self.now()
                for message in messages:
                    if (number := numbers.get(hash(message))) is not None:
                        self.arrived[number] = min(self.arrived[number], now)
