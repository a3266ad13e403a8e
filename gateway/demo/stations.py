"""The producers and consumers of the uplink's demo: stock ZeroMQ, and the same for both sides."""

import contextlib
import itertools
import math
import os
import time
from multiprocessing.connection import Connection
from pathlib import Path

import zmq

from gateway.demo.timing import (
    ALARM_BYTES,
    ALARMS_A_SECOND,
    BULK_BYTES,
    CLASSES,
    SIDES,
    Arrival,
    Plan,
)

_NUMBER_BYTES = 4
_CONNECT_MS, _SETTLE_SECONDS, _REPORT_SECONDS = 120_000, 30, 0.25


def play(parent: Connection, plan: Plan, folder: Path) -> None:
    """Send the parent time 0, or None if a route is dead; then news for `Run.note`; then None."""
    with contextlib.suppress(BrokenPipeError):  # the parent has gone
        stations = _Stations(folder)
        if stations.connect():
            parent.send(origin := time.monotonic())
            stations.run(plan, origin, parent)
        parent.send(None)


class _Stations:
    def __init__(self, folder: Path) -> None:
        self._producers: dict[tuple[str, str], zmq.Socket[bytes]] = {}
        self._consumers: dict[zmq.Socket[bytes], tuple[str, str]] = {}
        self._poller, self._context = zmq.Poller(), zmq.Context()
        self._context.linger = 0
        for side, name in itertools.product(SIDES, CLASSES):
            producer, consumer = map(self._context.socket, (zmq.PUSH, zmq.PULL))
            if name == "alarm":  # a side that stalls must not hold up the other's alarms
                producer.sndhwm = 0
            producer.connect(f"ipc://{folder}/{side}-{name}-in")
            consumer.connect(f"ipc://{folder}/{side}-{name}-out")
            self._producers[side, name], self._consumers[consumer] = producer, (side, name)
            self._poller.register(consumer, zmq.POLLIN)

    def connect(self) -> bool:
        """Send one packet along each route, so that no alarm is timed through a handshake."""
        for producer in self._producers.values():
            producer.send(_packet(0, ALARM_BYTES))
        return all(each.poll(_CONNECT_MS) and each.recv() for each in self._consumers)

    def run(self, plan: Plan, origin: float, parent: Connection) -> None:
        alarms = math.ceil(plan.seconds * ALARMS_A_SECOND)
        awaited = set(itertools.product(SIDES, range(alarms)))
        raised: list[float] = []
        arrivals: list[Arrival] = []
        count, reported, is_over = 0, 0.0, False
        while not is_over:
            now = time.monotonic() - origin
            if count < alarms and now >= count / ALARMS_A_SECOND:
                raised.append(now)
                for side in SIDES:
                    self._producers[side, "alarm"].send(_packet(count, ALARM_BYTES))
                count += 1
            if plan.upload_start <= now < plan.seconds:
                self._upload()
            due = count / ALARMS_A_SECOND if count < alarms else now + _REPORT_SECONDS
            for consumer, _ in self._poller.poll(max(0, math.ceil(1_000 * (due - now)))):
                number = int.from_bytes(consumer.recv()[:_NUMBER_BYTES])
                side, name = self._consumers[consumer]
                arrivals.append(Arrival(side, name, number, time.monotonic() - origin))
                if name == "alarm":
                    awaited.discard((side, number))
            is_over = now > plan.seconds + (_SETTLE_SECONDS if awaited else _REPORT_SECONDS)
            if is_over or now > reported + _REPORT_SECONDS:
                parent.send((now, raised, arrivals))
                raised, arrivals, reported = [], [], now

    def _upload(self) -> None:
        """Offer each side far more than the link carries, a little at a time."""
        for side in SIDES:
            with contextlib.suppress(zmq.Again):
                for _ in range(50):
                    self._producers[side, "bulk"].send(_packet(0, BULK_BYTES), zmq.DONTWAIT)


def _packet(number: int, size: int) -> bytes:
    """Random, so that the gateway gains nothing by compressing it."""
    return number.to_bytes(_NUMBER_BYTES) + os.urandom(size - _NUMBER_BYTES)
