"""The link's rate: bytes over the time that the link spent on them.

- Time in which the link stood idle is left out, so a burst shows the rate without filling the link.
- It is learned only while the sender has more than it may send, so a quiet link is not taken for a
  slow one, and needs no warm-up afterwards.
- Lost bytes count as carried, so random loss does not lower it. `losses` deals with the other kind.
- A short burst can flatter a link, so the rate grows only so far ahead of what was delivered.
"""

import math

from gateway.system.jit import kernel
from gateway.uplink.pacing.delays import others_ns, standing_ns
from gateway.uplink.pacing.ledger import at
from gateway.uplink.pacing.records import DATAGRAM, MS, REPORT_NS, SECOND, Path

LEAST_RATE = 300.0
FIRST_WINDOW, _FIRST_TRIP_NS = 4 * DATAGRAM, 100 * MS
_FIRST_GROWTH, _GROWTH = 4.0, 1.6
_MEMORY_NS, _MEMORY_BYTES = 50 * MS, 4 * DATAGRAM
_USUAL_NS = 3 * SECOND
_RECENT_NS, _FALL_NS, _RISE_NS = 200 * MS, 30 * MS, SECOND
_MOST_ROUGH = 0.25
_TAIL = 1.25  # so one dip in 100 on a typical LTE link is to about 40%
_SMOOTH, _ROUGH = 0.06, 0.11  # the estimate's own noise is below the first, radio links above both
_BENEFIT = 1.5  # of the doubt, so that marks sent one at a time can still show a faster link


@kernel
def guess(path: Path, trip_ns: int) -> None:
    """A first rate, unless an earlier connection left one."""
    capacity = path.capacity
    if not capacity.usual:
        capacity.rate = FIRST_WINDOW * SECOND / max(trip_ns, _FIRST_TRIP_NS)
    capacity.rate = max(LEAST_RATE, min(capacity.rate, path.max_rate))
    capacity.served = capacity.busy_ns = capacity.carried = capacity.elapsed_ns = 0.0


@kernel
def learn(path: Path, index: int, arrived_ns: int) -> None:
    """From the marks after the last reported, up to `index`."""
    capacity, mark, tail = path.capacity, at(path, index), path.ledger.tail
    if not mark.limited or mark.draining:
        return
    carried = mark.total - at(path, tail).total
    gap_ns = arrived_ns - path.heard.arrived_ns
    if not others_ns(path):
        capacity.train_bytes = capacity.train_ns = 0.0
    elif mark.sent_ns == at(path, tail).sent_ns:
        _time_train(path, carried, gap_ns)
    served, busy_ns = busy_stretch(path, index, arrived_ns - path.delays.base_ns, gap_ns)
    elapsed_ns = min(gap_ns, arrived_ns - path.delays.base_ns - at(path, tail).sent_ns)

    memory_ns = max(_MEMORY_NS, path.delays.least_trip_ns / 2)
    # One long wait is more likely an outage than a rate. A slow link shows itself again.
    longest_ns = max(memory_ns, 3 * carried * SECOND / capacity.rate)
    if capacity.known:
        busy_ns, elapsed_ns = min(busy_ns, longest_ns), min(elapsed_ns, longest_ns)
    kept = math.exp(-min(elapsed_ns / memory_ns, carried / _MEMORY_BYTES))
    capacity.served = kept * capacity.served + served
    capacity.busy_ns = kept * capacity.busy_ns + busy_ns
    capacity.carried = kept * capacity.carried + carried
    capacity.elapsed_ns = kept * capacity.elapsed_ns + elapsed_ns

    shown = capacity.served * SECOND / max(1.0, capacity.busy_ns)
    delivered = capacity.carried * SECOND / max(memory_ns / 2, capacity.elapsed_ns)
    unused = max(path.guard.held_back, path.guard.forgone)
    growth = (_GROWTH if capacity.known else _FIRST_GROWTH) / (1 - unused)
    rate = min(shown, max(capacity.rate, growth * delivered), path.max_rate)
    capacity.rate = max(LEAST_RATE, rate)
    if path.delays.queue_ns > standing_ns(path) and shown < 1.1 * delivered:
        capacity.known = True
    _follow_swings(path, elapsed_ns)


@kernel
def busy_stretch(path: Path, index: int, left_ns: int, gap_ns: int) -> tuple[float, float]:
    """The bytes and time of the unbroken work that ended with mark `index`.

    It began at the last report, or when some later mark found the link idle. Any start but the true
    one takes in idle time or earlier work, so the true one is that which gives the highest rate.
    """
    delays, total = path.delays, at(path, index).total
    byte_ns = SECOND / path.capacity.rate
    hidden_ns = delays.base_bytes * byte_ns / _BENEFIT  # the base includes the sending of one mark
    noise_ns = MS + min(delays.jitter_ns, MS)
    best, best_ns = 0.0, 1.0
    for first in range(path.ledger.tail + 1, index + 1):
        served = total - at(path, first - 1).total
        busy_ns = left_ns - at(path, first).sent_ns + hidden_ns
        # Jitter can only lengthen this, so a little is no evidence of a slower link.
        busy_ns = min(gap_ns, busy_ns, max(busy_ns - noise_ns, served * byte_ns))
        if served * best_ns > best * busy_ns:
            best, best_ns = float(served), float(busy_ns)
    return best, best_ns


@kernel
def _follow_swings(path: Path, elapsed_ns: float) -> None:
    capacity = path.capacity
    if not capacity.known:
        capacity.usual = capacity.whole = capacity.recent = capacity.low = capacity.rate
        return
    weight = 1 - math.exp(-elapsed_ns / _USUAL_NS)
    capacity.usual += weight * (capacity.rate - capacity.usual)
    deviation = abs(capacity.rate - capacity.usual) / max(capacity.rate, capacity.usual)
    capacity.swing += weight * (deviation - capacity.swing)
    if path.delays.alone_ns >= path.heard.at_ns:
        capacity.whole = capacity.usual

    capacity.recent += (1 - math.exp(-elapsed_ns / _RECENT_NS)) * (capacity.rate - capacity.recent)
    jump = min(abs(math.log(capacity.rate / capacity.recent)), _MOST_ROUGH)
    capacity.roughness += weight * (jump - capacity.roughness)
    lag_ns = _RISE_NS if capacity.rate > capacity.low else _FALL_NS
    capacity.low *= (capacity.rate / capacity.low) ** (1 - math.exp(-elapsed_ns / lag_ns))


@kernel
def is_rough(path: Path) -> bool:
    return bool(path.capacity.roughness > _SMOOTH)


@kernel
def dependable_rate(path: Path, risk: float) -> float:
    """What a rough link is about to carry, for all but about a share `risk` of the time.

    Its dips come in spells, so this starts from the latest. Deeper ones are taken to be rarer by a
    power law, whose exponent grows with the roughness.
    """
    capacity = path.capacity
    dip = min(capacity.low, capacity.rate) * risk ** (_TAIL * capacity.roughness)
    doubt = min(1.0, (capacity.roughness - _SMOOTH) / (_ROUGH - _SMOOTH))
    return float(capacity.rate + doubt * (dip - capacity.rate))


@kernel
def _time_train(path: Path, carried: int, gap_ns: int) -> None:
    """Marks that were sent together stay together in a shared queue, and show the whole link."""
    capacity = path.capacity
    kept = math.exp(-gap_ns / _MEMORY_NS)
    capacity.train_bytes = kept * capacity.train_bytes + carried
    capacity.train_ns = kept * capacity.train_ns + gap_ns
    if capacity.train_ns > 2 * REPORT_NS:
        capacity.whole = min(capacity.train_bytes * SECOND / capacity.train_ns, path.max_rate)
