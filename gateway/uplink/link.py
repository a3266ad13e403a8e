"""The uplink as the slot loop sees it: a link, and a sink for each class."""

import logging
from collections.abc import Callable, Iterator
from time import monotonic_ns
from typing import Any

from prometheus_client.core import Metric

from gateway.config import Config
from gateway.links.live import LiveLink, Survey, capacity_range
from gateway.policy.loading import Policy, admission_of
from gateway.ports.interfaces import Sink
from gateway.ports.keys import Keys
from gateway.scheduler.scheduler import Scheduler
from gateway.store.log import Log
from gateway.store.packets import Packets
from gateway.uplink import figures, stream
from gateway.uplink.carriers.dialler import Dialler
from gateway.uplink.carriers.interface import Problem
from gateway.uplink.carriers.problems import REFUSALS
from gateway.uplink.herald import Faults, Herald
from gateway.uplink.pacing.pacer import ANY_RATE, Pacer, admit
from gateway.uplink.pacing.terms import PAYLOAD_SHARE, REVIEW_NS
from gateway.uplink.packing import Effort
from gateway.uplink.promises import Promises
from gateway.uplink.session import Session

log = logging.getLogger(__name__)

_LEAST_BYTES = 300
_CONNECTED = Problem("reset", "the connection was lost")  # what to say if nothing more is known


class _Channel:
    descriptor: int | None = None  # the link's own says when to ask again
    is_hung = False  # the far end's consumer is the receiver's to report

    def __init__(self, uplink: Uplink, index: int) -> None:
        self._uplink, self._index = uplink, index

    def is_ready(self) -> bool:
        return self._uplink.is_up and self._uplink.session.is_ready(self._index)

    def send(self, packets: Packets) -> int:
        return self._uplink.session.send(self._index, packets)


class Uplink(LiveLink):
    """With a `stated` link, slots have that capacity, and rate control is a further limit."""

    def __init__(
        self,
        scheduler: Scheduler,
        logs: list[Log],
        stated: LiveLink | None,
        keys: Keys,
        faults: Callable[[], Faults] = Faults,
    ) -> None:
        super().__init__()
        config, self._scheduler, self.stated = scheduler.config, scheduler, stated
        assert config.uplink is not None
        self.endpoint, self._slot_ns = config.uplink.dialled, config.slot_ns
        self.pacer = Pacer(ANY_RATE, sees_loss=self.endpoint.is_quic)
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
        self._herald = Herald(
            scheduler,
            self.pacer,
            self.session,
            lambda: self.dialler.ip_bytes,
            faults,
            monotonic_ns(),
        )
        self.descriptors, self.due_ns = [self.dialler.descriptor], 0
        self._logged = self.dialler.problem  # that it has yet to try is not news
        self._review_ns = self._written = 0
        self._policy: Policy | None = None  # whose admission is in force
        stream.load_kernels()
        self.prepare(config)()

    @property
    def problem(self) -> Problem | None:
        if self.session.is_open:
            return None
        return self.dialler.problem or self._logged or Problem("silence", "not yet connected")

    def prepare(self, config: Config) -> Callable[[], None]:
        take_up_stated = self.stated and self.stated.prepare(config)
        most = ANY_RATE if self.stated else capacity_range(config)[1] * 1e9 / self._slot_ns

        def take_up() -> None:
            if take_up_stated:
                take_up_stated()
            self.pacer.max_rate = most / PAYLOAD_SHARE
            self.dialler.hurry()  # whatever it was refused for may have been put right

        return take_up

    def start_slot(self, number: int, now_ns: int) -> None:
        self.is_up = self.session.is_open  # not in mid-slot, so that what has expired goes first
        if (policy := self._scheduler.in_service) is not self._policy:
            self._policy = policy
            admit(self.pacer.paths, None if self.stated else admission_of(policy))
        measured = self.pacer.open_slot(now_ns, self._slot_ns)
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
        allowance, classes = self.pacer.allow(
            self._scheduler.cores, now_ns, self.session.packet_bytes, bool(self.stated)
        )
        if allowance and self.session.has_excess:
            self._send_excess(allowance, now_ns)
        return bool(self._waiting() & classes) and self._scheduler.has_capacity

    def flush(self, now_ns: int) -> None:
        session = self.session
        waiting = self._waiting() if self.is_up else 0
        session.flush(now_ns, is_behind=bool(waiting))
        written, self._written = session.written - self._written, session.written
        if written:
            self.promises.note_ratios()
        self.due_ns = min(self.dialler.due_ns, session.due_ns)
        is_spent = self.stated and self._scheduler.is_spent
        has_more = bool(waiting or session.has_excess) and not is_spent
        if written or has_more:
            due_ns = self.pacer.note_written(now_ns, written, waiting, has_more)
            self.due_ns = min(self.due_ns, due_ns)

    def end_slot(self, now_ns: int) -> tuple[float, bool]:
        if self.stated or not self.is_up:
            return self.capacity, False
        return self.capacity / PAYLOAD_SHARE, not self.pacer.was_full

    def survey(self, now_ns: int) -> Survey:
        found = self.pacer.survey(now_ns, self.is_up)
        if self.stated:  # its capacity is recorded as it was stated
            return found._replace(bytes=0.0, from_ns=0, until_ns=0, is_unfilled=False)
        return found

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
        self._review_ns = now_ns + REVIEW_NS
        self.dialler.attend(now_ns)  # it may be this process that was silent
        self.dialler.is_wanted = (
            not self._scheduler.is_empty
            or self.session.unacknowledged_bytes > 0
            or self._herald.has_bad_news
        )
        self.session.tend(now_ns)
        self._obey_verdict(now_ns)
        self.promises.review(now_ns)
        self._herald.review(now_ns)

    def _obey_verdict(self, now_ns: int) -> None:
        if verdict := self.session.verdict:
            self.dialler.drop(verdict, now_ns)
            self.session.on_closed(verdict, now_ns)
        self.is_up &= self.session.is_open
        problem = self.dialler.problem
        if self.session.is_open and self._logged is not _CONNECTED:
            log.info("uplink to %s: connected", self.endpoint.address)
        elif problem and problem is not self._logged:
            self.refusals += problem.kind in REFUSALS
            if problem != self._logged:
                log.warning("uplink to %s: %s", self.endpoint.address, problem.text)
        self._logged = _CONNECTED if self.session.is_open else problem or self._logged
