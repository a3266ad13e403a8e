"""The slot loop. Slots lie on a fixed grid, and one that is missed is gone: no debt builds up."""

import time
from collections.abc import Callable
from time import monotonic_ns

from gateway.config import Config
from gateway.daemon.history import History
from gateway.daemon.route import Route
from gateway.daemon.timings import Timings
from gateway.links.live import LiveLink
from gateway.scheduler.scheduler import Scheduler
from gateway.system.waiting import wait

_SWEEP_SLOTS = 64
_CATCH_UP_NS = 2_000_000
_NAP_NS = _TIDY_NS = 1_000_000


class SlotLoop:
    """Moves packets. Everything here runs on one thread, and nothing waits for a peer."""

    def __init__(self, scheduler: Scheduler, link: LiveLink, routes: list[Route]) -> None:
        self.scheduler, self.link, self.routes = scheduler, link, routes
        self.lateness, self.inference = Timings(), Timings()
        self.history = History(scheduler.config, scheduler.cores, scheduler.ring)
        self._quarter_ns = scheduler.config.slot_ns // 4

    def run_slot(self) -> None:
        """Send what was waiting, then take in arrivals and news of the link until the slot ends."""
        self._start_slot()
        if self.link.attend(monotonic_ns(), []) | self.scheduler.has_backlog:
            self._send()
        self._tend()
        end_ns = self.scheduler.slot_end_ns
        while True:
            ready = self._wait(end_ns)
            now_ns = monotonic_ns()
            has_room = self.link.attend(now_ns, ready) | self._has_sink_recovered(ready)
            if has_room and now_ns < end_ns:
                self._send()
            self._receive(now_ns, ready)
            if now_ns >= end_ns:
                return

    @property
    def is_empty(self) -> bool:
        """Whether every packet that could be read has been sent, and acknowledged if need be."""
        busy = any(route.source.more or route.log.flying for route in self.routes)
        return self.scheduler.is_empty and not busy

    @property
    def overdue_seconds(self) -> float:
        """How long ago the current slot should have ended. Any thread may ask."""
        end_ns = self.scheduler.slot_end_ns
        return max(0, monotonic_ns() - end_ns) / 1e9 if end_ns else 0.0

    def retune(self, config: Config, take_up: Callable[[], None]) -> None:
        """Between two slots, take up a changed configuration."""
        self.scheduler.configure(config)
        take_up()
        for route in self.routes:
            route.retune()

    def disturb(self, step: Callable[[], None]) -> None:
        """Do something to a socket, which may swallow the signal of a message."""
        step()
        for route in self.routes:
            route.source.more = True

    def _start_slot(self) -> None:
        scheduler, link, now_ns = self.scheduler, self.link, monotonic_ns()
        ended, number = scheduler.slot_number, scheduler.slot_number + 1
        if ended >= 0 and now_ns >= scheduler.slot_end_ns + 3 * self._quarter_ns:
            now_ns = self._catch_up() if scheduler.slot_at(now_ns) > number else now_ns
            number = scheduler.slot_at(now_ns)
        self.lateness.add(now_ns - (scheduler.slot_end_ns or now_ns))
        if ended >= 0:
            blocked = sum(route.paused << route.index for route in self.routes)
            self.history.add(ended, *link.end_slot(now_ns), blocked)
            if survey := link.survey(scheduler.slot_end_ns):
                self.history.revise(survey)
        for route in self.routes:
            if route.log.confirms:
                route.sink.is_ready()  # what it has confirmed counts towards the slot that ends
        link.start_slot(number, now_ns)
        scheduler.start_slot(now_ns, link.capacity, link.allowance)
        if scheduler.inference_ns is not None:
            self.inference.add(scheduler.inference_ns)

    def _send(self) -> None:
        """Carry out the plan, and plan again for as long as sinks refuse their share."""
        for route in self.routes:
            route.check_sink()
        while True:
            quotas, now_ns = self.scheduler.plan(), monotonic_ns()
            sent = [route.send(quota) for route, quota in zip(self.routes, quotas, strict=True)]
            if not self.scheduler.commit(sent, now_ns):
                break
        self.link.flush(now_ns)

    def _receive(self, now_ns: int, ready: list[int]) -> None:
        for route in self.routes:
            route.source.more |= route.source.descriptor in ready
            if route.source.more and not route.paused:
                route.receive(now_ns)
        self.link.flush(now_ns)

    def _tend(self) -> None:
        now_ns = monotonic_ns()
        for route in self.routes:
            route.tend(now_ns, now_ns + min(_TIDY_NS, self._quarter_ns))
            if self.scheduler.slot_number % _SWEEP_SLOTS == 0:
                route.sink.is_ready()  # frees what departed consumers held

    def _wait(self, end_ns: int) -> list[int]:
        """Wait for an arrival, for the link, or for a sink that refused to have room."""
        scheduler, sources, urgent = self.scheduler, [], self.link.descriptors.copy()
        timeout_ns = min(end_ns, self.link.due_ns) - monotonic_ns()
        for route in self.routes:
            if not route.source.more:
                sources.append(route.source.descriptor)
            elif not route.paused:
                timeout_ns = 0
            awaited = route.log.confirms or (route.refused and scheduler.has_capacity)
            if awaited and route.sink.descriptor is not None:
                urgent.append(route.sink.descriptor)
        # When no arrival can be sent early, being woken by each one would only burn the processor.
        if timeout_ns > 0 and not scheduler.can_send_early and not scheduler.is_empty:
            wait(urgent, min(timeout_ns, _NAP_NS, self._quarter_ns))
            timeout_ns = 0
        return wait(sources + urgent, timeout_ns)

    def _has_sink_recovered(self, ready: list[int]) -> bool:
        found = False
        for route in self.routes:
            if (route.refused or route.log.confirms) and route.sink.descriptor in ready:
                found |= route.sink.is_ready() and route.refused  # asking clears each one's signal
        return found

    def _catch_up(self) -> int:
        """After a stall, read what piled up outside, so that its classes are charged for it."""
        time.sleep(min(_CATCH_UP_NS, self._quarter_ns) / 1e9)  # ZeroMQ's thread stalled too
        ready = self._wait(0)
        self._receive(monotonic_ns(), ready)
        return monotonic_ns()
