"""Sets each class's terms on the uplink: copies, compression, and the wait for company.

It also tells the core what each class costs.
"""

import math

from gateway.config import ClassConfig
from gateway.core.records import Records
from gateway.scheduler.scheduler import Scheduler
from gateway.uplink.pacing.pacer import Pacer
from gateway.uplink.session import Session

# A class may wait for a tenth of the time that it has left after a few resends.
_LINGER_SHARE, _MOST_LINGER_NS, _RESERVED_TRIPS, _RESERVED_NS = 0.1, 100_000_000, 4, 200_000_000


class Promises:
    def __init__(self, scheduler: Scheduler, pacer: Pacer, session: Session) -> None:
        self._scheduler, self._pacer, self._session = scheduler, pacer, session
        self._queues: Records = scheduler.cores["queues"][0, : len(scheduler.config.classes)]
        self._saved = self._queues["saved"]

    def review(self, now_ns: int) -> None:
        outflows = self._session.outflows
        self._pacer.review(self._scheduler.cores, now_ns, [each.packer.ratio for each in outflows])
        for index, each in enumerate(self._scheduler.config.classes):
            outflows[index].packer.compresses = each.compress
            outflows[index].linger_ns = self._linger_ns(each)
            self._session.set_copies(index, self._pacer.copies(index))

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

    def _linger_ns(self, each: ClassConfig) -> int:
        limit_ns = 1e6 * min(each.deadline_ms or math.inf, each.expire_ms or math.inf)
        slack_ns = limit_ns - _RESERVED_TRIPS * self._pacer.round_trip_ns - _RESERVED_NS
        return int(min(max(0, _LINGER_SHARE * slack_ns), _MOST_LINGER_NS))
