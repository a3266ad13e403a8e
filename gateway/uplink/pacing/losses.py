"""Tells loss that we cause from loss that the path has anyway.

A shallow buffer or a policer drops before any queue shows. A radio drops whatever we do. So the
*ambient* loss is measured on marks that were sent gently, and only loss well above it sets a
*ceiling*: a little under what got through, and rising ever faster. Marks sent under the ceiling
are gentle. So if slowing down does not help, the ambient loss rises, and we do not slow down again.
What is lost in a stall or a short cut is neither kind, and is left out.
"""

import math

from gateway.system.jit import kernel
from gateway.uplink.pacing.delays import others_ns
from gateway.uplink.pacing.ledger import at
from gateway.uplink.pacing.records import DATAGRAM, MS, SECOND, Path

_MEMORY_MARKS, _LEAST_MEMORY_NS, _MOST_MEMORY_NS = 4_000, 5 * SECOND, 60 * SECOND
_GENTLE_MARKS, _PRIOR_MARKS = 1_000, 30
_MOST_AMBIENT = 0.2
_TOLERATED, _EXCESS_MARKS = 0.005, 10
_RUN_MARKS = 5  # the most that one report adds to that, since a run of losses is one event
_SILENT_BYTES = 4 * DATAGRAM
_NOTICEABLE = 0.0003
_LEAST_SHARE = 1 / 3  # of a link whose buffer others overflow
_BACK_OFF, _GENTLE = 0.9, 0.96
_ROUND_NS, _ROUND_BYTES, _RECOVERY_ROUNDS = 100 * MS, 20 * DATAGRAM, 5


@kernel
def share(path: Path) -> float:
    """Of marks, lately, for any reason."""
    return float(max(0.0, path.losses.lost) / max(_PRIOR_MARKS, path.losses.sent))


@kernel
def is_resending(path: Path) -> bool:
    """Whether the carrier is making up for loss by itself, as TCP does."""
    return bool(not path.sees_loss and share(path) > _NOTICEABLE)


@kernel
def _ambient(path: Path) -> float:
    gentle = max(0.0, path.losses.gentle_lost) / (path.losses.gentle_sent + _PRIOR_MARKS)
    return float(min(gentle, _MOST_AMBIENT))


@kernel
def ceiling(path: Path, now_ns: int) -> float:
    """The most that may be sent a second, which may be infinite."""
    losses = path.losses
    if not losses.ceiling:
        return math.inf
    recovered = min(20.0, (now_ns - losses.backed_off_ns) / losses.recovery_ns)
    return float(losses.ceiling * _BACK_OFF ** (1 - recovered**2))


@kernel
def is_gentle(path: Path, now_ns: int) -> bool:
    return bool(ceiling(path, now_ns) < _GENTLE * path.losses.ceiling)


@kernel
def _round_ns(path: Path) -> float:
    return float(max(_ROUND_NS, _ROUND_BYTES * SECOND / path.capacity.rate))


@kernel
def is_outage(path: Path, lost: int, gap_ns: int) -> bool:
    return lost > _EXCESS_MARKS and gap_ns > _round_ns(path)


@kernel
def _is_silence(path: Path, gap_ns: int) -> bool:
    """Whether the link stalled or was cut. A policer or a full buffer goes on passing its rate."""
    losses = path.losses
    return bool(gap_ns > _ROUND_NS and losses.received * gap_ns > _SILENT_BYTES * losses.elapsed_ns)


@kernel
def unprovoked(path: Path) -> float:
    """The share that would be lost however slowly we sent."""
    return min(share(path), _ambient(path)) if path.losses.ceiling else share(path)


@kernel
def count(path: Path, now_ns: int, index: int, marks: int, received: int, gap_ns: int) -> None:
    """Of the marks after the last reported, up to `index`, `marks` came, with `received` bytes."""
    losses, mark, before = path.losses, at(path, index), at(path, path.ledger.tail)
    sent = index - path.ledger.tail
    lost = sent - marks  # below 0 when marks that were overtaken turn up
    if _is_silence(path, gap_ns):
        losses.received = losses.elapsed_ns = losses.excess = 0.0
        losses.resumed_ns = now_ns
    if is_outage(path, lost, gap_ns) or before.sent_ns < losses.resumed_ns:
        return  # which says nothing of the rate, or of loss
    kept = math.exp(
        -max(min(sent / _MEMORY_MARKS, gap_ns / _LEAST_MEMORY_NS), gap_ns / _MOST_MEMORY_NS)
    )
    losses.lost, losses.sent = kept * losses.lost + lost, kept * losses.sent + sent
    if (mark.gentle and before.gentle) or not (mark.limited or before.limited):
        kept = math.exp(-sent / _GENTLE_MARKS)
        losses.gentle_lost = kept * losses.gentle_lost + lost
        losses.gentle_sent = kept * losses.gentle_sent + sent
    if not (path.sees_loss and mark.limited and before.limited):
        return

    kept = math.exp(-gap_ns / _round_ns(path))
    losses.received = kept * losses.received + received
    losses.elapsed_ns = kept * losses.elapsed_ns + gap_ns
    # Earlier losses have been answered, and so is a queue long enough to see.
    if before.sent_ns > losses.backed_off_ns and path.delays.calm_ns == now_ns:
        beyond = lost - sent * (2 * _ambient(path) + _TOLERATED)
        losses.excess = max(0.0, losses.excess + min(beyond, _RUN_MARKS))
    if losses.excess > _EXCESS_MARKS:
        _back_off(path, now_ns)
    elif ceiling(path, now_ns) > 4 * path.capacity.rate:
        losses.ceiling = 0.0


@kernel
def _back_off(path: Path, now_ns: int) -> None:
    losses = path.losses
    through = losses.received * SECOND / max(1.0, losses.elapsed_ns) / (1 - _ambient(path))
    shared = _LEAST_SHARE * path.capacity.whole if others_ns(path) else 0.0
    losses.ceiling = max(through, shared, DATAGRAM)
    round_ns = max(_ROUND_NS, _ROUND_BYTES * SECOND / losses.ceiling, path.delays.least_trip_ns)
    losses.excess, losses.backed_off_ns = 0.0, now_ns
    losses.recovery_ns = _RECOVERY_ROUNDS * round_ns
    path.capacity.known = True


@kernel
def usable_rate(path: Path) -> float:
    """The link's rate, or less where a policer or `max_rate` allows less."""
    return float(min(path.capacity.rate, path.max_rate, ceiling(path, path.heard.at_ns)))
