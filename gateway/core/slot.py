"""The events of a slot: its start, the commit of a plan, and its end."""

from gateway.core import flight, guard, picking, queues, state
from gateway.core.positions import arrived_before, place
from gateway.core.records import Core, Drop, Ints, Queue, Ring
from gateway.system.jit import inlined_kernel, kernel

_ARRIVAL_MEMORY_SLOTS = 128
_PEAK_FADING = 0.999
_MOST_EXPIRED = 250_000  # at a time, which takes about a millisecond
_LEAST_PIECE = 256
_PIECES_A_SLOT = 4


@kernel
def open_slot(core: Core, ring: Ring, now_ns: int, capacity: float, expired: Ints) -> None:
    """Start a slot in which the link carries `capacity` units. Fills in `expired`, by class."""
    skipped = _advance(core, now_ns)
    whole = int(core.fraction + capacity + 1e-9)
    core.fraction += capacity - whole
    core.capacity = whole
    core.capacity_total += whole
    core.left = min(core.left, 0) + whole  # unused capacity is gone, but an overdraft is repaid
    core.is_open = True
    if core.splits:
        core.piece = max(_LEAST_PIECE, whole // _PIECES_A_SLOT)
    for index in range(core.classes):
        queue = core.queues[index]
        queue.slot.waiting = queue.packets
        queue.slot.waited = queue.packets > 0
        if skipped and queue.packets:
            excused = queue.settings.deadline_ns // core.slot_ns
            _count_slots(queue, skipped, max(0, skipped - excused))
        too_old = arrived_before(ring, queue, now_ns - queue.settings.expire_ns + 1)
        expired[index] = min(max(0, too_old - (queue.offset > 0)), _MOST_EXPIRED)
        queue.slot.expiring = too_old > _MOST_EXPIRED + 1
        if expired[index]:
            queues.discard(core, ring, queue, expired[index], Drop.EXPIRED.value)
        if queue.packets == 0:  # an empty class banks nothing, even if no plan follows
            queue.deficit = queue.plan.deficit = 0.0
        queues.note_overdue(ring, queue, now_ns)
        if queue.flying:
            flight.note_overdue(core, ring, queue, now_ns)
        guard.accrue_share(core, queue)
        state.record(core, ring, queue, now_ns)
        _fold_in_arrivals(core, queue)
        guard.review(core, ring, queue)
    core.slots += 1


@kernel
def commit(core: Core, ring: Ring, sent: Ints, now_ns: int) -> bool:
    """Dequeue and pay for what was sent of the plan, which `sent` must not exceed.

    A class that sent less is masked for the rest of the slot. Returns whether one was, so that a
    new plan can give its share to the others.
    """
    refused = False
    for index in range(core.classes):
        queue = core.queues[index]
        units = queues.send(core, ring, queue, sent[index], now_ns)
        if sent[index] == queue.plan.packets:
            units += queues.send_piece(queue, queue.plan.offset)
        units = queues.spend(core, queue, units)
        queue.totals.quota_units += units
        queue.owed = max(0.0, queue.owed - units)
        core.shares[index].least -= sent[index]
        if sent[index] < queue.plan.packets:
            queue.slot.refused = refused = True
        else:
            queue.slot.intervened |= queue.plan.forced
        banks = queue.packets > 0 and not queue.slot.refused
        queue.deficit = queue.plan.deficit if banks else 0.0
        picking.withdraw(queue)
    core.turn = core.planned_turn
    return refused


@kernel
def close_slot(core: Core, ring: Ring) -> None:
    """End the slot, if one is open, and judge it for each class."""
    if not core.is_open:
        return
    core.is_open = False
    core.left, core.withheld = min(core.left + core.withheld, 0), 0
    for index in range(core.classes):
        queue = core.queues[index]
        slot = queue.slot
        active, queue.violated = judge(core, ring, queue)
        _count_slots(queue, int(active), int(queue.violated))
        queue.totals.interventions += slot.intervened
        if slot.refused:  # a class banks nothing while its consumer is away
            queue.owed = 0.0
        slot.waiting = slot.departures = slot.delay_ns = 0
        slot.waited = slot.sent = slot.lost = slot.refused = slot.intervened = False
        slot.overheld = queue.plan.forced = False
    picking.clear(core)


@inlined_kernel
def judge(core: Core, ring: Ring, queue: Queue) -> tuple[bool, bool]:
    """Eq. 6: whether the open slot is active for the class, and whether it is a violation."""
    slot = queue.slot
    late = slot_delay_ns(core, ring, queue) > queue.settings.deadline_ns
    failed = late or slot.lost or slot.overheld or queue.flying_overdue > 0
    # A packet that is confirmed later makes only the slot of its delivery active.
    active = (slot.departures > 0 or failed) if queue.confirms else (slot.waited or slot.sent)
    return active, active and failed


@inlined_kernel
def slot_delay_ns(core: Core, ring: Ring, queue: Queue) -> float:
    """Eq. 7: the mean delay of the slot's departures or, with none, the oldest packet's wait."""
    if queue.slot.departures:
        return float(queue.slot.delay_ns / queue.slot.departures)
    if queue.packets:  # a loop that wakes late reads packets after the slot's end
        return float(max(0, core.slot_end_ns - ring[place(queue, 0)].arrived_ns))
    return 0.0


@kernel
def skipped_by(core: Core, now_ns: int) -> int:
    """The whole slots that are missed if the next starts at `now_ns`."""
    return int(max(0, now_ns - core.slot_end_ns) // core.slot_ns) if core.slots else 0


@kernel
def _advance(core: Core, now_ns: int) -> int:
    """Move to the slot that holds `now_ns`, and return how many whole slots were missed."""
    if core.slots == 0 or now_ns < core.slot_end_ns:
        core.slot_end_ns = now_ns
    skipped = skipped_by(core, now_ns)
    core.slot_end_ns += (skipped + 1) * core.slot_ns
    core.skipped_slots += skipped
    return skipped


@kernel
def _count_slots(queue: Queue, active: int, violations: int) -> None:
    queue.totals.active_slots += active
    queue.totals.violation_slots += violations
    guard.settle(queue, active, violations)


@kernel
def _fold_in_arrivals(core: Core, queue: Queue) -> None:
    """A plain mean at first, and later a moving one."""
    memory = min(max(core.slots, 1), _ARRIVAL_MEMORY_SLOTS)
    queue.mean_arrivals += (queue.slot.offered - queue.mean_arrivals) / memory
    queue.peak_arrivals = max(queue.slot.offered, queue.peak_arrivals * _PEAK_FADING)
    queue.slot.offered = queue.slot.offered_bytes = 0
