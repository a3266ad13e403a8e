"""The slot loop. Slots lie on a fixed grid, and one that is missed is gone: no debt builds up."""

import time
from collections.abc import Callable
from time import monotonic_ns

from gateway.config import Config
from gateway.daemon.history import History
from gateway.daemon.lane import Lane
from gateway.daemon.timings import Timings
from gateway.links.live import LiveLink
from gateway.scheduler import Scheduler
from gateway.uplink.sender import Sender
from gateway.waiting import wait

_TIDY_NS = 500_000_000
_CATCH_UP_SECONDS = 0.002


class SlotLoop:
    """Moves packets. Everything here runs on one thread, and nothing waits for a peer."""

    def __init__(
        self, scheduler: Scheduler, link: LiveLink, lanes: list[Lane], uplink: Sender | None = None
    ) -> None:
        self.scheduler, self.link, self.lanes, self.uplink = scheduler, link, lanes, uplink
        self.lateness = Timings()
        self.inference = Timings()
        self.history = History(scheduler.config, scheduler.cores)
        self._number, self._is_cut = -1, False
        self._slot_ns = scheduler.config.slot_ns
        self._origin_ns = self._slot_end_ns = self._tidy_ns = 0
        # When no arrival can be sent early, being woken by each one would only burn the processor.
        self._nap_ns = min(1_000_000, self._slot_ns // 4)
        self._size_uplink()

    def run_slot(self) -> None:
        """Send what was waiting, then take in arrivals until the slot ends."""
        self._start_slot()
        self._send()
        while True:
            self._wait(self._slot_end_ns - monotonic_ns())
            now_ns = monotonic_ns()
            self._pull(now_ns)
            if now_ns >= self._slot_end_ns:
                return

    @property
    def is_empty(self) -> bool:
        """Whether every packet that could be read has been sent, and acknowledged if need be."""
        settled = self.scheduler.is_empty and not any(lane.unread for lane in self.lanes)
        return settled and (not self.uplink or self.uplink.is_empty)

    @property
    def overdue_seconds(self) -> float:
        """How long ago the current slot should have ended. Any thread may ask."""
        return max(0, monotonic_ns() - self._slot_end_ns) / 1e9 if self._origin_ns else 0.0

    def retune(self, config: Config, link: LiveLink) -> None:
        """Between two slots, take up a changed configuration."""
        self.scheduler.configure(config)
        self.link = link
        link.retune(config)
        self._size_uplink()
        for lane in self.lanes:
            lane.retune()

    def disturb(self, step: Callable[[], None]) -> None:
        """Do something to a socket, which may swallow the signal of a message."""
        step()
        for lane in self.lanes:
            lane.unread = True

    def _start_slot(self) -> None:
        now_ns = monotonic_ns()
        if not self._origin_ns:
            self._origin_ns = self._slot_end_ns = now_ns
        elif now_ns >= self._slot_end_ns + self._slot_ns:
            self._find_waiting()
            now_ns = monotonic_ns()
        self.lateness.add(now_ns - self._slot_end_ns)
        if self._number >= 0:
            self._note_history(now_ns)
        self._number = (now_ns - self._origin_ns) // self._slot_ns
        self._slot_end_ns = self._origin_ns + (self._number + 1) * self._slot_ns
        expired = self._open(now_ns)
        if self.scheduler.inference_ns is not None:
            self.inference.add(self.scheduler.inference_ns)
        for lane, count in zip(self.lanes, expired, strict=True):
            lane.refused = False
            if count:
                lane.spool.drop(count)
                lane.paused = False
        if now_ns >= self._tidy_ns:
            self._tidy_ns = now_ns + _TIDY_NS
            for lane in self.lanes:
                lane.egress.is_ready()  # frees what departed consumers held

    def _open(self, now_ns: int) -> list[int]:
        link, uplink = self.link, self.uplink
        link.start_slot(self._number, now_ns)
        if not uplink:
            return self.scheduler.start_slot(now_ns, link.capacity)
        uplink.tend(now_ns)
        self._is_cut = uplink.problem is not None
        capacity, allowance = (0, None) if self._is_cut else (link.capacity, link.allowance)
        expired = self.scheduler.start_slot(now_ns, capacity, allowance)
        for lane in self.lanes:  # the uplink takes all of a plan, so it has to object beforehand
            self.scheduler.hold(lane.index, not lane.egress.is_ready())
        return expired

    def _note_history(self, now_ns: int) -> None:
        was_full = self.link.allowance is not None and self.scheduler.is_full
        capacity, guessed = (0.0, False) if self._is_cut else self.link.end_slot(now_ns, was_full)
        blocked = sum(lane.paused << lane.index for lane in self.lanes)
        self.history.add(self._number, capacity, blocked, guessed)

    def _size_uplink(self) -> None:
        if self.uplink and self.scheduler.config.link.counts_bytes:
            self.uplink.limit_to(self.link.peak * 1e9 / self._slot_ns)

    def _send(self) -> None:
        """Carry out the plan, and plan again for as long as consumers refuse their share."""
        while True:
            quotas, now_ns = self.scheduler.plan(), monotonic_ns()
            sent = [lane.send(quota) for lane, quota in zip(self.lanes, quotas, strict=True)]
            if not self.scheduler.commit(sent, now_ns):
                return

    def _pull(self, now_ns: int) -> None:
        for lane in self.lanes:
            if lane.unread and not lane.paused:
                lane.pull(now_ns)

    def _wait(self, timeout_ns: int) -> None:
        """Wait for a message, for a consumer that refused to have room, or for the timeout."""
        watched, urgent = [], [self.uplink.descriptor] if self.uplink else []
        eager = self.scheduler.can_send_early
        for lane in self.lanes:
            if not lane.unread:
                watched.append(lane.ingress.descriptor)
            elif not lane.paused:
                timeout_ns = 0
            if lane.refused and self.scheduler.has_capacity:
                urgent.append(lane.egress.descriptor)
        if self.uplink and self.uplink.unread:
            self.uplink.listen(monotonic_ns())
        if timeout_ns > 0 and not eager and not self.scheduler.is_empty:
            wait(urgent, min(timeout_ns, self._nap_ns))
            timeout_ns = 0
        ready = wait(watched + urgent, timeout_ns)
        if self.uplink and self.uplink.descriptor in ready:
            self.uplink.listen(monotonic_ns())
        for lane in self.lanes:
            if lane.ingress.descriptor in ready:
                lane.unread = True
            if lane.refused and lane.egress.descriptor in ready and lane.egress.is_ready():
                self._resume(lane)

    def _resume(self, lane: Lane) -> None:
        lane.refused = False
        if monotonic_ns() < self._slot_end_ns:
            self.scheduler.hold(lane.index, False)
            self._send()

    def _find_waiting(self) -> None:
        """After a stall, read what piled up outside, so that its classes are charged for it."""
        time.sleep(min(_CATCH_UP_SECONDS, self._slot_ns / 4e9))  # ZeroMQ's thread stalled too
        self._wait(0)
        self._pull(monotonic_ns())
