"""One class's way through the daemon: from its source, into its log, and out to its sink."""

from gateway.core.records import MOST_FLYING, NEVER
from gateway.ports.interfaces import Sink, Source
from gateway.scheduler.scheduler import Scheduler
from gateway.store.log import Log
from gateway.store.packets import Packets


class Route:
    def __init__(
        self, scheduler: Scheduler, index: int, source: Source, log: Log, sink: Sink
    ) -> None:
        self.index, self.source, self.log, self.sink = index, source, log, sink
        self.paused = False  # there is no room for arrivals until something leaves
        self.is_behind = False  # it has paused, and has not caught up since
        self.refused = False  # the sink has no room
        self._scheduler = scheduler
        self.retune()

    def retune(self) -> None:
        """Follow the scheduler's configuration."""
        config, self.paused = self._scheduler.config, False
        self._blocks = config.classes[self.index].when_full == "block"
        self._sends_early = config.send_early

    def receive(self, now_ns: int) -> None:
        """Read some arrivals, send those that may go at once, and queue the rest."""
        scheduler, index, source = self._scheduler, self.index, self.source
        if self._blocks:  # one more than there is room for shows whether any is kept waiting
            packets, size = scheduler.room(index)
            arrivals = source.read(max(packets, 0) + 1, max(size, 0) + 1)
        else:
            arrivals = source.read(NEVER, NEVER)
        sizes, passed = source.sizes, 0
        if source.refusal:
            scheduler.reject(index, source.refusal[0], 1, source.refusal[1])
        elif not len(sizes) and not self.is_behind:
            return
        # A sink that confirms may rewind the log as it is asked, so that comes first.
        may_pass = self._sends_early and (not self.log.confirms or self.sink.is_ready())
        if may_pass and (early := scheduler.passable(index, sizes, now_ns)):
            passed = self.sink.send(self._numbered(arrivals, early))
            self.refused |= passed < early
        received, dropped, _, kept = scheduler.admit(index, sizes, now_ns, passed, source.more)
        if received or self.log.confirms:
            self.log.append(arrivals, passed, kept, now_ns)
        self.paused = passed + received < len(sizes)
        self.is_behind = self.paused or (self.is_behind and source.more)
        source.take(passed + received, self.is_behind)
        if source.acknowledges:
            source.account(dropped, self.log.tail)

    def tend(self, now_ns: int, until_ns: int) -> None:
        """Once a slot, after what was waiting has been sent."""
        self.paused = False  # packets may have expired, or the disk caught up
        self.log.tend(now_ns)
        self.log.tidy(until_ns)
        if self.source.acknowledges:
            self.source.confirm(self.log.safe)

    def _numbered(self, arrivals: Packets, count: int) -> Packets:
        """The first arrivals, under the numbers that the log will give them if it keeps them."""
        if self.log.confirms:
            return arrivals.first(count)._replace(origin=self.log.origin, number=self.log.tail)
        return arrivals if count == len(arrivals.records) else arrivals.first(count)

    def check_sink(self) -> None:
        """Leave the class out of the next plan if its sink has no room, or else let it back in."""
        if self.refused or self.log.confirms:  # a piece cannot be refused once it is planned
            self.refused = not self.sink.is_ready()
            self._scheduler.hold(self.index, self.refused)

    def send(self, quota: int) -> int:
        """Offer the sink this class's part of the plan, and return how many packets it took."""
        sent, count, part = 0, quota, 0
        if self.log.confirms:
            count = min(quota, MOST_FLYING - self.log.flying)
            part = self._scheduler.planned_part(self.index) if count == quota else 0
        if not quota and (not part or part == self.log.offset):
            return 0
        for packets in self.log.next(count, part):
            sent += (taken := self.sink.send(packets))
            if taken < len(packets.records):
                break
        self.refused |= sent < quota
        self.paused &= not sent
        return sent

    def take_in(self, now_ns: int) -> bool:
        """At a stop, queue arrivals and send none. Returns whether there may be more to read."""
        self._sends_early, tail = False, self.log.tail
        self.receive(now_ns)
        self.log.tend(now_ns)
        return self.source.more or self.paused or self.log.tail > tail
