"""Tells the link's guard how each guarded class is doing, and passes on what it decides."""

from gateway.core.records import Records
from gateway.scheduler.scheduler import Scheduler
from gateway.uplink.pacing.pacer import Pacer, Promise
from gateway.uplink.session import Session

_LIGHT_SHARE = 0.25  # of the link
_MEMORY_NS = 2_000_000_000


class Promises:
    def __init__(self, scheduler: Scheduler, pacer: Pacer, session: Session) -> None:
        self.light = 0  # a bit for each guarded class that takes little of the link
        self._scheduler, self._pacer, self._session = scheduler, pacer, session
        count = len(scheduler.config.classes)
        self._queues: Records = scheduler.cores["queues"][0, :count]
        self._guarded: list[int] = []
        self._rates, self._bytes, self._reviewed_ns = [0.0] * count, [0] * count, 0

    def review(self, now_ns: int) -> None:
        config, totals = self._scheduler.config, self._queues["totals"]
        counts = totals[["received", "missed", "received_bytes"]].tolist()
        self._note_rates([size for _, _, size in counts], now_ns)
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

    def diagnosis(self, index: int) -> tuple[str, int | None] | None:
        """Why a class cannot keep its budget on this link, and a deadline that it could keep."""
        if index not in (guarded := self._guarded):
            return None
        if self._session.is_open and self._rates[index] > self._pacer.rate:
            return "it sends more than the link carries", None
        return self._pacer.diagnosis(guarded.index(index))

    def _note_rates(self, received_bytes: list[int], now_ns: int) -> None:
        elapsed_ns, self._reviewed_ns = now_ns - self._reviewed_ns, now_ns
        weight = min(1, elapsed_ns / _MEMORY_NS)
        for index, size in enumerate(received_bytes):
            rate = (size - self._bytes[index]) * 1e9 / elapsed_ns
            self._rates[index] += weight * (rate - self._rates[index])
        self._bytes = received_bytes
