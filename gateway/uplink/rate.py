"""Works out a link's rate from acknowledgements, and how much may be sent into it.

It keeps just enough in flight to fill the path, plus a few milliseconds, so the rest of the queue
stays where it can be scheduled. That takes two figures:

- The *rate* is units over the time that the link spent on them. It is learned only while the sender
  has more than it is allowed to send, so a quiet link is not taken for a slow one.
- The *base* is the round trip with no queue. Every few seconds a *probe* sends at half the rate
  until the queue has gone, so the base follows the path up as well as down.

It is handed times, in seconds on the sender's own clock, and counts. It has no clock or socket.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

_QUEUE_SECONDS = 0.006  # left in the link as a slot starts, to ride out jitter
_MOST_QUEUE_SECONDS = 0.03
_LEAST_WINDOW = 512
_LEAST_RATE = 500.0
_FIRST_RATE = 250_000.0  # 2 Mbit/s: soon outgrown, and not long to undo
_PACING_GAIN = 1.5
_GROWTH = 1.6  # the rate may be this far ahead of what has been delivered
_MEMORY_SECONDS = 0.05

_PROBE_EVERY_SECONDS = 3.0
_PROBE_GAIN = 0.5
_DRAIN_SECONDS = 0.06
_PROBE_SECONDS = 0.02
_PROBE_SAMPLES = 3


class _Flight(NamedTuple):
    sent: float
    units: int
    probe: "_Probe | None"


@dataclass
class _Probe:
    drained: float  # from when its messages should meet no queue
    count: int = 0  # sent since then
    trips: list[float] = field(default_factory=list)


class Estimator:
    """For a link that is asked once a slot, and never carries over `max_rate` units a second."""

    def __init__(self, max_rate: float, slot_seconds: float) -> None:
        self.max_rate, self._slot = max_rate, slot_seconds
        self.rate = min(_FIRST_RATE, max_rate / 2)
        self.base = 0.0
        self.in_flight = 0
        self._flights: deque[_Flight] = deque()
        self._last_ack = self._last_limited = self._last_calm = -math.inf
        self._units = self._busy = self._elapsed = 0.0  # sums that fade with time
        self._probe: _Probe | None = None
        self._next_probe, self._last_found = 0.0, math.inf
        self._drain, self._margin = _DRAIN_SECONDS, _QUEUE_SECONDS

    def restart(self, now: float, round_trip: float) -> None:
        """Begin on a new connection. The rate is kept, as the best guess that there is."""
        self._flights.clear()
        self.in_flight, self._probe = 0, None
        self.base = self._last_found = round_trip
        self._last_ack = self._last_calm = now
        self._next_probe = now + 4 * (round_trip + self._slot)

    def allowance(self, now: float) -> float:
        """The units that may be sent in the slot that starts now."""
        if not self._probe and now >= self._next_probe:
            self._probe = _Probe(
                now + self._drain + self._slot + 2 * (self._margin - _QUEUE_SECONDS)
            )
        gain = _PROBE_GAIN if self._is_probing(now) else _PACING_GAIN
        window = max(_LEAST_WINDOW, self.rate * (self.base + self._slot + self._margin))
        pace = min(gain * self.rate, self.max_rate) * self._slot
        return max(0.0, min(pace, window - self.in_flight))

    def note_limited(self, now: float) -> None:
        """The sender has used its allowance, and has more."""
        if not self._is_probing(now):
            self._last_limited = now

    def note_sent(self, now: float, units: int) -> None:
        probe = self._probe if self._is_probing(now) else None
        if probe:
            probe.count += now >= probe.drained
        self._flights.append(_Flight(now, units, probe))
        self.in_flight += units

    def note_acknowledged(self, now: float, messages: int) -> None:
        """The oldest `messages` in flight have arrived."""
        flights = [self._flights.popleft() for _ in range(messages)]
        units = sum(each.units for each in flights)
        self.in_flight -= units
        if self._last_limited >= flights[0].sent - self._slot and not flights[0].probe:
            self._learn_rate(now, flights[0].sent, units)
        self._last_ack = now
        for each in flights:
            if each.probe and each.sent >= each.probe.drained:
                each.probe.trips.append(now - each.sent)
        self._watch_base(now, now - flights[-1].sent)

    def _learn_rate(self, now: float, sent: float, units: int) -> None:
        # The link turned to these once it was free, and once they had reached it.
        busy = now - max(self._last_ack, sent + self.base)
        elapsed = now - max(self._last_ack, sent)
        # One long wait is more likely an outage than a rate. A slow link shows itself again.
        longest = max(_MEMORY_SECONDS, 3 * units / self.rate)
        busy, elapsed = min(busy, longest), min(elapsed, longest)
        kept = math.exp(-min(elapsed / max(_MEMORY_SECONDS, 2 * self._slot), 0.5))
        self._units = kept * self._units + units
        self._busy = kept * self._busy + busy
        self._elapsed = kept * self._elapsed + elapsed
        ceiling = max(self.rate, _GROWTH * self._units / max(self._elapsed, self._slot))
        served = self._units / self._busy if self._busy > 0 else math.inf
        self.rate = min(max(_LEAST_RATE, min(served, ceiling)), self.max_rate)

    def _is_probing(self, now: float) -> bool:
        probe = self._probe
        return bool(
            probe and (probe.count < _PROBE_SAMPLES or now < probe.drained + _PROBE_SECONDS)
        )

    def _watch_base(self, now: float, round_trip: float) -> None:
        usual = self.base + self._slot + self._margin
        if round_trip < usual + 2 * self._margin:
            self._last_calm = now
        elif now - self._last_calm > 2 * round_trip + _MEMORY_SECONDS:  # a queue would have gone
            self._next_probe = self._last_calm = now
        probe = self._probe
        if probe and not self._is_probing(now) and len(probe.trips) == probe.count:
            self._conclude(now, probe.trips)

    def _conclude(self, now: float, trips: list[float]) -> None:
        found = fmean(trips)
        fell = found < self.base - self._margin
        rose = found > self.base + self._margin + self.base / 10
        if not fell and not rose:  # a jittery path needs more in hand to stay busy
            jitter = (max(trips) - min(trips) + abs(found - self._last_found)) / 2
            self._margin += (
                min(max(jitter, _QUEUE_SECONDS), _MOST_QUEUE_SECONDS) - self._margin
            ) / 2
        # A stall can make one probe slow, so a rise has to be seen twice.
        self.base, self._last_found = min(found, self._last_found), found
        # After a fall there may be more queue left, so the next probe is sooner and longer.
        self._drain = min(3 * self._drain, max(_DRAIN_SECONDS, found)) if fell else _DRAIN_SECONDS
        self._next_probe = now + (2 * found if fell or rose else _PROBE_EVERY_SECONDS)
        self._probe, self._last_calm = None, now
