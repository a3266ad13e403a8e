"""The way out: a tail-drop buffer, a link whose rate is steady within a slot, and random loss."""

import math

import numpy as np

from gateway.core.records import NEVER, Records
from gateway.system.jit import kernel
from training.simulation.wire_records import Wire


@kernel
def open_slot(wire: Wire, frames: Records, start_ns: int, end_ns: int, could: float) -> None:
    """The link can carry `could` bytes between these times."""
    wire.byte_ns = (end_ns - start_ns) / could if could > 0 else math.inf
    wire.clock_ns, wire.until_ns = start_ns, end_ns
    _serve(wire, frames)


@kernel
def enter(wire: Wire, frames: Records, now_ns: int) -> None:
    """Take in the frames that are not yet sealed, as one datagram."""
    while wire.emptied < wire.timed and frames[wire.emptied & wire.mask].left_ns <= now_ns:
        frame = frames[wire.emptied & wire.mask]
        wire.queued_bytes -= 0 if frame.is_dropped else frame.size
        wire.emptied += 1
    is_dropped = wire.queued_bytes > max(0, wire.buffer_bytes - wire.open_bytes)
    is_lost = is_dropped or loses(wire)
    wire.queued_bytes += 0 if is_dropped else wire.open_bytes
    for number in range(wire.sealed, wire.head):
        frame = frames[number & wire.mask]
        frame.sent_ns, frame.left_ns = now_ns, NEVER
        frame.is_dropped, frame.is_lost = is_dropped, is_lost
    wire.sealed = wire.head
    _serve(wire, frames)


@kernel
def _serve(wire: Wire, frames: Records) -> None:
    """Time the frames that will leave in this slot. The next slot's rate is not known yet."""
    while wire.timed < wire.sealed:
        frame = frames[wire.timed & wire.mask]
        start_ns = max(wire.clock_ns, frame.sent_ns)
        done_ns = start_ns + (0.0 if frame.is_dropped else (frame.size - wire.paid) * wire.byte_ns)
        if not done_ns <= wire.until_ns:
            wire.paid += (wire.until_ns - start_ns) / wire.byte_ns
            wire.clock_ns = wire.until_ns
            return
        frame.left_ns, wire.clock_ns, wire.paid = int(done_ns), done_ns, 0.0
        wire.timed += 1


@kernel
def loses(wire: Wire) -> bool:
    """Whether chance takes a datagram. The generator is SplitMix64."""
    if not wire.loss:
        return False
    wire.random += np.uint64(0x9E3779B97F4A7C15)
    bits = (wire.random ^ (wire.random >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bool((bits ^ (bits >> np.uint64(31))) < wire.loss * 2.0**64)
