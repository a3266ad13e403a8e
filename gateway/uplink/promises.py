"""Sets each class's terms on the uplink: copies, compression, and the wait for company.

It tells the link's guard how each guarded class is doing, and the core what each class costs.
"""

import math

from gateway.config import ClassConfig
from gateway.core.records import Records
from gateway.scheduler.scheduler import Scheduler
from gateway.uplink.pacing.pacer import Pacer, Promise
from gateway.uplink.session import Session

_LIGHT_SHARE = 0.25  # of the link
_MEMORY_NS = 2_000_000_000
# A class may wait for a tenth of the time that it has left after a few resends.
_LINGER_SHARE, _MOST_LINGER_NS, _RESERVED_TRIPS, _RESERVED_NS = 0.1, 100_000_000, 4, 200_000_000


class Promises:
    def __init__(self, scheduler: Scheduler, pacer: Pacer, session: Session) -> None:
        self.light = 0  # a bit for each guarded class that takes little of the link
        self._scheduler, self._pacer, self._session = scheduler, pacer, session
        count = len(scheduler.config.classes)
        self._queues: Records = scheduler.cores["queues"][0, :count]
        self._guarded: list[int] = []
        self._saved, self._costs = (
            self._queues["saved"],
            [0] * count,
        )  # on the link, of all received
        self._rates, self._bytes, self._reviewed_ns = [0.0] * count, [0] * count, 0

    def review(self, now_ns: int) -> None:
        config, totals = self._scheduler.config, self._queues["totals"]
        self._note_rates(totals["received_bytes"].tolist(), now_ns)
        pairs = zip(totals[["received", "missed"]].tolist(), self._costs, strict=True)
        counts = [(*each, cost) for each, cost in pairs]
        for each, outflow in zip(config.classes, self._session.outflows, strict=True):
            outflow.packer.compresses, outflow.linger_ns = each.compress, self._linger_ns(each)
        promises = {
            index: Promise(round(each.deadline_ms * 1e6), each.allowed_missed, *counts[index])
            for index, each in enumerate(config.classes)
            if config.guard and each.deadline_ms and each.allowed_missed is not None
        }
        self._pacer.review(now_ns, list(promises.values()))
        self._guarded, self.light = list(promises), 0
        for index in range(len(counts)):
            is_light = index in promises and self._rates[index] < _LIGHT_SHARE * self._pacer.rate
            self.light |= is_light << index
            copies = self._pacer.copies(self._guarded.index(index)) if is_light else (0, 0)
            self._session.set_copies(index, copies)

    def note_ratios(self) -> None:
        """Have the core charge each class as it has compressed of late."""
        link = self._scheduler.config.link
        for index, outflow in enumerate(self._session.outflows if link.counts_bytes else ()):
            saved = 1 - outflow.packer.ratio
            if saved and link.overhead_bytes:  # which does not shrink
                totals = self._queues["totals"][index]
                size = (1 + totals["received_bytes"]) / (1 + totals["received"])
                saved *= size / (size + link.overhead_bytes)
            self._saved[index] = saved

    def diagnosis(self, index: int) -> tuple[str, int | None] | None:
        """Why a class cannot keep its budget on this link, and a deadline that it could keep."""
        if index not in (guarded := self._guarded):
            return None
        if self._session.is_open and self._rates[index] > self._pacer.rate:
            return "it sends more than the link carries", None
        return self._pacer.diagnosis(guarded.index(index))

    def _linger_ns(self, each: ClassConfig) -> int:
        limit_ns = 1e6 * min(each.deadline_ms or math.inf, each.expire_ms or math.inf)
        slack_ns = limit_ns - _RESERVED_TRIPS * self._pacer.round_trip_ns - _RESERVED_NS
        return int(min(max(0, _LINGER_SHARE * slack_ns), _MOST_LINGER_NS))

    def _note_rates(self, received_bytes: list[int], now_ns: int) -> None:
        elapsed_ns, self._reviewed_ns = now_ns - self._reviewed_ns, now_ns
        weight = min(1, elapsed_ns / _MEMORY_NS)
        for index, size in enumerate(received_bytes):
            cost = round((size - self._bytes[index]) * self._session.outflows[index].packer.ratio)
            self._costs[index] += cost
            self._rates[index] += weight * (cost * 1e9 / elapsed_ns - self._rates[index])
        self._bytes = received_bytes
