"""Drives a batch of cores as the daemon does with an uplink, each over a modelled path.

A slot is a series of wake-ups: for a report, an allowance, an arrival, a copy or a resend.
"""

import numpy as np
from numpy.typing import NDArray

from gateway.core import calls, plan, queues, slot
from gateway.core.positions import place
from gateway.core.records import NEVER, Core, Ints, Records, Ring
from gateway.store.packets import WORD
from gateway.system.jit import inlined_kernel, kernel
from gateway.uplink.pacing import reports, terms
from gateway.uplink.pacing.records import Path
from training.simulation import bottleneck, carrier, kernels
from training.simulation.kernels import Scratch
from training.simulation.wire_records import Ways, Wire

_TURN_NS = 200_000  # about what a turn of the slot loop takes, so what comes within it shares one
_CHUNK_HEADER = 3


@kernel
def start(
    cores: Records, rings: Records, ways: Ways, capacity: NDArray[np.float64], counts: Ints
) -> None:
    """Connect, and open the first slot."""
    for run in range(len(cores)):
        path, wire = ways.paths[run], ways.wires[run]
        reports.restart(path, 0, 2 * wire.one_way_ns)
        terms.review(cores[run], path, 0)
        _open(cores[run : run + 1], rings[run], path, wire, ways.frames[run], capacity[run], counts)


@kernel
def advance(
    cores: Records,
    rings: Records,
    ways: Ways,
    packets: Ints,
    sizes: Ints,
    next_capacity: NDArray[np.float64],
    outcomes: Records,
    scratch: Scratch,
) -> None:
    """Finish each run's open slot and open the next, once for each row of the conditions."""
    for run in range(len(cores)):
        own, ring, path, wire = cores[run : run + 1], rings[run], ways.paths[run], ways.wires[run]
        frames, pieces = ways.frames[run], ways.pieces[run]
        for row in range(len(packets)):
            outcome, offered, size = outcomes[row, run], packets[row, run], sizes[row, run]
            kernels.tally(own[0], outcome, -1)
            _play(own, ring, path, wire, frames, pieces, offered, size, outcome, scratch)
            kernels.close(own[0], ring, outcome)
            _open(own, ring, path, wire, frames, next_capacity[row, run], scratch.counts)
            kernels.tally(own[0], outcome, 1)


@kernel
def _open(
    cores: Records,
    ring: Ring,
    path: Path,
    wire: Wire,
    frames: Records,
    capacity: float,
    counts: Ints,
) -> None:
    core, now_ns = cores[0], cores[0].slot_end_ns
    wire.is_up = now_ns - wire.asked_ns <= reports.patience_ns(path)
    measured = terms.open_slot(path, now_ns, core.slot_ns)
    seen = (capacity if wire.is_stated else measured) if wire.is_up else 0.0
    slot.open_slot(core, ring, now_ns, seen, counts)
    calls.allow(cores, terms.EVERY_CLASS, core.left, True)  # so a rule is consulted on all of it
    bottleneck.open_slot(wire, frames, now_ns, core.slot_end_ns, capacity * wire.unit_bytes)


@inlined_kernel
def _play(
    cores: Records,
    ring: Ring,
    path: Path,
    wire: Wire,
    frames: Records,
    pieces: Records,
    packets: Ints,
    sizes: Ints,
    outcome: Records,
    scratch: Scratch,
) -> None:
    core = cores[0]
    now_ns, end_ns = core.slot_end_ns - core.slot_ns, core.slot_end_ns
    for index in range(core.classes):
        stream = wire.streams[index]
        stream.offered, stream.is_deferred = 0, False
        stream.next_ns = kernels.arrival_ns(core, packets[index], 0) if packets[index] else NEVER
        wire.random += np.uint64(packets[index])  # so that the conditions' seed fixes losses too
    while True:
        report_ns = carrier.report_due_ns(wire, frames)
        while report_ns <= now_ns:
            carrier.hear(core, ring, path, wire, frames, pieces, report_ns)
            report_ns = carrier.report_due_ns(wire, frames)
        if now_ns >= wire.review_ns:
            wire.review_ns = now_ns + terms.REVIEW_NS
            terms.review(core, path, now_ns)
        may_send = wire.is_up and now_ns < end_ns
        classes = 0
        if may_send:
            classes = terms.allow(cores, path, now_ns, wire.packet_bytes, wire.is_stated)[1]
        # Arrivals that found a queue woke nobody, and have been in it since they came.
        for index in range(core.classes):
            if wire.streams[index].next_ns <= now_ns and core.queues[index].packets:
                _queue(core, ring, wire, index, packets[index], sizes[index], now_ns, scratch)
        if _waiting(core, wire) & classes and core.left > 0:
            _send(core, ring, path, wire, frames, pieces, now_ns, outcome, scratch.counts)
        for index in range(core.classes):
            if wire.streams[index].next_ns <= now_ns:
                offered = index, packets[index], sizes[index], now_ns
                if may_send and carrier.has_room(wire, index):
                    _pass(core, ring, path, wire, frames, pieces, *offered, scratch.sizes)
                _queue(core, ring, wire, *offered, scratch)
        if now_ns == end_ns:
            break
        due_ns = _flush(core, path, wire, frames, pieces, now_ns)
        now_ns = min(max(due_ns, now_ns + _TURN_NS), end_ns)
    carrier.seal(path, wire, frames, now_ns)
    for index in range(core.classes):
        if not wire.streams[index].is_deferred:
            queues.hold_back(core.queues[index], False, 0)


@kernel
def _room(core: Core, wire: Wire, index: int) -> int:
    """The packets that a class may still put in flight."""
    room: int = wire.streams[index].most_flying - core.queues[index].flying
    return room if carrier.has_room(wire, index) else 0


@kernel
def _waiting(core: Core, wire: Wire) -> int:
    """A bit for each class that has packets queued, and room for them."""
    found = 0
    for index in range(core.classes if wire.is_up else 0):
        if core.queues[index].packets and _room(core, wire, index):
            found |= 1 << index
    return found


@inlined_kernel
def _send(
    core: Core,
    ring: Ring,
    path: Path,
    wire: Wire,
    frames: Records,
    pieces: Records,
    now_ns: int,
    outcome: Records,
    counts: Ints,
) -> None:
    """Carry out one plan. If a class has no room for all of its part, the next turn plans again."""
    for index in range(core.classes):
        core.queues[index].slot.refused = not _room(core, wire, index)
    plan.plan(core, ring, counts)
    for index in range(core.classes):
        queue = core.queues[index]
        room = wire.streams[index].most_flying - queue.flying
        count = counts[index] = min(counts[index], room)
        part = queue.plan.offset if count == queue.plan.packets else 0
        whole = 0
        for position in range(count):
            whole += ring[place(queue, position)].size + WORD
        whole = max(1, whole - queue.offset) if count else 0
        size = whole + part if count else part - queue.offset
        if size > 0:
            sent = count, whole, size + _CHUNK_HEADER
            carrier.write(path, wire, frames, pieces, index, now_ns, *sent)
        outcome[index].quota += count
    slot.commit(core, ring, counts, now_ns)


@inlined_kernel
def _pass(
    core: Core,
    ring: Ring,
    path: Path,
    wire: Wire,
    frames: Records,
    pieces: Records,
    index: int,
    packets: int,
    size: int,
    now_ns: int,
    sizes: Ints,
) -> None:
    """Send those of a class's arrivals up to now that `send_early` lets go at once."""
    queue, stream, written = core.queues[index], wire.streams[index], 0
    first, (each, larger) = stream.offered, divmod(size, packets)
    while stream.next_ns <= now_ns and queue.flying < stream.most_flying:
        sizes[0] = each + (stream.offered < larger)
        if not queues.may_pass(core, queue, sizes[0], core.left):
            break
        queues.send_through(core, ring, queue, sizes[:1], stream.next_ns)
        written += sizes[0] + WORD
        _note_offered(core, wire, index, packets, stream.offered + 1)
    if written:
        sent = stream.offered - first, written, written + _CHUNK_HEADER
        carrier.write(path, wire, frames, pieces, index, now_ns, *sent)


@inlined_kernel
def _queue(
    core: Core,
    ring: Ring,
    wire: Wire,
    index: int,
    packets: int,
    size: int,
    now_ns: int,
    scratch: Scratch,
) -> None:
    """Offer a class's arrivals up to now to its queue."""
    stream = wire.streams[index]
    if stream.next_ns <= now_ns:
        due = stream.offered + 1 + (now_ns - stream.next_ns) // max(1, core.slot_ns // packets)
        stop = min(due, packets)
        queue = core.queues[index]
        stream.is_deferred |= kernels.offer(
            core, ring, queue, packets, size, stream.offered, stop, scratch
        )
        _note_offered(core, wire, index, packets, stop)


@kernel
def _note_offered(core: Core, wire: Wire, index: int, packets: int, offered: int) -> None:
    stream = wire.streams[index]
    stream.offered = offered
    stream.next_ns = kernels.arrival_ns(core, packets, offered) if offered < packets else NEVER


@inlined_kernel
def _flush(
    core: Core, path: Path, wire: Wire, frames: Records, pieces: Records, now_ns: int
) -> int:
    """Send what has been written, and what is to go again. Returns when to wake next."""
    due_ns = carrier.send_copies(path, wire, frames, pieces, now_ns)
    due_ns = min(due_ns, carrier.resend(path, wire, frames, now_ns))
    carrier.seal(path, wire, frames, now_ns)
    waiting = _waiting(core, wire)
    has_more = waiting != 0 and not (wire.is_stated and core.left + core.withheld <= 0)
    due_ns = min(due_ns, terms.note_written(path, now_ns, wire.written, waiting, has_more))
    wire.written = 0
    for index in range(core.classes):
        if not core.queues[index].packets:
            due_ns = min(due_ns, wire.streams[index].next_ns)
    return min(due_ns, carrier.report_due_ns(wire, frames))
