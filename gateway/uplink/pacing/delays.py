"""The delay on the way out, split into the path's own, others' queue and ours.

The two clocks differ by an unknown amount, which cancels when one delay is taken from another
(RFC 6817, section 2.4). So the way back, however full, never looks like a queue on the way out.

- The *base* is the delay with no queue of ours. Any lower delay lowers it. Only a *drain*, a moment
  of sending slowly, can raise it, and two must agree, since one may have met a stall.
- The *least* delay has no queue at all. If the base stands above it, the link is shared.
"""

import math

from gateway.core.records import NEVER
from gateway.system.jit import kernel
from gateway.uplink.pacing.ledger import at, size
from gateway.uplink.pacing.records import DATAGRAM, MS, SECOND, Mark, Path

_QUEUE_NS = 4 * MS  # rides out a late wake-up
_QUEUE_TRIPS = 0.02  # and an error in the rate, which adds up for a round trip before it shows
_MOST_JITTER_NS = 10 * MS
_AGE_MEMORY_NS = SECOND
_DRAIN_NS, _DRAIN_EVERY_NS, _DRAIN_EVERY_BYTES = 20 * MS, 3 * SECOND, 100 * DATAGRAM
_SAME_NS = 5 * MS
_SHARED_AFTER_NS = 3 * SECOND // 2  # a radio link's bad moments are mostly shorter
_LASTING_DRAINS = 20


@kernel
def standing_ns(path: Path) -> float:
    """The queue to leave in the link, so that it never runs dry."""
    delays = path.delays
    return float(_QUEUE_NS + 2 * delays.jitter_ns + _QUEUE_TRIPS * delays.least_trip_ns)


@kernel
def others_ns(path: Path) -> int:
    """The standing queue that is not ours, or 0 if it is too short or brief to be sure of."""
    above_ns = path.delays.base_ns - path.delays.least_out_ns
    lasted = path.heard.at_ns - path.delays.alone_ns > _SHARED_AFTER_NS
    return int(above_ns) if lasted and above_ns > _slight_ns(path) else 0


@kernel
def queue_ns(path: Path) -> int:
    """On the way out, ours and others'."""
    return int(max(0, path.delays.queue_ns + path.delays.base_ns - path.delays.least_out_ns))


@kernel
def _slight_ns(path: Path) -> float:
    return 2 * _SAME_NS + _datagram_ns(path)


@kernel
def _datagram_ns(path: Path) -> float:
    return float(DATAGRAM * SECOND / max(path.capacity.rate, path.capacity.whole))


@kernel
def anchor(path: Path, now_ns: int, out_ns: int) -> None:
    """Start from a first delay, by a clock of which nothing is known."""
    delays, drain = path.delays, path.drain
    delays.least_out_ns = delays.base_ns = drain.before_ns = out_ns
    delays.calm_ns = delays.alone_ns = now_ns
    drain.sending = drain.waiting = False
    drain.due_ns, drain.length_ns = now_ns + _DRAIN_EVERY_NS, _DRAIN_NS


@kernel
def note_sent(path: Path, mark: Mark) -> None:
    """Begin or end a drain."""
    drain = path.drain
    mark.draining = drain.sending
    # Just after a stall, the rate can look so low that the link seems full for minutes.
    drain.empty_ns = min(drain.empty_ns, path.ledger.free_ns)
    if drain.sending and mark.sent_ns >= drain.empty_ns + drain.length_ns:
        drain.sending, drain.last = False, path.ledger.head - 1
    elif not drain.waiting and mark.sent_ns >= drain.due_ns:
        drain.sending = drain.waiting = True
        drain.empty_ns, drain.found_ns, drain.found_trip_ns = path.ledger.free_ns, NEVER, NEVER


@kernel
def observe(path: Path, now_ns: int, index: int, out_ns: int, back_ns: int) -> None:
    delays, trip_ns = path.delays, out_ns + back_ns
    delays.trip_ns += (trip_ns - delays.trip_ns) / 8
    delays.least_trip_ns = min(delays.least_trip_ns, trip_ns)
    # Drift shortens one way by as much as it lengthens the other, so each bounds the least.
    delays.least_out_ns = max(min(delays.least_out_ns, out_ns), delays.least_trip_ns - back_ns)
    if out_ns <= delays.base_ns:
        delays.base_ns, delays.base_bytes = out_ns, size(path, index)
    delays.base_ns = max(delays.base_ns, delays.least_out_ns - _SAME_NS // 2)
    _follow_drain(path, now_ns, index, out_ns, trip_ns)
    delays.queue_ns = out_ns - delays.base_ns

    age_ns = back_ns + delays.least_out_ns
    kept = math.exp((path.heard.at_ns - now_ns) / _AGE_MEMORY_NS)
    delays.age_ns = age_ns + kept * max(0.0, delays.age_ns - age_ns)

    if out_ns - delays.least_out_ns < standing_ns(path) + _slight_ns(path):
        delays.alone_ns = now_ns
    if others_ns(path) or delays.queue_ns < 2 * (standing_ns(path) + _SAME_NS + _datagram_ns(path)):
        delays.calm_ns = now_ns
    elif at(path, index).sent_ns > delays.calm_ns + _DRAIN_NS:  # our own would have gone by now
        path.drain.due_ns = min(path.drain.due_ns, now_ns)


@kernel
def _follow_drain(path: Path, now_ns: int, index: int, out_ns: int, trip_ns: int) -> None:
    delays, drain, mark = path.delays, path.drain, at(path, index)
    ended = drain.waiting and not drain.sending and index >= drain.last
    if ended or (drain.waiting and mark.draining and mark.sent_ns >= drain.empty_ns):
        if out_ns < drain.found_ns:
            drain.found_ns, drain.found_bytes = out_ns, size(path, index)
        drain.found_trip_ns = min(drain.found_trip_ns, trip_ns)
        if not ended:
            above_ns = min(out_ns - delays.base_ns, _MOST_JITTER_NS)
            delays.jitter_ns += (above_ns - delays.jitter_ns) / 8
    if ended:
        _conclude(path, now_ns)


@kernel
def _conclude(path: Path, now_ns: int) -> None:
    delays, drain = path.delays, path.drain
    same = abs(drain.found_ns - drain.before_ns) < _SAME_NS + _datagram_ns(path)
    drain.agreed = drain.agreed + 1 if same else 0
    if min(drain.found_ns, drain.before_ns) > delays.base_ns:
        delays.base_ns, delays.base_bytes = min(drain.found_ns, drain.before_ns), drain.found_bytes

    # A new route is steady, and longer both ways. Others' queue is seldom either.
    rise_ns = delays.base_ns - delays.least_out_ns
    both_ways = drain.found_trip_ns - delays.least_trip_ns > 1.5 * rise_ns
    if rise_ns < _SAME_NS:
        delays.least_out_ns = max(delays.least_out_ns, delays.base_ns)
    elif drain.agreed >= (1 if both_ways else _LASTING_DRAINS):
        delays.least_out_ns = delays.base_ns
        delays.least_trip_ns = min(drain.found_trip_ns, delays.least_trip_ns + 2 * rise_ns)

    every_ns = max(_DRAIN_EVERY_NS, _DRAIN_EVERY_BYTES * SECOND / path.capacity.rate)
    drain.due_ns = now_ns + int(every_ns if same or others_ns(path) else every_ns / 10)
    if rise_ns > _SAME_NS and drain.found_ns < drain.before_ns - _SAME_NS:
        # Draining lowered it, so what is left may be ours too.
        drain.due_ns, drain.length_ns = now_ns, min(4 * drain.length_ns, _DRAIN_NS + 2 * rise_ns)
    else:
        drain.length_ns = _DRAIN_NS
    drain.before_ns, drain.waiting = drain.found_ns, False
