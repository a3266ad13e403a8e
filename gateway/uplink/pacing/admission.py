"""A learned policy's choice, in each slot, of how much to release into a rough link.

It weighs the history of the receiver's reports into two logarithms: of the window, in round trips
at the estimated rate, and of the standing queue, as a multiple of the usual one. The window takes
the place of the guard's foresight. The guard still holds back for misses, which narrows the window
and takes away the extra queue, and it still gives up no more than half of the link.

The inputs and their scales are part of policy format 2.
"""

import math

from gateway.system.jit import kernel
from gateway.uplink.pacing import guard, ledger
from gateway.uplink.pacing.records import DATAGRAM, MARGIN_HELD, MS, SECOND, Path

_MOST_LOG_WINDOW, _MOST_LOG_STANDING = 1.5, 2.0
_QUICK_NS, _SLOW_NS = 30 * MS, 120 * MS  # memories of the delivery rate
_BRIEF_NS, _LASTING_NS = SECOND // 3, 10 * SECOND // 3  # and of the worst wait


@kernel
def decide(path: Path, now_ns: int, slot_ns: int) -> None:
    admission = path.admission
    if not admission.is_learned:
        return
    _follow_deliveries(path, slot_ns)
    admission.window = admission.extra_standing = 0.0
    if path.guard.slack_ns > 0:
        _observe(path, now_ns, slot_ns)
        trips = _answer(path, 0, _MOST_LOG_WINDOW)
        admission.window = trips * _trip_bytes(path)
        free = 1 - min(1.0, path.guard.held_back / MARGIN_HELD)
        admission.extra_standing = free * (_answer(path, 1, _MOST_LOG_STANDING) - 1)
    guard.foresee(path)


@kernel
def _answer(path: Path, output: int, most: float) -> float:
    total = 0.0
    for index in range(len(path.admission.inputs)):
        total += path.admission.weights[output, index] * path.admission.inputs[index]
    return math.exp(min(max(total, -most), most))


@kernel
def _trip_bytes(path: Path) -> float:
    return float(path.capacity.rate * max(MS, path.delays.least_trip_ns) / SECOND)


@kernel
def _follow_deliveries(path: Path, slot_ns: int) -> None:
    admission, total = path.admission, ledger.at(path, path.ledger.tail).total
    rate, admission.total = max(0, total - admission.total) * SECOND / slot_ns, total
    admission.quick += (1 - math.exp(-slot_ns / _QUICK_NS)) * (rate - admission.quick)
    admission.slow += (1 - math.exp(-slot_ns / _SLOW_NS)) * (rate - admission.slow)


@kernel
def _log(ratio: float) -> float:
    return min(max(math.log(ratio), -2.0), 2.0)


@kernel
def _observe(path: Path, now_ns: int, slot_ns: int) -> None:
    """Each input is scaled to vary by about one on an LTE link. Waits are shares of the slack."""
    admission, capacity, slack_ns = path.admission, path.capacity, path.guard.slack_ns
    trip_ns, flying = max(MS, path.delays.least_trip_ns), ledger.in_flight(path)
    oldest_ns = ledger.at(path, path.ledger.tail + 1).sent_ns if flying else now_ns
    overdue = min(2.0, max(0, now_ns - oldest_ns - trip_ns) / slack_ns)
    queue = min(2.0, max(0, path.delays.queue_ns) / slack_ns)
    admission.brief = max(overdue, queue, admission.brief * math.exp(-slot_ns / _BRIEF_NS))
    admission.lasting = max(overdue, queue, admission.lasting * math.exp(-slot_ns / _LASTING_NS))

    inputs = admission.inputs
    inputs[0] = 1.0
    inputs[1] = 1.5 * _log(capacity.rate / capacity.usual)
    inputs[2] = 2.5 * _log(capacity.recent / capacity.rate)
    inputs[3] = 2.5 * _log(capacity.low / capacity.rate) + 0.75
    inputs[4] = 25 * capacity.roughness - 3.5
    inputs[5] = 8 * capacity.swing - 2
    inputs[6] = 5 * queue - 0.5
    inputs[7] = 2 * _log((flying + DATAGRAM) / _trip_bytes(path))
    inputs[8] = 1.5 * min(2.0, (now_ns - path.heard.at_ns) / (40 * MS)) - 0.3
    inputs[9] = 5 * min(1.0, overdue) - 0.5
    inputs[10] = 4 * min(1.0, admission.brief) - 1
    inputs[11] = 2 * admission.lasting - 1
    inputs[12] = 2.5 * _log(slack_ns / trip_ns / 2.8)
    inputs[13] = _log(_trip_bytes(path) / 30_000)
    inputs[14] = 2 * _log(admission.quick / capacity.rate + 0.2)
    inputs[15] = 3 * _log(admission.slow / capacity.rate + 0.2)
