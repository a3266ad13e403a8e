"""A queue whose back is on disk. The ring holds its front, and the rest is only counted."""

from gateway.core.positions import close_gap, place
from gateway.core.queues import cost, has_window, miss
from gateway.core.records import Core, Drop, Queue, Records, Ring
from gateway.system.jit import kernel


@kernel
def restore(queue: Queue, packets: int, size: int) -> None:
    """Count what an earlier run left as received. Any excess is not held against the buffer."""
    queue.behind += packets
    queue.behind_bytes += size
    queue.totals.received += packets
    queue.totals.received_bytes += size
    queue.excess = max(0, queue.behind - queue.settings.buffer_packets)
    queue.excess_bytes = max(0, queue.behind_bytes - queue.settings.buffer_bytes)


@kernel
def recall(core: Core, ring: Ring, queue: Queue, packets: Records, now_ns: int) -> int:
    """Bring the first packets that are behind into the ring, as far as it has room."""
    if queue.flying + queue.gap + queue.packets + len(packets) > queue.mask:
        close_gap(ring, queue)
    most = min(queue.ring_packets, queue.settings.buffer_packets)
    most_bytes = queue.settings.buffer_bytes
    for count in range(len(packets)):
        if not (has_window(queue) and queue.packets < most and queue.bytes < most_bytes):
            return count
        size, time_ns = packets[count].size, min(packets[count].arrived_ns, now_ns)
        if queue.packets + queue.flying:  # whatever the clock did, ages only fall towards the tail
            last = queue.packets - 1 if queue.packets else -queue.gap - 1
            time_ns = max(time_ns, ring[place(queue, last)].arrived_ns)
        packet = ring[place(queue, queue.packets)]
        packet.arrived_ns, packet.size = time_ns, size
        queue.packets, queue.behind = queue.packets + 1, queue.behind - 1
        queue.bytes, queue.behind_bytes = queue.bytes + size, queue.behind_bytes - size
        queue.units += cost(core, size)
    return len(packets)


@kernel
def lose(queue: Queue, packets: int, size: int) -> None:
    """The first packets that are behind cannot be read."""
    counted = min(packets, max(0, queue.overdue - queue.packets))
    queue.behind, queue.behind_bytes = queue.behind - packets, queue.behind_bytes - size
    queue.overdue -= counted
    queue.totals.missed += packets - counted
    queue.totals.dropped[Drop.DAMAGED.value] += packets
    queue.totals.dropped_bytes += size


@kernel
def note_overdue(queue: Queue, packets: int) -> None:
    """The deadline has passed of the first `packets` that are behind."""
    if packets:
        miss(queue, queue.packets + min(packets, queue.behind))
