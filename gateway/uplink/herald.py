"""Tells the receiver a gateway's key figures, in as few bytes as will keep it well informed.

Bad news goes at once. Other changes ride with packets that are leaving anyway, or go alone out of
a small allowance. Counts are totals for the run, so a message that is lost costs only time.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from gateway.core.records import NEVER
from gateway.policy.loading import policy_name
from gateway.scheduler.scheduler import Scheduler
from gateway.uplink.carriers.problems import printable
from gateway.uplink.pacing.pacer import Pacer
from gateway.uplink.protocol import Counts, Figures, Setup, frame
from gateway.uplink.session import Session

_SECOND = 1_000_000_000
_LOOK_NS = _SECOND // 2
_GAP_NS = 3 * _SECOND  # between any two on a connection
_RIDE_NS = 60 * _SECOND
_ALONE_NS, _ALONE_SAVED = 600 * _SECOND, 6  # the allowance: one so often, and so many saved up
_IDLE_NS = 3_600 * _SECOND  # when only keepalives have added to the data used


class Faults(NamedTuple):
    """Those that the scheduler's counts do not show."""

    is_disk_failing: bool = False
    is_broker_down: bool = False
    unqueued: Mapping[str, int] = {}  # by class: taken from a broker, and dropped before its queue


class Herald:
    def __init__(
        self,
        scheduler: Scheduler,
        pacer: Pacer,
        session: Session,
        ip_bytes: Callable[[], tuple[int, int]],
        faults: Callable[[], Faults],
        now_ns: int,
    ) -> None:
        self._scheduler, self._pacer, self._session = scheduler, pacer, session
        self._ip_bytes, self._faults = ip_bytes, faults
        self._started_ns, self._look_ns = now_ns, 0
        self._missed, self._missed_ns = 0, NEVER  # by classes with a budget, and when last
        self._missed_told = self._missed_heard = 0
        self._connections, self._told_ns, self._spent_ns = 0, 0, -NEVER
        self._setup: Setup | None = None  # as last told, like the next
        self._counts: list[Counts] = []

    @property
    def has_bad_news(self) -> bool:
        """Whether a packet has been missed that the receiver may not know of."""
        return self._missed != self._missed_heard

    def review(self, now_ns: int) -> None:
        session = self._session
        is_new = session.is_open and session.connections != self._connections
        if now_ns < self._look_ns and not is_new:
            return
        self._look_ns, session.rider = now_ns + _LOOK_NS, None
        setup, counts = self._look(now_ns)
        quiet_ns = now_ns - self._told_ns
        if is_new:
            self._connections, self._setup = session.connections, None
        elif not session.is_open or quiet_ns < _GAP_NS:
            return
        elif quiet_ns > 2 * self._pacer.patience_ns:  # unanswered, it would have been dropped
            self._missed_heard = self._missed_told
        has_changed = counts != self._counts
        if setup != self._setup or self._missed != self._missed_told or quiet_ns >= _IDLE_NS:
            session.tell(self._message(setup, counts, now_ns), now_ns)
        elif has_changed and now_ns >= self._spent_ns + _ALONE_NS:
            self._spent_ns = max(self._spent_ns, now_ns - _ALONE_SAVED * _ALONE_NS) + _ALONE_NS
            session.tell(self._message(setup, counts, now_ns), now_ns)
        elif has_changed and quiet_ns >= _RIDE_NS:
            session.rider = lambda at_ns: self._message(setup, counts, at_ns)

    def _look(self, now_ns: int) -> tuple[Setup, list[Counts]]:
        scheduler, classes = self._scheduler, self._scheduler.config.classes
        # Not from `Scheduler.report`, which takes too long for the slot loop.
        queues = scheduler.cores["queues"][0, : len(classes)]
        totals, settings = queues["totals"], queues["settings"]
        faults = self._faults()
        unqueued = [faults.unqueued.get(each.name, 0) for each in classes]
        missed = int((totals["missed"] + unqueued)[settings["guarded"]].sum())
        if missed != self._missed:
            self._missed, self._missed_ns = missed, now_ns
        name = policy_name(scheduler.in_service)[:64]  # a file's, so it may hold anything
        setup = Setup(
            policy=printable(name) or "?",
            is_fallback=bool(scheduler.failure),
            limits=[(c.allowed_missed, c.budget) for c in classes],
            is_disk_failing=faults.is_disk_failing,
            is_broker_down=faults.is_broker_down,
        )
        columns = (
            totals["received"] + unqueued,
            totals["missed"] + unqueued,
            totals["dropped"].sum(1) + totals["lapsed"] + unqueued,
            queues["packets"] + queues["behind"] - queues["repeats"],
            totals["active_slots"] * settings["budgeted"],
            totals["violation_slots"] * settings["budgeted"],
        )
        return setup, list(map(Counts, *(each.tolist() for each in columns), strict=True))

    def _message(self, setup: Setup, counts: list[Counts], now_ns: int) -> bytes:
        figures = Figures(
            (now_ns - self._started_ns) // _SECOND,
            max(0, now_ns - self._missed_ns) // _SECOND,
            round(self._pacer.rate),
            *self._ip_bytes(),
            counts,
        )
        message = (frame(setup) if setup != self._setup else b"") + frame(figures)
        self._setup, self._counts = setup, counts
        self._missed_told, self._told_ns = self._missed, now_ns
        return message
