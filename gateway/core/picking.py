"""A plan in the making: packets are added to it from the head of each queue.

A packet may be added while any of the slot is unplanned, even if it does not fit. So the link is
overdrawn by one packet at most, and a packet larger than a slot still leaves. Where packets may be
split, they are added a piece at a time, and `plan.offset` is how far into one the plan has reached.
"""

from gateway.core.positions import place
from gateway.core.queues import charge, cost
from gateway.core.records import Core, Queue, Ring
from gateway.system.jit import inlined_kernel, kernel


@kernel
def clear(core: Core) -> None:
    """Start again from an empty plan."""
    core.unplanned = core.left
    core.planned_turn = core.turn
    for index in range(core.classes):
        withdraw(core.queues[index])


@kernel
def withdraw(queue: Queue) -> None:
    """Take a class's part out of the plan, so that committing it would change nothing."""
    queue.plan.packets = queue.plan.plain = queue.plan.units = 0
    queue.plan.offset = queue.offset
    queue.plan.deficit = queue.deficit if wanted(queue) or queue.paced else 0.0


@kernel
def wanted(queue: Queue) -> int:
    """The units that a class could still send: none, if it has to sit this plan out."""
    sits_out = queue.slot.refused or queue.slot.expiring or queue.paced
    units: int = 0 if sits_out else charge(queue, queue.units) - queue.plan.units
    return units


@inlined_kernel
def take_one(core: Core, ring: Ring, queue: Queue) -> int:
    """Add a class's next packet or piece, and return its cost."""
    rest = _rest_of_next(core, ring, queue)
    plain = _piece_of(core, queue, rest)
    queue.plan.offset = 0 if plain == rest else queue.plan.offset + plain
    return _add(core, queue, int(plain == rest), plain)


@kernel
def take_within(core: Core, ring: Ring, queue: Queue, allowance: float) -> int:
    """Add as many of a class's packets as `allowance` pays for in full. Returns their cost."""
    units = int(min(allowance, wanted(queue)))
    if units <= 0 or core.unplanned <= 0:
        return 0
    if not core.counts_bytes:
        units = min(units, core.unplanned)
        return _add(core, queue, units, units)
    spent = 0
    while core.unplanned > 0 and spent < units:
        plain = queue.plan.plain + _piece_of(core, queue, _rest_of_next(core, ring, queue))
        if spent + charge(queue, plain) - queue.plan.units > units:
            break
        spent += take_one(core, ring, queue)
    return spent


@kernel
def take_all(core: Core, ring: Ring, queue: Queue) -> None:
    """Add all of a class's packets that the slot has room for."""
    take_within(core, ring, queue, float(wanted(queue)))


@kernel
def take_packets(core: Core, ring: Ring, queue: Queue, count: int) -> None:
    """Bring a class's part up to `count` packets, if the slot has room."""
    if not core.counts_bytes:
        take_within(core, ring, queue, float(count - queue.plan.packets))
    while core.unplanned > 0 and queue.plan.packets < count and wanted(queue):
        take_one(core, ring, queue)


@kernel
def _add(core: Core, queue: Queue, packets: int, plain: int) -> int:
    """The part is charged as a whole, so that small packets are not each rounded up."""
    queue.plan.packets += packets
    queue.plan.plain += plain
    units: int = charge(queue, queue.plan.plain) - queue.plan.units
    queue.plan.units += units
    core.unplanned -= units
    return units


@kernel
def _piece_of(core: Core, queue: Queue, rest: int) -> int:
    return rest if rest <= core.piece else min(rest, int(core.piece / (1 - queue.saved)))


@kernel
def _rest_of_next(core: Core, ring: Ring, queue: Queue) -> int:
    units: int = cost(core, ring[place(queue, queue.plan.packets)].size) - queue.plan.offset
    return units
