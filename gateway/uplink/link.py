"""The uplink as the slot loop sees it: a link, and a sink for each class.

Rate control lets a slot's capacity out in several small allowances, each of which the core divides.
Between them, a *light* class, which is guarded and takes little of the link, may still send:
waiting here could only make it later.
"""

import logging
from collections.abc import Callable, Iterator
from time import monotonic_ns
from typing import Any

from prometheus_client.core import Metric

from gateway.config import Config
from gateway.links.live import LiveLink, capacity_range
from gateway.ports.interfaces import Sink
from gateway.ports.keys import Keys
from gateway.scheduler.scheduler import Scheduler
from gateway.store.log import Log
from gateway.store.packets import Packets
from gateway.uplink import figures, stream
from gateway.uplink.carriers.dialler import Dialler
from gateway.uplink.carriers.interface import Problem
from gateway.uplink.pacing.pacer import Pacer
from gateway.uplink.packing import Effort
from gateway.uplink.promises import Promises
from gateway.uplink.session import Session

log = logging.getLogger(__name__)

_PAYLOAD_SHARE = 0.945  # of the bytes on the link
_REVIEW_NS = 100_000_000
_NEWS_NS, _NEWS_TRIPS = 500_000_000, 3  # enough for an acknowledgement to be lost twice
_ANY_RATE, _LEAST_BYTES = 1e12, 300
_EVERY_CLASS = -1
_CONNECTED = Problem("reset", "the connection was lost")  # what to say if nothing more is known


class _Channel:
    descriptor: int | None = None  # the link's own says when to ask again
    is_hung = False  # the far end's consumer is the receiver's to report

    def __init__(self, uplink: "Uplink", index: int) -> None:
        self._uplink, self._index = uplink, index

    def is_ready(self) -> bool:
        return self._uplink.is_up and self._uplink.session.is_ready(self._index)

    def send(self, packets: Packets) -> int:
        return self._uplink.session.send(self._index, packets)


class Uplink(LiveLink):
    """With a `stated` link, slots have that capacity, and rate control is a further limit."""

    def __init__(
        self, scheduler: Scheduler, logs: list[Log], stated: LiveLink | None, keys: Keys
    ) -> None:
        super().__init__()
        config, self._scheduler, self.stated = scheduler.config, scheduler, stated
        assert config.uplink is not None
        self.endpoint, self._seconds = config.uplink.dialled, config.slot_ms / 1000
        self.pacer = Pacer(_ANY_RATE, sees_loss=self.endpoint.is_quic)
        named = dict(zip(config.names, logs, strict=True))
        splits, keepalive_s = config.link.counts_bytes, config.uplink.keepalive_s
        self.session = Session(named, self.pacer, splits, keepalive_s, Effort(monotonic_ns))
        self.promises = Promises(scheduler, self.pacer, self.session)
        self.sinks: list[Sink] = [_Channel(self, index) for index in range(len(logs))]
        self.is_up, self.refusals, self._counts_bytes = False, 0, config.link.counts_bytes
        self.dialler = Dialler(
            "quic" if self.endpoint.is_quic else "tcp",
            self.endpoint.place,
            config.uplink.site,
            len(logs),
            keys if config.uplink_has_keys else None,
            self.session.open,
            keepalive_s,
        )
        self.descriptors, self.due_ns = [self.dialler.descriptor], 0
        self._logged = self.dialler.problem  # that it has yet to try is not news
        self._review_ns = self._written = self._slot_written = 0
        self._light_bytes, self._is_paced, self._was_full = 0.0, False, False
        stream.load_kernels()
        self.prepare(config)()

    @property
    def problem(self) -> Problem | None:
        if self.session.is_open:
            return None
        return self.dialler.problem or self._logged or Problem("silence", "not yet connected")

    def prepare(self, config: Config) -> Callable[[], None]:
        take_up_stated = self.stated and self.stated.prepare(config)
        most = _ANY_RATE if self.stated else capacity_range(config)[1] / self._seconds

        def take_up() -> None:
            if take_up_stated:
                take_up_stated()
            self.pacer.max_rate = most / _PAYLOAD_SHARE
            self.dialler.hurry()  # whatever it was refused for may have been put right

        return take_up

    def start_slot(self, number: int, now_ns: int) -> None:
        self.is_up = self.session.is_open  # not in mid-slot, so that what has expired goes first
        measured = self.pacer.rate * _PAYLOAD_SHARE * self._seconds
        self._light_bytes = min(self._light_bytes + measured, measured)
        if self.stated:
            self.stated.start_slot(number, now_ns)
        self.capacity = (self.stated.capacity if self.stated else measured) if self.is_up else 0.0
        self.allowance = None if self.stated else 0.0

    def attend(self, now_ns: int, ready: list[int]) -> bool:
        if self.dialler.descriptor in ready or now_ns >= self.dialler.due_ns:
            self.dialler.attend(now_ns)
            self._obey_verdict(now_ns)
        if now_ns >= self._review_ns:
            self._review(now_ns)
        if not self.is_up:
            return False
        allowance = self.pacer.allowance(now_ns)
        self._is_paced = allowance <= 0
        classes = _EVERY_CLASS
        if self._is_paced:
            classes = self.promises.light if self._light_bytes > 0 else 0
        units = self._light_bytes if self._is_paced else allowance * _PAYLOAD_SHARE
        if not self._counts_bytes:
            units /= self.session.packet_bytes
        self._scheduler.allow(classes, max(1, int(units)), within_slot=bool(self.stated))
        if not self._is_paced and self.session.has_excess:
            self._send_excess(allowance, now_ns)
        return bool(self._waiting() & classes) and self._scheduler.has_capacity

    def flush(self, now_ns: int) -> None:
        session = self.session
        waiting = self._waiting() if self.is_up else 0
        session.flush(now_ns, is_behind=bool(waiting))
        if session.written > self._written:
            self.promises.note_ratios()
        if self._is_paced:
            self._light_bytes -= session.written - self._written
        self._written = session.written
        self.due_ns = min(self.dialler.due_ns, session.due_ns)
        if (waiting or session.has_excess) and not (self.stated and self._scheduler.is_spent):
            due_ns = self.pacer.due_ns(now_ns)
            if due_ns > now_ns:
                self.pacer.note_limited(now_ns)
                self._was_full = True
            is_urgent = waiting & self.promises.light and self._light_bytes > 0
            self.due_ns = min(self.due_ns, now_ns if is_urgent else due_ns)

    def end_slot(self, now_ns: int) -> tuple[float, bool]:
        sent, self._slot_written = self.session.written - self._slot_written, self.session.written
        was_full, self._was_full = self._was_full, False
        if self.stated or not self.is_up:
            return self.capacity, False
        return (sent, False) if was_full else (self.capacity, True)

    def close(self) -> None:
        self.dialler.close()

    def metrics(self) -> Iterator[Metric]:
        yield from self.stated.metrics() if self.stated else ()
        yield from figures.metrics(self, self._scheduler.config.names)

    def describe(self) -> dict[str, Any]:
        own: dict[str, Any] = {"uplink": figures.status(self, self._scheduler.config.names)}
        own["acknowledged"] = self.session.acknowledged
        return (self.stated.describe() if self.stated else {}) | own

    def _waiting(self) -> int:
        """A bit for each class that has packets queued, and a sink with room for them."""
        found = 0
        for index, packets in enumerate(self._scheduler.backlogs):
            if packets and self.session.is_ready(index):
                found |= 1 << index
        return found

    def _send_excess(self, allowance: int, now_ns: int) -> None:
        """It was never planned, so it takes half of what there is, and leaves half to the plan."""
        if not self._counts_bytes:
            self.session.send_excess(allowance // 2, now_ns)
        elif (left := self._scheduler.left) > 0:
            self._scheduler.spend(self.session.send_excess(max(left // 2, _LEAST_BYTES), now_ns))

    def _review(self, now_ns: int) -> None:
        self._review_ns = now_ns + _REVIEW_NS
        self.dialler.attend(now_ns)  # it may be this process that was silent
        self.dialler.is_wanted = (
            not self._scheduler.is_empty or self.session.unacknowledged_bytes > 0
        )
        self.session.tend(now_ns)
        self._obey_verdict(now_ns)
        self.promises.review(now_ns)
        pacer = self.pacer
        news_ns = _NEWS_NS + _NEWS_TRIPS * pacer.round_trip_ns
        self._scheduler.set_path(pacer.least_round_trip_ns // 2 + pacer.queue_ns, news_ns)

    def _obey_verdict(self, now_ns: int) -> None:
        if verdict := self.session.verdict:
            self.dialler.drop(verdict, now_ns)
            self.session.on_closed(verdict, now_ns)
        self.is_up &= self.session.is_open
        problem = self.dialler.problem
        if self.session.is_open and self._logged is not _CONNECTED:
            log.info("uplink to %s: connected", self.endpoint.address)
        elif problem and problem is not self._logged:
            self.refusals += problem.kind not in ("lookup", "silence", "reset", "closed")
            if problem != self._logged:
                log.warning("uplink to %s: %s", self.endpoint.address, problem.text)
        self._logged = _CONNECTED if self.session.is_open else problem or self._logged
