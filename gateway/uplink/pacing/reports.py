"""Takes in the receiver's reports.

Each holds running totals, so one that is lost costs nothing. One that is stale, or that could not
be true, is ignored. If a run of them disagrees with what went before, it was that which was wrong.
"""

from gateway.core.records import NEVER
from gateway.system.jit import kernel
from gateway.uplink.pacing import capacity, delays, guard, ledger, losses, survey
from gateway.uplink.pacing.records import MS, SECOND, Path, Report

_CLOCK_ERROR_NS, _MOST_DRIFT = 20 * MS, 1e-3
_MOST_REFUSED = 8
_OVERTAKEN_MARKS = 1_000
_LEAST_PATIENCE_NS, _PATIENCE_BYTES = 3 * SECOND, 2_500


@kernel
def restart(path: Path, now_ns: int, trip_ns: int) -> None:
    ledger.clear(path, now_ns)
    capacity.guess(path, trip_ns)
    path.heard.any, path.heard.at_ns = False, now_ns
    path.delays.least_trip_ns = path.delays.trip_ns = path.delays.age_ns = trip_ns
    path.delays.least_out_ns = path.delays.base_ns = path.delays.queue_ns = 0
    path.drain.sending, path.drain.waiting, path.drain.due_ns = False, False, NEVER
    path.gate.paced_ns, path.gate.limited, path.gate.offered = now_ns, False, 1
    path.gate.floor_ns = now_ns
    path.losses.excess = path.losses.ceiling = 0.0
    path.losses.backed_off_ns = now_ns


@kernel
def note(
    path: Path, now_ns: int, mark: int, arrived_ns: int, reported_ns: int, marks: int, size: int
) -> None:
    report, heard = Report(mark, arrived_ns, reported_ns, marks, size), path.heard
    index = ledger.find(path, mark)
    if index < 0:
        return
    out_ns, back_ns = arrived_ns - ledger.at(path, index).sent_ns, now_ns - reported_ns
    if reported_ns < arrived_ns or out_ns + back_ns < -MS:
        return
    back_ns = max(back_ns, -out_ns)
    if heard.any and not _fits(path, now_ns, index, report):
        heard.refused += 1
        if heard.refused < _MOST_REFUSED:
            return
        heard.any = False

    if not heard.any:
        delays.anchor(path, now_ns, out_ns)
    delays.observe(path, now_ns, index, out_ns, back_ns)
    if heard.any:
        gap_ns = arrived_ns - heard.arrived_ns
        survey.note(path, index, arrived_ns, marks - heard.marks)
        capacity.learn(path, index, arrived_ns)
        guard.observe(path, index, gap_ns)
        losses.count(path, now_ns, index, marks - heard.marks, size - heard.bytes, gap_ns)
    ledger.settle(path, index, arrived_ns - path.delays.base_ns)
    heard.any, heard.refused, heard.at_ns = True, 0, now_ns
    heard.arrived_ns, heard.marks, heard.bytes = arrived_ns, marks, size


@kernel
def _fits(path: Path, now_ns: int, index: int, report: Report) -> bool:
    """Whether it arrived after it was sent and before now, and no more came than was sent."""
    heard, mark = path.heard, ledger.at(path, index)
    error_ns = _CLOCK_ERROR_NS + _MOST_DRIFT * (now_ns - heard.at_ns) + path.delays.trip_ns / 2
    marks, size = report.marks_received - heard.marks, report.bytes_received - heard.bytes
    sent = mark.total - ledger.at(path, path.ledger.tail).total
    return bool(
        report.arrived_ns >= heard.arrived_ns
        and own_time(path, report.arrived_ns) >= mark.sent_ns - error_ns
        and own_time(path, report.reported_ns) <= now_ns + error_ns
        and 0 <= marks <= index - path.ledger.tail + _OVERTAKEN_MARKS
        and 0 <= size <= 2 * sent + _OVERTAKEN_MARKS * 1_500
    )


@kernel
def patience_ns(path: Path) -> float:
    """The silence that means a dead connection. It is longer on a long path, or a very slow one."""
    sending_ns = _PATIENCE_BYTES * SECOND / losses.usable_rate(path)
    return float(_LEAST_PATIENCE_NS + 2 * path.delays.trip_ns + sending_ns)


@kernel
def own_time(path: Path, receiver_ns: int) -> int:
    """Until a report has come, nothing is known of that clock, and the best guess is made."""
    if not path.heard.any:
        return int(ledger.at(path, path.ledger.head - 1).sent_ns + path.delays.least_trip_ns // 2)
    return int(receiver_ns - path.delays.least_out_ns + path.delays.least_trip_ns // 2)
