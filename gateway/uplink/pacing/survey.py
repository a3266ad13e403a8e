"""What the link could have carried, and when, so that a recording can be replayed against it.

While something of ours waited for the link, that is what it did carry. While it stood idle, it is
the estimated rate. So neither the pacer's margin nor the guard's is taken for a slower link.
"""

from gateway.system.jit import kernel
from gateway.uplink.pacing import capacity, delays, ledger, losses
from gateway.uplink.pacing.records import DATAGRAM, SECOND, Path

_STALL = 3  # work that takes this many times as long as it should began with a stall


@kernel
def note(path: Path, index: int, arrived_ns: int, marks: int) -> None:
    """Of the marks after the last reported, up to `index`, `marks` came."""
    survey, tail, rate = path.survey, path.ledger.tail, losses.usable_rate(path) / SECOND
    left_ns, gap_ns = arrived_ns - path.delays.base_ns, arrived_ns - path.heard.arrived_ns
    span_ns = left_ns - survey.until_ns
    if span_ns <= 0:
        return
    carried = float(ledger.at(path, index).total - ledger.at(path, tail).total)
    served, busy_ns = capacity.busy_stretch(path, index, left_ns, gap_ns)
    if losses.is_outage(path, index - tail - marks, gap_ns):
        could = carried * marks / (index - tail)
    elif busy_ns >= span_ns:
        could = served * span_ns / busy_ns
    else:
        could = max(carried, served + rate * (span_ns - busy_ns))
    if not survey.bytes:
        survey.from_ns = left_ns - int(min(span_ns, _STALL * could / rate))
    survey.bytes += could
    survey.until_ns = left_ns


@kernel
def collect(path: Path, now_ns: int, is_up: bool) -> tuple[float, int, int]:
    """The bytes that have been found since the last call, and the times that they lie between."""
    survey = path.survey
    if not is_up or not survey.until_ns:
        survey.bytes, survey.from_ns, survey.until_ns = 0.0, now_ns, now_ns
    elif ledger.in_flight(path):
        _note_idle(path, min(now_ns, ledger.at(path, path.ledger.tail + 1).sent_ns))
    else:
        _note_idle(path, now_ns)
    found = survey.bytes, survey.from_ns, survey.until_ns
    survey.bytes, survey.from_ns = 0.0, survey.until_ns
    return found


@kernel
def _note_idle(path: Path, until_ns: int) -> None:
    if until_ns > path.survey.until_ns:
        path.survey.bytes += losses.usable_rate(path) * (until_ns - path.survey.until_ns) / SECOND
        path.survey.until_ns = until_ns


@kernel
def overflow_bytes(path: Path) -> float:
    """What waits in the link while loss is holding the rate down, or 0 while it is not."""
    if not path.losses.ceiling:
        return 0.0
    waiting = min(delays.queue_ns(path) * path.capacity.rate / SECOND, ledger.in_flight(path))
    return float(waiting + DATAGRAM)
