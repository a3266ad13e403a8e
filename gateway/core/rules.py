"""The ways to share out a slot that is too small for the backlog.

Each adds to the plan until no capacity is unplanned, and may assume that packets outlast it.

`edf` and `headroom` are stated packet by packet, but need not be run that way. If every class could
have `stride` more packets, the one whose last would come soonest is sure to get all of its own.
"""

import math

from gateway.core import mapper
from gateway.core.picking import take_all, take_one, take_within, wanted
from gateway.core.positions import place
from gateway.core.queues import free_packets
from gateway.core.records import Core, Queue, Ring
from gateway.system.jit import kernel


@kernel
def strict(core: Core, ring: Ring) -> None:
    """In class order."""
    for index in range(core.classes):
        take_all(core, ring, core.queues[index])


@kernel
def edf(core: Core, ring: Ring) -> None:
    """The packet whose deadline is earliest. Classes without one go last, oldest packet first."""
    while core.unplanned > 0:
        stride, best, earliest_ns = _stride(core), -1, 0
        for index in range(core.classes):
            queue = core.queues[index]
            if wanted(queue):
                last = queue.plan.packets + min(stride, wanted(queue)) - 1
                due_ns = ring[place(queue, last)].arrived_ns + queue.settings.deadline_ns
                if best < 0 or due_ns < earliest_ns:
                    best, earliest_ns = index, due_ns
        _take_stride(core, ring, core.queues[best], stride)


@kernel
def drr(core: Core, ring: Ring) -> None:
    """Deficit round robin, by `weight`. A turn that the slot cuts short goes on in the next."""
    while True:
        queue = core.queues[core.planned_turn]
        queue.plan.deficit -= take_within(core, ring, queue, queue.plan.deficit)
        if core.unplanned <= 0:
            return
        if core.planned_turn == 0:
            _skip_rounds(core, ring)
        core.planned_turn = (core.planned_turn + 1) % core.classes
        queue = core.queues[core.planned_turn]
        if wanted(queue):
            queue.plan.deficit += queue.settings.quantum


@kernel
def headroom(core: Core, ring: Ring) -> None:
    """All of the top class; then, packet by packet, the class nearest to overflowing."""
    take_all(core, ring, core.queues[0])
    while core.unplanned > 0:
        stride, best, least = _stride(core), 0, math.inf
        for index in range(1, core.classes):
            queue = core.queues[index]
            if wanted(queue):
                room = free_packets(queue) + queue.plan.packets
                room = room + (min(stride, wanted(queue)) - 1) - queue.mean_arrivals
                if room < least:
                    best, least = index, room
        _take_stride(core, ring, core.queues[best], stride)


@kernel
def by_weight(core: Core, ring: Ring) -> None:
    """In proportion to the weights in `core.shares`, through the mapper.

    Packets rarely fill a quota of bytes exactly, so quotas are paid into signed deficits. What is
    divided makes the deficits add up to the unplanned capacity, which keeps each one bounded.
    A class that the guard has helped gets no share on top of that.
    """
    shares = core.shares[: core.classes]
    units = core.unplanned
    for index in range(core.classes):
        queue = core.queues[index]
        deficit = int(queue.plan.deficit) if wanted(queue) else 0
        most = min(wanted(queue), queue.plan.chosen - queue.plan.units)
        shares[index].limit = max(0, most - deficit)
        units -= deficit
    mapper.divide(shares, units)
    for index in range(core.classes):
        plan = core.queues[index].plan
        plan.deficit += shares[index].quota
        plan.deficit -= take_within(core, ring, core.queues[index], plan.deficit)
    while core.unplanned > 0:
        best, most = 0, -math.inf
        for index in range(core.classes):
            if wanted(core.queues[index]) and core.queues[index].plan.deficit > most:
                best, most = index, core.queues[index].plan.deficit
        core.queues[best].plan.deficit -= take_one(core, ring, core.queues[best])


@kernel
def _stride(core: Core) -> int:
    stride: int = 1 if core.counts_bytes else max(1, core.unplanned // core.classes)
    return stride


@kernel
def _take_stride(core: Core, ring: Ring, queue: Queue, stride: int) -> None:
    if stride == 1:
        take_one(core, ring, queue)
    else:
        take_within(core, ring, queue, float(stride))


@kernel
def _skip_rounds(core: Core, ring: Ring) -> None:
    """Play at once all the rounds of deficit round robin that are sure to be completed."""
    spare, each_round = float(core.unplanned - 1), 0.0
    for index in range(core.classes):
        queue = core.queues[index]
        if wanted(queue):
            spare -= max(0.0, queue.plan.deficit)
            each_round += queue.settings.quantum
    rounds = math.floor(spare / each_round)
    for index in range(core.classes if rounds > 0 else 0):
        queue = core.queues[index]
        if wanted(queue):
            queue.plan.deficit += rounds * queue.settings.quantum
            queue.plan.deficit -= take_within(core, ring, queue, queue.plan.deficit)
