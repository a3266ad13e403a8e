"""Packets that have been sent to a sink that confirms them, and that it has not confirmed yet.

They stay in the ring, just before the head of the queue, and are judged when they are delivered.
"""

from gateway.core import picking
from gateway.core.positions import close_gap, note_delays, place, search
from gateway.core.queues import cost
from gateway.core.records import Core, Queue, Ring
from gateway.system.jit import kernel


@kernel
def acknowledge(ring: Ring, queue: Queue, count: int, delivered_ns: int) -> None:
    """Release the oldest packets in flight, noting their delays."""
    if not 0 <= count <= queue.flying:
        raise ValueError("more packets were acknowledged than were sent")
    if count == 0:
        return
    totals, start = queue.totals, -queue.gap - queue.flying
    delivered_ns = max(delivered_ns, ring[place(queue, start + count - 1)].arrived_ns)
    delay_ns = note_delays(ring, queue, totals.deliveries, start, start + count, delivered_ns)
    late = search(
        ring.arrived_ns, queue, start, start + count, delivered_ns - queue.settings.deadline_ns
    )
    _miss(ring, queue, start, late)
    totals.late += late - start
    totals.acknowledged += count
    totals.delivery_ns += delay_ns
    queue.slot.delay_ns += delay_ns
    queue.slot.departures += count
    queue.flying -= count
    queue.flying_overdue = max(0, queue.flying_overdue - count)
    if queue.flying == 0:
        queue.gap, queue.head = 0, queue.head if queue.packets else 0


@kernel
def note_overdue(core: Core, ring: Ring, queue: Queue, now_ns: int) -> None:
    """Count as missed the packets of which there would have been news, had they been on time."""
    start, before_ns = -queue.gap - queue.flying, now_ns - queue.settings.deadline_ns
    late = search(
        ring.arrived_ns, queue, start + queue.flying_overdue, -queue.gap, before_ns - core.news_ns
    )
    _miss(ring, queue, start + queue.flying_overdue, late)
    queue.flying_overdue = late - start
    wait_ns = now_ns - ring[place(queue, start)].arrived_ns if queue.flying else 0
    if wait_ns > core.news_ns:
        queue.waited_ns = max(queue.waited_ns, wait_ns)


@kernel
def rewind(core: Core, ring: Ring, queue: Queue, offset: int) -> None:
    """Put what is in flight back at the head of the queue. The sink has `offset` of the first."""
    close_gap(ring, queue)
    first = ring[place(queue, -queue.flying)]
    if offset and not 0 < offset <= (cost(core, first.size) - 1 if queue.flying else queue.offset):
        raise ValueError("more of a packet was acknowledged than was sent")
    overdue = queue.flying if queue.overdue else 0  # whatever is older than an overdue packet
    for number in range(queue.flying):
        packet = ring[place(queue, number - queue.flying)]
        queue.bytes += packet.size
        queue.units += cost(core, packet.size)
        overdue = max(overdue, number + 1) if packet.missed else overdue
    _miss(ring, queue, -queue.flying, overdue - queue.flying)
    queue.head = (queue.head - queue.flying) & queue.mask
    queue.packets += queue.flying
    queue.repeats += queue.flying
    queue.overdue += overdue
    queue.units += queue.offset - offset
    queue.offset, queue.flying, queue.flying_overdue = offset, 0, 0
    picking.withdraw(queue)


@kernel
def _miss(ring: Ring, queue: Queue, start: int, stop: int) -> None:
    for position in range(start, stop):
        packet = ring[place(queue, position)]
        queue.totals.missed += not packet.missed
        packet.missed = True
