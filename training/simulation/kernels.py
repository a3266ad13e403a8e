"""Drives a batch of cores through the steps that the daemon takes, with generated packets.

Conditions and outcomes are indexed by slot, then run, then class.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gateway.core import plan, queues, slot
from gateway.core.records import Core, Flags, Ints, Queue, Records, Ring
from gateway.system.jit import inlined_kernel, kernel

# What happened to one class in one slot.
OUTCOME = np.dtype(
    [
        ("delay_ms", "f4"),  # Eq. 7
        ("quota", "i4"),  # packets sent by plan: at the slot's start or, over a path, as it allows
        ("sent", "i4"),  # those, and the ones sent early
        ("lost", "i4"),  # dropped or deferred; an expiry counts in the slot that let it happen
        ("missed", "i4"),  # dropped, or found to be past their deadline: each packet once
        ("offered", "i4"),
        ("received", "i4"),  # those, less the ones deferred
        ("backlog", "i4"),  # at the slot's end
        ("active", "?"),
        ("violation", "?"),
    ],
    align=True,
)


class Scratch(NamedTuple):
    """Working space, since kernels do not allocate."""

    counts: Ints  # one for each class
    sizes: Ints  # one for each packet that a class is offered in a slot
    kept: Flags


@kernel
def start(cores: Records, rings: Records, capacity: NDArray[np.float64], counts: Ints) -> None:
    """Open the first slot."""
    for run in range(len(cores)):
        slot.open_slot(cores[run], rings[run], 0, capacity[run], counts)


@kernel
def advance(
    cores: Records,
    rings: Records,
    packets: Ints,
    sizes: Ints,
    next_capacity: NDArray[np.float64],
    outcomes: Records,
    scratch: Scratch,
) -> None:
    """Finish each run's open slot and open the next, once for each row of the conditions."""
    for run in range(len(cores)):
        core, ring = cores[run], rings[run]
        for row in range(len(packets)):
            outcome = outcomes[row, run]
            tally(core, outcome, -1)
            plan.plan(core, ring, scratch.counts)
            slot.commit(core, ring, scratch.counts, core.slot_end_ns - core.slot_ns)
            for index in range(core.classes):
                outcome[index].quota = scratch.counts[index]
            _arrive(core, ring, packets[row, run], sizes[row, run], scratch)
            close(core, ring, outcome)
            slot.open_slot(core, ring, core.slot_end_ns, next_capacity[row, run], scratch.counts)
            tally(core, outcome, 1)


@kernel
def _arrive(core: Core, ring: Ring, packets: Ints, sizes: Ints, scratch: Scratch) -> None:
    """Spread each class's packets evenly over the slot, and its bytes evenly over its packets."""
    passed = scratch.counts
    passed[:] = 0
    if core.send_early:
        _send_early(core, packets, sizes, passed)
    for index in range(core.classes):
        queue, count, first = core.queues[index], packets[index], passed[index]
        if first == count or not offer(
            core, ring, queue, count, sizes[index], first, count, scratch
        ):
            queues.hold_back(queue, False, 0)


@inlined_kernel
def arrival_ns(core: Core, packets: int, number: int) -> int:
    """When one of the open slot's `packets` of a class comes."""
    gap_ns = core.slot_ns // packets
    return int(core.slot_end_ns - core.slot_ns + gap_ns // 2 + number * gap_ns)


@inlined_kernel
def offer(
    core: Core,
    ring: Ring,
    queue: Queue,
    packets: int,
    size: int,
    start: int,
    stop: int,
    scratch: Scratch,
) -> bool:
    """Queue some of the slot's `packets`, of `size` in all. Returns whether any was deferred."""
    each, larger = divmod(size, packets)
    offered, larger = scratch.sizes[: stop - start], larger - start
    for position in range(len(offered)):
        offered[position] = each + (position < larger)
    first_ns, gap_ns = arrival_ns(core, packets, start), core.slot_ns // packets
    received, _ = queues.admit(core, ring, queue, offered, first_ns, gap_ns, scratch.kept)
    queue.totals.deferred += len(offered) - received
    if received < len(offered):
        queues.hold_back(queue, True, first_ns + received * gap_ns)
    return received < len(offered)


@kernel
def _send_early(core: Core, packets: Ints, sizes: Ints, passed: Ints) -> None:
    """Pass arrivals on, in order of time across the classes, while the slot has capacity."""
    _send_those_sure_to_fit(core, packets, sizes, passed)
    while True:
        first, first_size, earliest = -1, 0, 1.0
        for index in range(core.classes):
            if passed[index] < packets[index]:
                time = (passed[index] + 0.5) / packets[index]
                if time < earliest:
                    each, larger = divmod(sizes[index], packets[index])
                    size = each + (passed[index] < larger)
                    if queues.may_pass(core, core.queues[index], size, core.left):
                        first, first_size, earliest = index, size, time
        if first < 0:
            return
        queues.pass_on(core, core.queues[first], 1, first_size)
        passed[first] += 1


@kernel
def _send_those_sure_to_fit(core: Core, packets: Ints, sizes: Ints, passed: Ints) -> None:
    """Pass on at once all that come before some time, which leaves only a few to take in turn."""
    spare, offered, classes = core.left, 0, 0
    for index in range(core.classes):
        largest = -(-sizes[index] // max(1, packets[index]))
        if packets[index] and queues.may_pass(core, core.queues[index], largest, core.left):
            classes |= 1 << index
            spare -= queues.cost(core, largest)
            offered += queues.cost(core, largest) * packets[index]
    for index in range(core.classes if spare > 0 else 0):
        if classes >> index & 1:
            count = min(packets[index], math.ceil(spare / offered * packets[index] - 0.5))
            each, larger = divmod(sizes[index], packets[index])
            queues.pass_on(core, core.queues[index], min(count, larger), each + 1)
            queues.pass_on(core, core.queues[index], max(0, count - larger), each)
            passed[index] = count


@kernel
def close(core: Core, ring: Ring, outcome: Records) -> None:
    for index in range(core.classes):
        queue = core.queues[index]
        outcome[index].active = queue.totals.active_slots & 1
        outcome[index].delay_ms = slot.slot_delay_ns(core, ring, queue) / 1e6
        outcome[index].backlog = queue.packets
    slot.close_slot(core, ring)
    for index in range(core.classes):
        queue = core.queues[index]
        outcome[index].active ^= queue.totals.active_slots & 1  # the count rose, by one
        outcome[index].violation = queue.violated


@kernel
def tally(core: Core, outcome: Records, sign: int) -> None:
    """Subtract the running totals before a slot, and add them after, to leave the slot's own."""
    for index in range(core.classes):
        totals = core.queues[index].totals
        outcome[index].sent += sign * totals.sent
        outcome[index].missed += sign * totals.missed
        outcome[index].received += sign * totals.received
        outcome[index].offered += sign * (totals.received + totals.deferred)
        outcome[index].lost += sign * _lost(core.queues[index])


@kernel
def _lost(queue: Queue) -> int:
    lost: int = queue.totals.deferred
    for reason in range(len(queue.totals.dropped)):
        lost += queue.totals.dropped[reason]
    return lost
