"""Numbered packets, sent and checked by a thread while a test does something else."""

import threading
import time

import zmq

from tests.support.live import wait_for


class Stream:
    """A steady flow through each of a site's classes, until the block ends."""

    def __init__(self, gateway, per_ms=5, indices=None):
        indices = indices or range(len(gateway.keys["classes"]))
        self._pairs = [(gateway.producer(i, sndhwm=0), gateway.consumer(i)) for i in indices]
        self.sent = 0
        self.received = [[] for _ in self._pairs]
        self._per_ms, self._sending, self._running = per_ms, True, True
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        wait_for(lambda: all(self.received), "the first packets")
        return self

    def __exit__(self, *_):
        self._running = False
        self._thread.join()

    def assert_whole(self):
        """Stop sending. Every packet must come out, once and in order."""
        self._sending = False
        time.sleep(0.01)
        wait_for(lambda: all(len(each) >= self.sent for each in self.received), "the last packets")
        assert all(each == list(range(self.sent)) for each in self.received)

    def _run(self):
        while self._running:
            first = self.sent
            self.sent += self._per_ms if self._sending else 0
            for (producer, consumer), received in zip(self._pairs, self.received, strict=True):
                for number in range(first, self.sent):
                    producer.send(b"%d" % number)
                while consumer.get(zmq.EVENTS) & zmq.POLLIN:
                    received.append(int(consumer.recv()))
            time.sleep(0.001)
