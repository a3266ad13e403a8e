"""Numbered Poisson alarms and saturating bulk, timed from producer to consumer."""

import mmap
import os
import random
import struct
import time

import numpy as np
import zmq

from benchmarks import rig

ALARM, BULK, OTHER = range(3)  # the last is consumed, but not recorded
SIZES = 200, 1_200

_STAMP = struct.Struct("<BId")
_ROW = np.dtype([("number", "u4"), ("produced", "f8"), ("consumed", "f8")])
_MOST_ROWS = 4_000_000


def payload(kind, number, size):
    """Random, so that it does not compress."""
    return _STAMP.pack(kind, number, time.monotonic()) + os.urandom(size - _STAMP.size)


def sleep_until(moment):
    time.sleep(max(0, moment - time.monotonic()))


class Traffic:
    """Producers start paused. Counts are shared with their processes, and go by class."""

    def __init__(self, namespace, folder):
        self._namespace, self._folder = namespace, folder
        self.is_on, self._burst = rig.FORK.RawValue("b"), rig.FORK.RawValue("l")
        self.produced, self.consumed = rig.FORK.RawArray("l", 2), rig.FORK.RawArray("l", 3)
        memory = mmap.mmap(-1, _MOST_ROWS * _ROW.itemsize)
        self._rows = np.frombuffer(memory, _ROW).reshape(2, -1)

    def produce(self, alarms_a_second, bulk=True, seed=0):
        self._namespace.fork(self._produce, ALARM, alarms_a_second, random.Random(seed))
        if bulk:
            self._namespace.fork(self._produce, BULK, None, None)

    def consume(self, egresses=(0, 1), pause=0, queue=1_000):
        """A consumer that takes `pause` seconds over each packet."""
        self._namespace.fork(self._consume, egresses, pause, queue)

    def resume(self, burst=0):
        """With this many alarms at once."""
        self._burst.value, self.is_on.value = burst, True

    def drain(self, patience):
        """Pause, and wait for all that was produced."""
        self.is_on.value, until = False, time.monotonic() + patience
        time.sleep(0.1)
        while self.consumed[:2] != self.produced[:] and time.monotonic() < until:
            time.sleep(0.02)

    def rows(self, kind):
        return self._rows[kind, : self.consumed[kind]]

    def delays_ms(self, first, last, patience):
        """Of the alarms with these numbers, once they have come. Infinite for any that do not."""
        until = time.monotonic() + patience
        while self.consumed[ALARM] < last and time.monotonic() < until:
            time.sleep(0.02)
        rows, delays = self.rows(ALARM), np.full(last - first, np.inf)
        rows = rows[(rows["number"] >= first) & (rows["number"] < last)]
        delays[rows["number"] - first] = 1_000 * (rows["consumed"] - rows["produced"])
        return delays

    def bytes_between(self, begin, end):
        times = (self.rows(kind)["consumed"] for kind in (ALARM, BULK))
        return np.dot(SIZES, [np.count_nonzero((t >= begin) & (t < end)) for t in times])

    def is_whole(self, kind):
        """Whether every packet came, once and in order."""
        return np.array_equal(self.rows(kind)["number"], np.arange(self.produced[kind]))

    def _produce(self, kind, rate, rng):
        socket = zmq.Context().socket(zmq.PUSH)
        socket.sndhwm = 0 if rate else 20
        socket.connect(f"ipc://{self._folder}/in{kind}")
        due = time.monotonic()
        while True:
            while not self.is_on.value:
                time.sleep(0.002)
                due = time.monotonic()
            self.produced[kind] += 1
            socket.send(payload(kind, self.produced[kind] - 1, SIZES[kind]))
            if rate and self._burst.value > 1:
                self._burst.value -= 1
            elif rate:
                sleep_until(due := due + rng.expovariate(rate))

    def _consume(self, egresses, pause, queue):
        socket = zmq.Context().socket(zmq.PULL)
        socket.rcvhwm = queue
        for index in egresses:
            socket.connect(f"ipc://{self._folder}/out{index}")
        while True:
            kind, number, produced = _STAMP.unpack_from(socket.recv())
            if kind != OTHER:
                self._rows[kind, self.consumed[kind]] = number, produced, time.monotonic()
            self.consumed[kind] += 1
            if pause:
                time.sleep(pause)


def percentile(delays, rank):
    return np.percentile(delays, rank, method="higher") if len(delays) else np.nan
