"""An action that shares out the waiting, where the paper's shares out the link.

What a slot cannot send has to stay, and a loss is only ever a matter of where. So the mapper
divides that excess, in proportion to each class's room. An action of all zeros is already a good
rule: send what is due, and fill every buffer at the same pace. An actor learns the difference.

It has two numbers for each class. The *lean* scales the class's room, as in Eq. 10. The *grace*
runs from sending all of the class (-1), through just what is due (0), to letting all of it wait.
"""

import math

from gateway.core import mapper
from gateway.core.picking import take_one, take_packets, take_within, wanted
from gateway.core.queues import charge, free_packets
from gateway.core.records import Core, Floats, Queue, Ring
from gateway.system.jit import kernel

FULL_GRACE = 0.8  # short of 1, which a squashed action never reaches

_LEAST_ROOM = 0.1  # of the buffer
_MOST_DEADLINES = 4  # a guarded class has no use for room that takes longer to fill


@kernel
def weigh(core: Core, index: int, lean: float, grace: float) -> None:
    """Set a class's share from its part of an action, with the lean already sharpened."""
    queue, share = core.queues[index], core.shares[index]
    share.weight = room(core, queue) * math.exp(lean)
    if grace < 0:  # squared, so that a little caution is cheap
        share.least = round(queue.due + grace**2 * (queue.packets - queue.due))
    else:
        share.least = round(queue.due * (1 - grace / FULL_GRACE))


@kernel
def room(core: Core, queue: Queue) -> float:
    """The units that a class can leave waiting, and still have space for a slot's arrivals."""
    holds, arrivals = free_packets(queue) + queue.packets, queue.mean_arrivals
    packets = max(holds - arrivals - math.sqrt(arrivals), _LEAST_ROOM * holds)
    if queue.settings.guarded:
        slots = queue.settings.deadline_ns / core.slot_ns
        packets = min(packets, _MOST_DEADLINES * slots * arrivals)
    return float(max(packets, _LEAST_ROOM) * _packet_units(queue))


@kernel
def describe(core: Core, demands: Floats) -> None:
    """For a learner, in rows: each class's units waiting, due and of room, and the capacity."""
    for index in range(core.classes):
        queue = core.queues[index]
        demands[0, index] = charge(queue, queue.units)
        demands[1, index] = queue.due * _packet_units(queue)
        demands[2, index] = room(core, queue)
        demands[3, index] = core.capacity


@kernel
def share_out(core: Core, ring: Ring) -> None:
    """Add to the plan until no capacity is unplanned, as a rule does."""
    shares, excess = core.shares[: core.classes], 0
    for index in range(core.classes):
        take_packets(core, ring, core.queues[index], shares[index].least)
        shares[index].limit = wanted(core.queues[index])
        excess += shares[index].limit
    mapper.divide(shares, excess - core.unplanned)
    for index in range(core.classes):
        sending = shares[index].limit - shares[index].quota
        take_within(core, ring, core.queues[index], float(sending))
    while core.unplanned > 0:  # packets rarely fill a quota of bytes exactly
        best, most = 0, 0.0
        for index in range(core.classes):
            fullness = wanted(core.queues[index]) / shares[index].weight
            if fullness > most:
                best, most = index, fullness
        take_one(core, ring, core.queues[best])


@kernel
def _packet_units(queue: Queue) -> float:
    return float(max(1, charge(queue, queue.units)) / max(1, queue.packets))
