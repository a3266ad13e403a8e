"""What may leave now. A burst goes once three things allow it:

- The *backlog* predicted at the bottleneck is down to the standing queue. This is what normally
  decides, and it needs no report to come on time.
- The *window*: the link is trusted to have drained only for as long as reports normally take, so
  little is sent into an outage. The guard holds back by narrowing it, which bounds what can be
  left waiting when the link slows down.
- The *pace*, which is the least of `max_rate`, the ceiling that loss set, and what a drain leaves.

A flow that fills the buffer would starve one that steers by delay. So beside others' queue there is
also a *floor*: half of the whole link, whatever the backlog, within a window of its own.
"""

from gateway.system.jit import kernel
from gateway.uplink.pacing import delays, ledger, losses
from gateway.uplink.pacing.capacity import FIRST_WINDOW
from gateway.uplink.pacing.records import DATAGRAM, MARGIN_HELD, MS, REPORT_NS, SECOND, Path

_LEAST_BURST = 300
_BURST_BYTES, _LEAST_BURST_NS, _MOST_BURST_NS = 5 * DATAGRAM, 2 * MS, 8 * MS
_SMOOTH_BURST_NS = MS // 2
_DATAGRAM_NS = 50 * MS  # a full datagram is worth this long a wait, to save on headers
_CATCH_UP_NS = 3 * MS  # how late a wake-up may be and lose nothing of the pace
_UNCLAIMED_NS = 10 * MS  # a sender that leaves its allowance this long has nothing waiting
_MOST_DEBT_NS = 100 * MS
_DRAIN_PACE = 0.5
_FAIR_SHARE = 0.5
_PROBE_NS, _MOST_PROBE_NS = 200 * MS, 2 * SECOND


@kernel
def burst(path: Path) -> float:
    """Bytes worth waking up for."""
    rate = path.capacity.rate / SECOND
    least = max(_LEAST_BURST, min(DATAGRAM, rate * _DATAGRAM_NS))
    if path.drain.sending:
        return float(max(least, rate * _SMOOTH_BURST_NS))
    if delays.others_ns(path):  # long enough to be timed by two reports
        return float(max(3 * least, path.capacity.whole / SECOND * _MOST_BURST_NS))
    if losses.is_resending(path):  # it may be that bursts overflow a shallow buffer
        return float(max(least, rate * _SMOOTH_BURST_NS))
    if path.losses.ceiling:
        return float(max(least, min(rate, path.losses.ceiling / SECOND) * _SMOOTH_BURST_NS))
    return float(max(least, rate * _LEAST_BURST_NS, min(_BURST_BYTES, rate * _MOST_BURST_NS)))


@kernel
def _pace(path: Path, now_ns: int) -> float:
    pace = min(path.max_rate, losses.ceiling(path, now_ns))
    return float(_DRAIN_PACE * min(pace, path.capacity.rate) if path.drain.sending else pace)


@kernel
def _floor(path: Path, now_ns: int) -> float:
    fair = _FAIR_SHARE * max(path.capacity.whole, path.capacity.rate)
    return float(min(fair, losses.ceiling(path, now_ns), path.max_rate))


@kernel
def _standing_ns(path: Path) -> float:
    return 0.0 if path.drain.sending else _intended_ns(path)


@kernel
def _intended_ns(path: Path) -> float:
    return float(delays.standing_ns(path) * (1 + path.admission.extra_standing))


@kernel
def _window_room(path: Path) -> float:
    held, known = path.guard.held_back, path.delays
    # The margin only keeps the link busy, so it goes first, but for the part that jitter uses up.
    margin_ns = 2 * REPORT_NS + _intended_ns(path)
    margin_ns -= (margin_ns - 2 * known.jitter_ns) * min(1.0, held / MARGIN_HELD)
    trusted_ns = known.age_ns + known.base_ns - known.least_out_ns + margin_ns
    window = (1 - held) * path.capacity.rate * trusted_ns / SECOND
    if path.guard.safe_bytes:
        window = min(window, path.guard.safe_bytes)
    if not path.capacity.usual:  # the rate is only a guess
        window = min(window, FIRST_WINDOW)
    return float(window + burst(path) - ledger.in_flight(path))


@kernel
def _has_floor(path: Path) -> bool:
    if path.drain.sending or not delays.others_ns(path):
        return False
    trip_ns = path.delays.least_trip_ns + 2 * delays.others_ns(path)  # their queue may be growing
    return bool(ledger.in_flight(path) < _FAIR_SHARE * path.capacity.whole * trip_ns / SECOND)


@kernel
def due_ns(path: Path) -> int:
    """When a burst may next leave, if no report comes. It may be in the past."""
    due = max(path.gate.paced_ns, path.ledger.free_ns - int(_standing_ns(path)))
    if _window_room(path) <= 0:
        # All that is in flight, or its report, may have been lost. Only another mark can tell.
        sent_ns = ledger.at(path, path.ledger.head - 1).sent_ns
        silence_ns = min(max(_PROBE_NS, sent_ns - path.heard.at_ns), _MOST_PROBE_NS)
        due = max(due, sent_ns + int(2 * path.delays.trip_ns) + silence_ns)
    return int(min(due, path.gate.floor_ns) if _has_floor(path) else due)


@kernel
def allowance(path: Path, now_ns: int) -> int:
    if now_ns < due_ns(path):
        return 0
    path.gate.limited, path.gate.offered = False, path.ledger.head
    if _window_room(path) <= 0 and not _has_floor(path):
        return _LEAST_BURST
    short_ns = _standing_ns(path) - max(0, path.ledger.free_ns - now_ns)
    room = min(short_ns * path.capacity.rate / SECOND, _window_room(path))
    paced = min(now_ns - path.gate.paced_ns, _catch_up_ns(path)) * _pace(path, now_ns) / SECOND
    return int(burst(path) + max(0.0, min(room, paced)))


@kernel
def _catch_up_ns(path: Path) -> int:
    return _CATCH_UP_NS // 3 if path.losses.ceiling or losses.is_resending(path) else _CATCH_UP_NS


@kernel
def note_sent(path: Path, now_ns: int, number: int, total: int) -> None:
    gate, before = path.gate, ledger.at(path, path.ledger.head - 1)
    if number <= before.number or total < before.total:
        return
    if gate.limited and now_ns > due_ns(path) + _UNCLAIMED_NS:
        gate.limited = False
    size, earliest_ns = total - before.total, now_ns - _catch_up_ns(path)
    gate.paced_ns = _pay(max(gate.paced_ns, earliest_ns), now_ns, size, _pace(path, now_ns))
    gate.floor_ns = _pay(max(gate.floor_ns, earliest_ns), now_ns, size, _floor(path, now_ns))
    mark = ledger.append(path, now_ns, number, total)
    delays.note_sent(path, mark)
    mark.limited, mark.gentle = gate.limited, mark.draining or losses.is_gentle(path, now_ns)


@kernel
def _pay(paid_ns: int, now_ns: int, size: int, rate: float) -> int:
    """Debt is capped, since what bypasses the allowance could run it up without end."""
    return min(paid_ns, now_ns + _MOST_DEBT_NS) + int(size * SECOND / rate)


@kernel
def note_limited(path: Path) -> None:
    """It holds for all that was sent on the last allowance, and until the next."""
    for index in range(max(path.gate.offered, path.ledger.tail + 1), path.ledger.head):
        ledger.at(path, index).limited = True
    path.gate.limited, path.gate.offered = True, path.ledger.head
